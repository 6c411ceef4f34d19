//! Reduces one run to the time of each kernel, range and line: in all, and per steady step.

use cupti_records::select::StepCounter;
use cupti_records::{Kind, Kinds, Name, Needs, ProcessId, Range, RangeKind, Record, Source};
use cupti_records::{StreamError, Work};

use super::Subject;
use super::line_times::{LineReader, LineTimes};
use super::series::{GPU_SPREAD, HOST_SPREAD, Sample, Series, Variances};
use super::steady::Steady;
use crate::groups::{Groups, others};
use crate::range_tree::{Node, RangeTree};
use crate::reorder::Reordered;
use crate::{LossRow, View, analyze};

pub(super) const GPU_TIME: &str = "GPU time";

pub(super) type Key = (Subject, Name);

/// One run, ready to be [compared](super::compare). Its size does not grow with the run's length.
#[derive(Debug)]
pub struct Profile {
    pub(super) series: Groups<Key, Series>,
    pub(super) steady: Steady,
    /// The lines, if the trace has stacks, and the steps that their idle time is averaged over.
    pub(super) lines: Option<LineTimes>,
    pub(super) idle_steady: Steady,
    pub(super) gpus: Vec<Name>,
    pub(super) warnings: Vec<String>,
    pub(super) losses: Vec<LossRow>,
    pub(super) ignores_steps: bool,
    pub(super) ignores_idle_time: bool,
}

impl Profile {
    /// Reads the linked source that `open` gives, twice: once for its steps, then for its times.
    /// One that has stacks is read a third time, for the idle time of its lines.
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
        let (mut lines, idle_steady) = (reader.lines.finish(), Steady::after_the_first(&report));
        if let Some(lines) = &mut lines {
            lines.read_idle_time(open()?, &idle_steady)?;
        }
        Ok(Self {
            lines,
            idle_steady,
            series: reader.series,
            steady: reader.steady,
            gpus,
            warnings: report.warnings(),
            losses: report.losses,
            ignores_steps: false,
            ignores_idle_time: false,
        })
    }

    /// Has it compared as a whole, whatever steps it has.
    #[must_use]
    pub fn ignoring_steps(self) -> Self {
        Self { ignores_steps: true, ..self }
    }

    /// Leaves out the idle time of lines, as is right where work was taken out from between other work.
    #[must_use]
    pub fn ignoring_idle_time(self) -> Self {
        Self { ignores_idle_time: true, ..self }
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
    variances: Variances,
    lines: LineReader,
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
                let variance =
                    self.variances.next((ProcessId(step.process_id), index, 0), ns, spread);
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
            _ => return self.lines.observe(record),
        };
        record.work().into_iter().for_each(|work| self.take_work(work, index, size));
    }

    fn take_work(&mut self, work: &Work, index: usize, size: u64) {
        let (ns, start_ns) = (work.span.duration_ns() as f64, work.span.start_ns());
        let launch_ns = work.origin.launch.map_or(start_ns, |launch| launch.time_ns);
        let slot = self.steady.slot(work.process, launch_ns, start_ns);
        let variance = self.variances.next((work.process, index, size), ns, GPU_SPREAD);
        let around = self.ranges.get(work.origin.range).into_iter().flat_map(Node::lineage);
        for index in around.filter_map(|node| node.value).chain([0, index]) {
            self.series[index].add(Sample { ns, variance, slot });
        }
        let (_, name) = self.series.key(index);
        self.lines.add_work(work.origin.stack, name, Sample { ns, variance, slot });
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
            let variance = self.variances.next((range.process, index, 0), ns, HOST_SPREAD);
            let slot = self.steady.slot(range.process, start_ns, start_ns);
            self.series[index].add(Sample { ns, variance, slot });
        }
    }
}
