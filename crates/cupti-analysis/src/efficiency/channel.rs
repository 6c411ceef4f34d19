//! Fits a set of quantities that share one timing: DRAM reads and writes, or the kinds of SM
//! activity.

use std::mem;
use std::ops::Add;

use super::block::{Block, Quantity};
use super::normal::{NormalEquations, Solution};
use super::timing::Timing;

/// How precisely a timing can be known, given that no kernel's rate is quite constant.
const TIMING_UNCERTAINTY_NS: i64 = 1_000;
/// In a loop, the fit makes the same error in every iteration. So more launches than this do not
/// reduce the uncertainty further.
const INDEPENDENT_LAUNCHES: f64 = 100.0;
/// Once in this many blocks, the timing is searched for over a wide range, in case a clock was
/// adjusted.
const BLOCKS_PER_WIDE_SEARCH: usize = 32;

/// An amount and its uncertainty.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub value: f64,
    pub uncertainty: f64,
}

/// Uncertainties add up linearly, because an error in the model would shift both amounts the same
/// way.
impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, uncertainty: self.uncertainty + other.uncertainty }
    }
}

/// Collects the equations of `N` quantities. The timing is fitted to the first quantity.
#[derive(Debug)]
pub(super) struct Channel<const N: usize> {
    quantities: [Quantity; N],
    is_sampled: [bool; N],
    pub timing: Timing,
    timed_blocks: usize,
    /// Equations for the best timing, and for one slightly off, to see which rates depend on it.
    kept: [NormalEquations<N>; 2],
    /// The same two sets for samples that another process may turn out to have affected.
    pending: [NormalEquations<N>; 2],
}

/// A solved [`Channel`].
#[derive(Debug)]
pub(super) struct Rates<const N: usize> {
    is_sampled: [bool; N],
    best: Solution<N>,
    mistimed: Solution<N>,
}

impl<const N: usize> Channel<N> {
    pub fn new(quantities: [Quantity; N]) -> Self {
        let (timing, kept, pending) = Default::default();
        Self { quantities, is_sampled: [false; N], timing, timed_blocks: 0, kept, pending }
    }

    /// Updates the timing. A wide search is made only if `leads` is set.
    pub fn retime(&mut self, block: Block<'_>, leads: bool) {
        let is_wide_search = leads && self.timed_blocks.is_multiple_of(BLOCKS_PER_WIDE_SEARCH);
        if let Some(timing) = self.timing.refined(block, self.quantities[0], is_wide_search) {
            self.timing = timing;
            self.timed_blocks += 1;
        }
    }

    pub fn add_pending(&mut self, block: Block<'_>) {
        for (is_sampled, quantity) in self.is_sampled.iter_mut().zip(self.quantities) {
            *is_sampled |= block.samples.iter().any(|sample| sample.get(quantity).is_some());
        }
        // A sample that lacks a quantity which others have is left out, never read as zero.
        let amounts = |row: usize| {
            let amounts = self.quantities.map(|quantity| block.samples[row].get(quantity));
            let is_whole = amounts.map(|amount| amount.is_some()) == self.is_sampled;
            is_whole.then(|| amounts.map(|amount| amount.unwrap_or(0.0)))
        };
        let late =
            Timing { offset_ns: self.timing.offset_ns + TIMING_UNCERTAINTY_NS, ..self.timing };
        for (pending, timing) in self.pending.iter_mut().zip([self.timing, late]) {
            pending.add(block.terms(timing), amounts);
        }
    }

    /// Keeps or drops the pending equations.
    pub fn resolve_pending(&mut self, keep: bool) {
        let pending = mem::take(&mut self.pending);
        if keep {
            self.kept.iter_mut().zip(pending).for_each(|(kept, pending)| kept.merge(pending));
        }
    }

    pub fn solve(self, columns: usize) -> Rates<N> {
        let [best, mistimed] = self.kept.map(|equations| equations.solve(columns));
        Rates { is_sampled: self.is_sampled, best, mistimed }
    }
}

impl<const N: usize> Rates<N> {
    /// The amount of each quantity for `times`, which gives nanoseconds per column. `launches` is
    /// how many launches were sampled.
    ///
    /// The uncertainty combines two standard errors with the change that a slightly wrong timing
    /// would cause.
    pub fn amounts(&self, times: &[(usize, f64)], launches: u64) -> [Option<Estimate>; N] {
        let leverage =
            self.best.leverage(times) * (launches as f64 / INDEPENDENT_LAUNCHES).max(1.0);
        let total =
            |rates: &[f64]| times.iter().map(|&(column, ns)| rates[column] * ns).sum::<f64>();
        std::array::from_fn(|it| {
            let value = total(&self.best.rates[it]);
            let scatter = 2.0 * (self.best.noise[it] * leverage).sqrt();
            let shift = value - total(&self.mistimed.rates[it]);
            // `hypot` would need glibc 2.35.
            let uncertainty = (scatter * scatter + shift * shift).sqrt();
            // No amount is negative, so a fit that says so is wrong by at least that much.
            let estimate = Estimate { value: value.max(0.0), uncertainty: uncertainty.max(-value) };
            self.is_sampled[it].then_some(estimate)
        })
    }
}
