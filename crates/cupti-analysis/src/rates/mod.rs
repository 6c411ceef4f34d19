//! Computes FLOP/s and bytes/s for operators whose shapes are known, and compares them with the
//! card's peaks.
//!
//! Operators nest: `linear` calls `matmul`, which calls `mm`, and each has a formula for the same
//! product. To avoid counting it three times, a piece of GPU work belongs to only one [`Call`].
//! Each call adds its cost once, to its own row and to the rows of the ranges around it.

mod arguments;
mod cost;
mod peaks;

use std::sync::{Mutex, MutexGuard, PoisonError};

use cupti_records::Range;

use self::cost::Cost;
pub(crate) use self::cost::Formula;
pub(crate) use self::peaks::Peaks;
use crate::class::{Element, KernelClass, KernelTraits, Math};
use crate::units::Tally;

/// A row gets a figure only if calls of known cost account for this share of the relevant time.
const MIN_COVERAGE: f64 = 0.95;
/// Cards boost past their listed clocks. But a call that exceeds the peak by more than this factor
/// must have been counted wrongly.
const MAX_PEAK_SHARE: f64 = 1.25;

/// A piece of GPU work.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Launched {
    Kernel(KernelTraits),
    /// A copy of this many bytes within one device.
    DeviceCopy(u64),
    /// A copy that is limited by a bus, not by the device's memory.
    OtherCopy,
    Set,
    /// A graph that was traced as a whole.
    Graph,
}

impl Launched {
    fn multiplies(self) -> bool {
        matches!(self, Self::Kernel(traits) if traits.class.multiplies_matrices())
    }

    fn may_multiply(self) -> bool {
        match self {
            Self::Kernel(traits) => self.multiplies() || traits.class == KernelClass::Other,
            _ => matches!(self, Self::Graph),
        }
    }
}

/// Sums of one quantity, FLOPs or bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Quantity {
    amount: f64,
    /// The GPU time of the calls that it was counted for.
    counted_ns: f64,
    /// The part of that time in which the peak is known.
    compared_ns: f64,
    /// How long those calls would take at the peak.
    ideal_ns: f64,
    /// The time of calls that were left out as impossibly fast.
    implausible_ns: f64,
}

impl Quantity {
    /// The sums for one call. It is left out as implausible if its rate exceeds `limit` per second.
    /// A `peak` or `limit` of 0 means unknown.
    fn of(amount: f64, time_ns: f64, peak: f64, limit: f64) -> Self {
        if limit > 0.0 && amount * 1e9 > limit * time_ns {
            return Self { implausible_ns: time_ns, ..Self::default() };
        }
        let (compared_ns, ideal_ns) =
            if peak > 0.0 { (time_ns, amount * 1e9 / peak) } else { (0.0, 0.0) };
        Self { amount, counted_ns: time_ns, compared_ns, ideal_ns, implausible_ns: 0.0 }
    }

    fn add(&mut self, other: &Self, sign: f64) {
        self.amount += sign * other.amount;
        self.counted_ns += sign * other.counted_ns;
        self.compared_ns += sign * other.compared_ns;
        self.ideal_ns += sign * other.ideal_ns;
        self.implausible_ns += sign * other.implausible_ns;
    }

    /// The figures for a row of `total_ns`, of which `needed_ns` has to be accounted for.
    fn rate(&self, needed_ns: f64, total_ns: f64) -> Rate {
        let covers = |time_ns: f64| time_ns > 0.0 && time_ns >= MIN_COVERAGE * needed_ns;
        let amount = covers(self.counted_ns).then_some(self.amount);
        Rate {
            amount,
            per_second: amount.map(|amount| amount * 1e9 / total_ns),
            peak_share: covers(self.compared_ns).then_some(self.ideal_ns / total_ns),
            is_implausible: amount.is_none() && covers(self.counted_ns + self.implausible_ns),
        }
    }
}

/// A row's figures for one quantity.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub amount: Option<f64>,
    pub per_second: Option<f64>,
    pub peak_share: Option<f64>,
    is_implausible: bool,
}

/// What calls add to a row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amounts {
    flops: Quantity,
    bytes: Quantity,
    /// The time of all work that multiplies matrices or may do so, whether or not its FLOPs were
    /// counted.
    multiplying_ns: f64,
    /// The time of attention that was counted in full, but may be causal.
    maybe_causal_ns: f64,
}

