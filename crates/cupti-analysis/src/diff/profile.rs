//! Reduces one run to the time of each kernel and range: in all, and per steady step.

use cupti_records::select::StepCounter;
use cupti_records::{Kind, Kinds, Name, Needs, ProcessId, Range, RangeKind, Record, Source};
use cupti_records::{StreamError, Work};

use super::Subject;
use super::steady::{Slot, Steady};
use crate::groups::{Groups, others};
use crate::range_tree::{Node, RangeTree};
use crate::reorder::Reordered;
use crate::{LossRow, View, analyze};

/// The spread assumed of something that has not run before: on the GPU, and on the host.
const GPU_SPREAD: f64 = 0.02;
const HOST_SPREAD: f64 = 0.1;

pub(super) const GPU_TIME: &str = "GPU time";

pub(super) type Key = (Subject, Name);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sum {
    pub ns: f64,
    pub count: f64,
    /// The variance of `ns`, if each duration varies by itself.
    pub variance: f64,
}

impl Sum {
    /// Without the dust that adding up weights leaves: 8 launches a step, not 7.999999999999999.
    pub fn rounded(self) -> Self {
        let round = |value: f64| (value * 1e9).round() / 1e9;
        Self { ns: self.ns.round(), count: round(self.count), ..self }
    }
}

/// The time of one kernel, range or total.
#[derive(Debug, Default)]
pub(super) struct Series {
    pub whole: Sum,
    pub per_step: Sum,
    /// The time per step in each block of steps, up to the last block in which it ran.
    pub blocks: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Sample {
    ns: f64,
    variance: f64,
    slot: Option<Slot>,
}

impl Series {
    fn add(&mut self, Sample { ns, variance, slot }: Sample) {
        let add_to = |sum: &mut Sum, weight: f64| {
            sum.ns += ns * weight;
            sum.count += weight;
            sum.variance += variance * weight * weight;
        };
        add_to(&mut self.whole, 1.0);
        if let Some(Slot { block, weight, weight_in_block }) = slot {
            add_to(&mut self.per_step, weight);
            self.blocks.resize(self.blocks.len().max(block + 1), 0.0);
            self.blocks[block] += ns * weight_in_block;
        }
    }
}

/// One run, ready to be [compared](super::compare). Its size does not grow with the run's length.
#[derive(Debug)]
pub struct Profile {
    pub(super) series: Groups<Key, Series>,
    pub(super) steady: Steady,
    pub(super) gpus: Vec<Name>,
    pub(super) warnings: Vec<String>,
    pub(super) losses: Vec<LossRow>,
    pub(super) ignores_steps: bool,
}

impl Profile {
    /// Reads the linked source that `open` gives, twice: once for its steps, then for its times.
    pub fn read<S: Source, E: From<StreamError>>(
        mut open: impl FnMut() -> Result<S, E>,
    ) -> Result<Self, E> {
        let report = analyze(open()?, &[View::Steps])?;
        let mut gpus = Vec::from_iter(report.utilization.iter().filter_map(|row| row.gpu.clone()));
        gpus.sort();
        gpus.dedup();
        let mut reader = Reader { steady: Steady::new(&report), ..Reader::default() };
        reader.take_steps();

        let mut source = open()?;
        let mut needs = Needs::only(Kinds::GPU_WORK.union(Kinds::of(&[Kind::Range])));
        (needs.origins, needs.shapes) = (true, true);
        source.narrow(&needs);
        let mut source = Reordered::new(source);
        while let Some(batch) = source.next_batch()? {
            batch.records.iter().for_each(|record| reader.take(record));
        }
        Ok(Self {
            series: reader.series,
            steady: reader.steady,
            gpus,
            warnings: report.warnings(),
            losses: report.losses,
            ignores_steps: false,
        })
    }

    /// Has it compared as a whole, whatever steps it has.
    #[must_use]
    pub fn ignoring_steps(self) -> Self {
        Self { ignores_steps: true, ..self }
    }

    /// Whether anything ran on a GPU.
    pub fn has_gpu_work(&self) -> bool {
        self.gpu_time().whole.count > 0.0
    }

