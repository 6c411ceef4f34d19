//! Sums of durations, with their variances: for one kernel, range or line, and for a whole step.

use cupti_records::ProcessId;
use indexmap::IndexMap;

use crate::groups::Groups;

/// The relative standard deviation that is assumed where there is nothing to measure it from: on
/// the GPU, and on the host.
pub(super) const GPU_SPREAD: f64 = 0.02;
pub(super) const HOST_SPREAD: f64 = 0.1;

/// Steps are averaged in at most this many consecutive blocks, and noise is measured between
/// blocks. That bounds memory. It also keeps a long run with slow drift from looking more precise
/// than it is.
pub(super) const BLOCKS: usize = 32;

/// The thing that a sum belongs to. The indices are valid within one run only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    /// A kernel, a direction of copies, a range or an operator.
    Named(usize),
    /// The GPU time of a line, or with `None` of the work that has no line.
    Line(Option<usize>),
    /// The GPU time of all work with the same name and the same launching stack.
    Leaf(usize),
    /// The idle time of a stack or a pool of stacks, until that is divided among lines.
    Blame(usize),
    /// The idle time of a line, or with `None` the idle time that has no line.
    Idle(Option<usize>),
}

impl Item {
    pub fn is_idle_time(self) -> bool {
        matches!(self, Self::Blame(_) | Self::Idle(_))
    }
}

/// A map that keeps insertion order, so that floating-point sums are reproducible.
pub(super) type ByItem<T> = IndexMap<Item, T, foldhash::fast::RandomState>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sum {
    pub ns: f64,
    pub count: f64,
    /// The variance of `ns`, assuming that the durations are independent.
    pub variance: f64,
    /// The extra variance of a time that is estimated from samples. The spread between steps does
    /// not include it.
    pub sampling_variance: f64,
}

impl Sum {
    pub fn one(ns: f64, variance: f64) -> Self {
        Self { ns, count: 1.0, variance, sampling_variance: 0.0 }
    }

    pub fn add(&mut self, other: Self) {
        self.ns += other.ns;
        self.count += other.count;
        self.variance += other.variance;
        self.sampling_variance += other.sampling_variance;
    }

    pub fn times(self, weight: f64) -> Self {
        Self {
            ns: self.ns * weight,
            count: self.count * weight,
            variance: self.variance * weight * weight,
            sampling_variance: self.sampling_variance * weight * weight,
        }
    }

    /// Removes floating-point error: 8 launches per step, not 7.999999999999999.
    pub fn rounded(self) -> Self {
        let round = |value: f64| (value * 1e9).round() / 1e9;
        Self { ns: self.ns.round(), count: round(self.count), ..self }
    }
}

impl std::iter::Sum for Sum {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        let mut all = Self::default();
        sums.for_each(|sum| all.add(sum));
        all
    }
}

/// The time of one item in some steps.
#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    pub sum: Sum,
    /// The time in each block of steps in which it ran.
    pub blocks: Vec<(u8, f64)>,
}

impl Series {
    pub fn add(&mut self, block: u8, sum: Sum) {
        self.sum.add(sum);
        self.add_to_block(block, sum.ns);
    }

    fn add_to_block(&mut self, block: u8, ns: f64) {
        match self.blocks.iter_mut().rfind(|(known, _)| *known == block) {
            Some((_, known_ns)) => *known_ns += ns,
            None => self.blocks.push((block, ns)),
        }
    }

    /// Adds a `share` of `other`, which is itself an estimate with `share_variance`.
    pub fn add_share(&mut self, other: &Self, share: f64, share_variance: f64) {
        self.sum.add(other.sum.times(share));
        self.sum.sampling_variance += other.sum.ns.powi(2) * share_variance;
        other.blocks.iter().for_each(|&(block, ns)| self.add_to_block(block, ns * share));
    }
}

/// How much of the communication kernels' time counts as GPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Communication {
    Nothing,
    /// Each collective's time on the rank that waited least.
    WithoutWaits,
    Everything,
}

/// One of the totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    GpuTime(Communication),
    Busy,
    /// The communication kernels, with their waits.
    Communication,
    StepTime,
    Duration,
}

impl Measure {
    pub fn is_host_time(self) -> bool {
        matches!(self, Self::StepTime | Self::Duration)
    }
}

/// The totals of a step, or of any other part of a run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    /// All GPU work except communication. The next two fields are the part of it that is copies and
    /// memsets, and the time for which any of it was running.
    pub work: Sum,
    pub transfer_ns: f64,
    pub busy_ns: f64,
    /// The communication kernels, and their time without the waits for other ranks.
    pub communication: Sum,
    pub exchange_ns: f64,
    /// The time from this step to the next, and the step's duration in the `steps` view.
    pub step_ns: f64,
    pub duration_ns: f64,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.work.add(other.work);
        self.transfer_ns += other.transfer_ns;
        self.busy_ns += other.busy_ns;
        self.communication.add(other.communication);
        self.exchange_ns += other.exchange_ns;
        self.step_ns += other.step_ns;
        self.duration_ns += other.duration_ns;
    }

    /// The time of the kernels that do not communicate.
    pub fn compute_ns(&self) -> f64 {
        self.work.ns - self.transfer_ns
    }

    pub fn of(&self, measure: Measure) -> Sum {
        let assumed = |ns: f64, spread: f64| Sum::one(ns, (ns * spread).powi(2));
        match measure {
            Measure::GpuTime(Communication::Nothing) => {
                Sum { count: self.work.count + self.communication.count, ..self.work }
            }
            Measure::GpuTime(Communication::WithoutWaits) => {
                let exchange = assumed(self.exchange_ns, GPU_SPREAD);
                [self.work, Sum { count: self.communication.count, ..exchange }].into_iter().sum()
            }
            Measure::GpuTime(Communication::Everything) => {
                [self.work, self.communication].into_iter().sum()
            }
            Measure::Busy => assumed(self.busy_ns, GPU_SPREAD),
            Measure::Communication => self.communication,
            Measure::StepTime => {
                let busy_ns = self.busy_ns.min(self.step_ns);
                let parts =
                    [assumed(busy_ns, GPU_SPREAD), assumed(self.step_ns - busy_ns, HOST_SPREAD)];
                Sum::one(self.step_ns, parts[0].variance + parts[1].variance)
            }
            Measure::Duration => assumed(self.duration_ns, HOST_SPREAD),
        }
    }
}

impl<'a> std::iter::Sum<&'a Totals> for Totals {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.for_each(|part| all.add(part));
        all
    }
}

/// The latest duration by process, series and size.
#[derive(Debug, Default)]
pub(super) struct Variances(Groups<(ProcessId, usize, u64), Option<f64>>);

impl Variances {
    /// Estimates the variance of a duration as half its squared difference from the previous
    /// duration of the same kind. Unlike the variance around the mean, this is known immediately,
    /// so it can be added to the enclosing ranges too.
    pub fn next(&mut self, kind: (ProcessId, usize, u64), ns: f64, spread: f64) -> f64 {
        let latest = self.0.group(&kind, || (ProcessId(0), 0, 0)).replace(ns);
        latest.map_or((ns * spread).powi(2), |latest| (ns - latest).powi(2) / 2.0)
    }
}

/// The lower median, or 0.
pub(super) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by(last / 2, f64::total_cmp).1
}