impl Amounts {
    /// What `work` adds to the ranges that it was launched in, if it belongs to no call.
    pub fn uncounted(work: Launched, duration_ns: i64) -> Self {
        let multiplying_ns = if work.may_multiply() { duration_ns as f64 } else { 0.0 };
        Self { multiplying_ns, ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.add_times(other, 1.0);
    }

    fn add_times(&mut self, other: &Self, sign: f64) {
        self.flops.add(&other.flops, sign);
        self.bytes.add(&other.bytes, sign);
        self.multiplying_ns += sign * other.multiplying_ns;
        self.maybe_causal_ns += sign * other.maybe_causal_ns;
    }

    /// The FLOP and byte figures of a row whose work took `total_ns`, and any note on them.
    pub fn rates(&self, total_ns: i64) -> (Rate, Rate, Option<&'static str>) {
        let total_ns = total_ns as f64;
        let flops = self.flops.rate(self.multiplying_ns, total_ns);
        let bytes = self.bytes.rate(total_ns, total_ns);
        let may_be_causal = self.maybe_causal_ns > (1.0 - MIN_COVERAGE) * self.multiplying_ns;
        let note = if flops.is_implausible || bytes.is_implausible {
            Some("too fast for its shapes")
        } else if may_be_causal && flops.amount.is_some() {
            Some("fewer FLOPs if causal")
        } else {
            bytes.peak_share.filter(|share| *share > 1.0).map(|_| "L2 hits or an expanded input")
        };
        (flops, bytes, note)
    }
}

/// The work of a call so far.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    time_ns: i64,
    /// The piece of work whose name gives the call's types: the longest that multiplies matrices,
    /// or else the longest of all.
    main: Option<((bool, i64), Launched)>,
    /// Whether a nested operator has already counted the product.
    is_delegated: bool,
}

/// One call of an operator whose cost is known.
#[derive(Debug)]
pub(crate) struct Call {
    cost: Cost,
    /// Only one thread uses this. The mutex is needed because the range tree shares its nodes, and
    /// is sent to that thread.
    progress: Mutex<Progress>,
}

impl Call {
    pub fn of(formula: Formula, operator: &Range) -> Option<Self> {
        Some(Self { cost: formula.cost(operator)?, progress: Mutex::default() })
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The call that `work` belongs to, and its index in `around`. `around` has an entry for each
    /// enclosing range, starting with the range that launched the work.
    ///
    /// - Normally the work belongs to the operator that launched it.
    /// - If that operator has no known cost, a kernel that multiplies matrices belongs to the
    ///   nearest enclosing operator that has FLOPs.
    /// - If an outer product has already been counted, it also gets the work of the products nested
    ///   in it.
    pub fn owning<'a>(
        work: Launched,
        around: impl Iterator<Item = Option<&'a Self>> + Clone,
    ) -> Option<(usize, &'a Self)> {
        let calls = around.enumerate().filter_map(|(depth, call)| Some((depth, call?)));
        let (depth, call) = calls
            .clone()
            .find(|(depth, call)| *depth == 0 || work.multiplies() && call.cost.flops > 0.0)?;
        if call.cost.flops == 0.0 {
            return Some((depth, call));
        }
        let outer = calls.filter(|(outer, call)| *outer > depth && call.cost.flops > 0.0);
        if let Some(counted) = outer.clone().find(|(_, it)| it.progress().main.is_some()) {
            return Some(counted);
        }
        outer.for_each(|(_, it)| it.progress().is_delegated = true);
        (!call.progress().is_delegated).then_some((depth, call))
    }

    /// Adds a piece of the call's work. Returns the change in what the call adds to a row.
    pub fn observe(&self, work: Launched, duration_ns: i64, peaks: &Peaks) -> Amounts {
        let (mut progress, weight) = (self.progress(), (work.multiplies(), duration_ns));
        let before = self.amounts(*progress, peaks);
        progress.time_ns.tally(duration_ns);
        if progress.main.is_none_or(|(heaviest, _)| weight > heaviest) {
            progress.main = Some((weight, work));
        }
        let mut change = self.amounts(*progress, peaks);
        change.add_times(&before, -1.0);
        change
    }

    fn amounts(&self, progress: Progress, peaks: &Peaks) -> Amounts {
        let (Progress { time_ns, main, .. }, cost) = (progress, &self.cost);
        let (time_ns, mut amounts) = (time_ns as f64, Amounts::default());
        let Some((_, main)) = main else { return amounts };
        let traits = if let Launched::Kernel(traits) = main { traits } else { Default::default() };
        if cost.flops > 0.0 {
            amounts.multiplying_ns = time_ns;
            // No FLOPs are counted in two cases. If only the bias has been copied so far, the
            // product has not run yet. And a sparse matrix has the shape of a dense one, but far
            // fewer elements.
            if !main.may_multiply() || traits.is_sparse {
                return amounts;
            }
            let math = traits.math.or(match cost.element.or(traits.element) {
                Some(Element::Float16) => Some(Math::Half),
                Some(Element::Float64) => Some(Math::Fp64),
                _ => None,
            });
            let peak = math.map_or(0.0, |math| peaks.flops_per_second(math));
            let limit = if peak > 0.0 { peak } else { peaks.most_flops_per_second() };
            amounts.flops = Quantity::of(cost.flops, time_ns, peak, MAX_PEAK_SHARE * limit);
            amounts.maybe_causal_ns = if cost.may_be_causal { time_ns } else { 0.0 };
        }
        let bytes = match main {
            Launched::DeviceCopy(bytes) => Some(2.0 * bytes as f64),
            Launched::OtherCopy | Launched::Graph => None,
            _ => cost.traffic.and_then(|traffic| traffic.bytes(traits.element)),
        };
        if let Some(bytes) = bytes {
            let limit = peaks.most_bytes_per_second(bytes);
            amounts.bytes = Quantity::of(bytes, time_ns, peaks.bytes_per_second, limit);
        }
        amounts
    }
}