    pub(super) fn gpu_time(&self) -> &Series {
        &self.series[0]
    }
}

#[derive(Default)]
struct Reader {
    /// The first is that of all GPU time.
    series: Groups<Key, Series>,
    steady: Steady,
    /// Each range's series, unless a range around it has the same one.
    ranges: RangeTree<Option<usize>>,
    step_counter: StepCounter,
    /// The latest duration by process, series and size.
    latest: Groups<(ProcessId, usize, u64), Option<f64>>,
}

impl Reader {
    fn index(&mut self, subject: Subject, name: impl Into<Name>) -> usize {
        self.series.index_of(&(subject, name.into()), || (subject, others()))
    }

    fn take_steps(&mut self) {
        let [_, busy, duration] =
            [GPU_TIME, "GPU busy", "step duration"].map(|name| self.index(Subject::Total, name));
        for (step, slot) in Vec::from_iter(self.steady.iter().cloned()) {
            for (index, ns, spread) in [
                (busy, step.gpu_busy_ns as f64, GPU_SPREAD),
                (duration, step.duration_ns as f64, HOST_SPREAD),
            ] {
                let variance = self.variance((ProcessId(step.process_id), index, 0), ns, spread);
                self.series[index].add(Sample { ns, variance, slot: Some(slot) });
            }
        }
    }

    fn take(&mut self, record: &Record) {
        let (index, size) = match record {
            Record::Range(range) => return self.take_range(range),
            Record::Kernel(it) => (self.index(Subject::Kernel, &it.name), it.total_threads()),
            Record::Memcpy(it) => {
                (self.index(Subject::Transfer, format!("memcpy {}", it.direction)), it.bytes)
            }
            Record::Memset(it) => (self.index(Subject::Transfer, "memset"), it.bytes),
            // A graph's id differs from run to run.
            Record::GraphRun(it) => {
                (self.index(Subject::Kernel, "(whole graphs)"), it.graph.into())
            }
            _ => return,
        };
        record.work().into_iter().for_each(|work| self.take_work(work, index, size));
    }

    fn take_work(&mut self, work: &Work, index: usize, size: u64) {
        let (ns, start_ns) = (work.span.duration_ns() as f64, work.span.start_ns());
        let launch_ns = work.origin.launch.map_or(start_ns, |launch| launch.time_ns);
        let slot = self.steady.slot(work.process, launch_ns, start_ns);
        let variance = self.variance((work.process, index, size), ns, GPU_SPREAD);
        let around = self.ranges.get(work.origin.range).into_iter().flat_map(Node::lineage);
        for index in around.filter_map(|node| node.value).chain([0, index]) {
            self.series[index].add(Sample { ns, variance, slot });
        }
    }

    fn take_range(&mut self, range: &Range) {
        let is_step = self.step_counter.observe(range).is_some();
        let stem = range.name.trim_end_matches(|last: char| last.is_ascii_digit());
        let is_numbered = is_step && stem.len() < range.name.len();
        let name = if is_numbered { format!("{stem}N").into() } else { range.name.clone() };
        let subject = match range.kind {
            RangeKind::Mark => return,
            RangeKind::Operator => Subject::Operator,
            _ => Subject::Range,
        };
        let (own, mut is_outermost) = (Some(self.index(subject, &name)), true);
        self.ranges.insert(range, range.span.end_ns(), |parent| {
            is_outermost = parent.into_iter().flat_map(Node::lineage).all(|it| it.value != own);
            own.filter(|_| is_outermost)
        });
        if subject == Subject::Range && is_outermost {
            let (ns, start_ns) = (range.span.duration_ns() as f64, range.span.start_ns());
            let index = self.index(Subject::Host, name);
            let variance = self.variance((range.process, index, 0), ns, HOST_SPREAD);
            let slot = self.steady.slot(range.process, start_ns, start_ns);
            self.series[index].add(Sample { ns, variance, slot });
        }
    }

    /// Half the squared difference from the last duration of the same kind estimates the variance.
    /// Unlike a spread around the mean, it is known at once, and so can go to the ranges around it.
    fn variance(&mut self, kind: (ProcessId, usize, u64), ns: f64, spread: f64) -> f64 {
        let latest = self.latest.group(&kind, || (ProcessId(0), 0, 0)).replace(ns);
        latest.map_or((ns * spread).powi(2), |latest| (ns - latest).powi(2) / 2.0)
    }
}
