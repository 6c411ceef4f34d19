//! Adds the graph runs that were timed whole to the totals of kernels, copies and stacks, and
//! computes the error of those totals.
//!
//! Suppose that a kernel takes `x` in one sample, and that `r` runs are counted as repeats of that
//! sample. If the kernel's time varies between launches with variance `s²`, the true total of those
//! runs differs from `r·x` with variance `r·(r + 1)·s²`. `s²` is estimated as half the squared
//! difference between consecutive samples of the graph, so a slow drift adds little to it.

use cupti_records::{GraphRun, MemoryKind, Record, Work};
use foldhash::HashMap;

use super::{LatestSamples, is_preview};
use crate::call_tree::{CallTree, Line, Node};
use crate::stack_totals::ByStack;
use crate::units::{counted, duration, percent, ratio};
use crate::views::copies::{Copies, Route};
use crate::views::kernels::Kernels;
use crate::work_name::WorkName;
use crate::{KernelClass, Report};

/// The limit on the nodes kept for all graphs together. When it is reached, every graph's sample is
/// dropped until that graph is sampled again.
const MAX_NODES: usize = 1 << 20;
/// The relative standard deviation that is assumed for a graph with only one sample.
const ASSUMED_SPREAD: f64 = 0.1;

/// One node of a sample.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampledNode {
    name: WorkName,
    stack: Node,
    duration_ns: i64,
    /// For a copy its route, or for a memset its kind of memory, with the number of bytes.
    transfer: Option<(Result<Route, MemoryKind>, u64)>,
}

impl SampledNode {
    /// `None` unless `record` is a kernel, a copy or a set.
    #[inline]
    pub fn of(record: &Record, stack: Node, kernels: &mut Kernels) -> Option<Self> {
        let (name, transfer) = match record {
            Record::Kernel(it) => (WorkName::Kernel(kernels.describe(it) as u32), None),
            Record::Memcpy(it) => {
                (WorkName::Copy(it.direction), Some((Ok(Route::of(it)), it.bytes)))
            }
            Record::Memset(it) => (WorkName::Set, Some((Err(it.memory), it.bytes))),
            _ => return None,
        };
        Some(Self { name, stack, duration_ns: record.work()?.span.duration_ns(), transfer })
    }

    pub fn name(&self) -> WorkName {
        self.name
    }
}

/// What the estimates are added to.
pub(crate) struct Totals<'a> {
    pub kernels: &'a mut Kernels,
    pub copies: &'a mut Copies,
    pub by_stack: &'a mut ByStack,
    /// Whether each stack's totals are kept by name.
    pub keeps_names: bool,
    pub tree: &'a CallTree,
}

/// A row of a view for which an error is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Row {
    Kernel(usize),
    Class(KernelClass),
    Line(Line),
}

#[derive(Clone, Debug, Default)]
struct Sample {
    nodes: Vec<SampledNode>,
    total_ns: i64,
    before: Vec<SampledNode>,
    /// How many runs are counted as repeats of this sample.
    runs: u64,
    is_preview: bool,
    /// The sum of `r·(r + 1)` over earlier samples whose variance is not yet counted, because they
    /// had no previous sample to compare with.
    earlier_factor: f64,
}

impl Sample {
    /// What the variance of one launch is multiplied by.
    fn factor(&self) -> f64 {
        self.earlier_factor + self.runs as f64 * (self.runs as f64 + 1.0)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Estimates {
    /// Whether runs and samples arrive out of order. If so, each sample's weight is used instead of
    /// a count of the runs after it.
    pub uses_weights: bool,
    samples: LatestSamples<Sample>,
    nodes: usize,
    /// The variance of each row's total, and how many samples that rests on.
    variances: HashMap<Row, (f64, u64)>,
    traced: u64,
    estimated: u64,
    has_runs: bool,
    /// The total time of the runs that are counted as repeats of a sample.
    runs_ns: i64,
    /// How many runs had no sample, and their time.
    without_sample: (u64, i64),
}

impl Estimates {
    /// Adds a traced node of a graph, or a preview of one. The caller has already counted the
    /// node's own launch.
    #[inline]
    pub fn observe_node(&mut self, work: &Work, node: SampledNode, totals: &mut Totals) {
        if self.nodes >= MAX_NODES || self.samples.is_full_for(work) {
            self.settle_all(totals);
        }
        let Some((sample, is_new)) = self.samples.of_node(work) else { return };
        if !is_new {
            self.nodes += 1;
            sample.total_ns = sample.total_ns.saturating_add(node.duration_ns);
            return sample.nodes.push(node);
        }
        let mut done = std::mem::take(sample);
        self.add_runs(&done, totals);
        if done.before.is_empty() {
            done.earlier_factor = done.factor();
        } else {
            self.add_variances(&done, totals);
            done.earlier_factor = 0.0;
        }
        self.traced += u64::from(!is_preview(work));
        self.nodes = (self.nodes + 1).saturating_sub(done.before.len());
        // A preview is a copy of the next sample, so comparing the two would underestimate the
        // variance.
        if !done.is_preview {
            std::mem::swap(&mut done.nodes, &mut done.before);
        }
        // The sample before a preview may have been cut off by the selection, so do not compare
        // with it.
        if is_preview(work) {
            done.before.clear();
        }
        done.total_ns = node.duration_ns;
        done.nodes.clear();
        done.nodes.push(node);
        done.runs = if self.uses_weights { (work.weight - 1.0).round() as u64 } else { 0 };
        done.is_preview = is_preview(work);
        if let Some((sample, _)) = self.samples.of_node(work) {
            *sample = done;
        }
    }

    /// Adds a run that was timed whole. Returns whether it is counted as a repeat of a sample.
    #[inline]
    pub fn observe_run(&mut self, run: &GraphRun) -> bool {
        let duration_ns = run.work.span.duration_ns();
        self.has_runs = true;
        match self.samples.get(run.work.process, run.graph) {
            _ if self.uses_weights && run.sampled_share.is_some() => {}
            Some(sample) if run.sampled_share.is_some() => sample.runs += 1,
            _ => {
                let (count, time_ns) = self.without_sample;
                self.without_sample = (count + 1, time_ns.saturating_add(duration_ns));
                return false;
            }
        }
        self.runs_ns = self.runs_ns.saturating_add(duration_ns);
        true
    }

    /// The total time of the nodes in the latest sample of the graph of `run`.
    pub fn sample_ns(&mut self, run: &GraphRun) -> Option<i64> {
        self.samples.get(run.work.process, run.graph).map(|sample| sample.total_ns)
    }

    /// The time of the whole runs, with a sample or without.
    pub fn whole_runs_ns(&self) -> i64 {
        self.runs_ns.saturating_add(self.without_sample.1)
    }

    /// Whether any graph was sampled.
    pub fn has_sampled_graphs(&self) -> bool {
        self.has_runs || self.estimated > 0
    }

    /// Whether any launch had its nodes traced.
    pub fn has_nodes(&self) -> bool {
        self.traced > 0
    }

    /// Adds the runs of each graph's latest sample to the totals, and forgets the samples.
    pub fn settle_all(&mut self, totals: &mut Totals) {
        for sample in self.samples.take() {
            self.add_runs(&sample, totals);
            self.add_variances(&sample, totals);
        }
        self.nodes = 0;
    }

    fn add_runs(&mut self, sample: &Sample, totals: &mut Totals) {
        let runs = sample.runs;
        if runs == 0 {
            return;
        }
        self.estimated = self.estimated.saturating_add(runs);
        for &SampledNode { name, stack, duration_ns, transfer } in &sample.nodes {
            name.kernel().inspect(|index| totals.kernels.add_estimate(*index, duration_ns, runs));
            if let Some((way, bytes)) = transfer {
                totals.copies.add_estimate(way, bytes, duration_ns, runs);
            }
            totals.by_stack.add_runs(stack, totals.keeps_names.then_some(name), duration_ns, runs);
        }
    }

    fn add_variances(&mut self, sample: &Sample, totals: &Totals) {
        let factor = sample.factor();
        if factor == 0.0 {
            return;
        }
        // The end of a selection may have cut the last sample off.
        let is_cut = sample.runs == 0 && sample.nodes.len() < sample.before.len();
        let sides: [&[SampledNode]; 2] =
            if is_cut { [&sample.before, &[]] } else { [&sample.nodes, &sample.before] };
        let mut sums = HashMap::<Row, [f64; 2]>::default();
        for (side, nodes) in sides.into_iter().enumerate() {
            for node in nodes {
                let kernel = node.name.kernel();
                let class = kernel.map(|index| Row::Class(totals.kernels.traits(index).class));
                let line = Row::Line(totals.tree.line(node.stack));
                for row in kernel.map(Row::Kernel).into_iter().chain(class).chain([line]) {
                    sums.entry(row).or_default()[side] += node.duration_ns as f64;
                }
            }
        }
        for (row, [now, before]) in sums {
            let of_launch = match sides[1].is_empty() {
                true => (now * ASSUMED_SPREAD).powi(2),
                false => (now - before).powi(2) / 2.0,
            };
            let (variance, samples) = self.variances.entry(row).or_default();
            *variance += factor * of_launch;
            *samples += 1;
        }
    }

    /// Half the width of a row's 95% interval, if it is an estimate.
    fn error_ns(&self, row: Row) -> Option<i64> {
        let &(variance, samples) = self.variances.get(&row)?;
        // Close to Student's t, which widens the interval where the variance rests on few samples.
        let factor = 1.96 + 2.4 / samples as f64 + 3.0 / (samples as f64).powi(2);
        Some((factor * variance.sqrt()).ceil() as i64)
    }

    pub fn line_error_ns(&self, line: Line) -> Option<i64> {
        self.error_ns(Row::Line(line))
    }

    /// Gives the rows of kernels and classes their errors.
    pub fn add_errors(&self, report: &mut Report, kernels: &Kernels) {
        let errors = self.variances.keys().filter_map(|row| match *row {
            Row::Kernel(index) => Some((kernels.name(index), self.error_ns(*row)?)),
            _ => None,
        });
        let errors = HashMap::from_iter(errors);
        report.kernels.iter_mut().for_each(|row| row.error_ns = errors.get(&row.name).copied());
        report
            .classes
            .iter_mut()
            .for_each(|row| row.error_ns = self.error_ns(Row::Class(row.class)));
    }

    /// The notes on totals that are estimated or missing. `has_errors` says whether the tables show
    /// a ± column.
    pub fn notes(&self, has_errors: bool) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(samples) = self.samples_in_words() {
            let errors = if has_errors { " ± is the 95% interval." } else { "" };
            notes.push(format!(
                "The totals of kernels inside graphs are estimates, from {samples}.{errors}"
            ));
        }
        if let (count @ 1.., time_ns) = self.without_sample {
            notes.push(format!(
                "The totals lack the kernels inside {} ({}), traced whole with no sample here.",
                counted(count, "graph launch", "graph launches"),
                duration(time_ns as f64),
            ));
        }
        notes
    }

    /// Text such as `the nodes of 60 of 2,600 graph launches (2.3%)`, if any totals are estimated.
    pub fn samples_in_words(&self) -> Option<String> {
        let all = self.traced.saturating_add(self.estimated);
        (self.estimated > 0).then(|| {
            format!(
                "the nodes of {} of {} ({})",
                crate::units::count(self.traced),
                counted(all, "graph launch", "graph launches"),
                percent(ratio(self.traced as i64, all as i64)),
            )
        })
    }
}
