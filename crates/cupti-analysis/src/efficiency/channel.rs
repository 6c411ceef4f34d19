//! The fit of quantities that share a timing: DRAM's two directions, or the SMs' activities.

use std::mem;
use std::ops::Add;

use super::block::{Block, Quantity};
use super::normal::{NormalEquations, Solution};
use super::timing::Timing;

/// How well a timing can be known, given that no kernel's rate is quite even.
const TIMING_DOUBT_NS: i64 = 1_000;
/// A loop repeats the fit's mistakes, so more launches than this do not average them out.
const INDEPENDENT_LAUNCHES: f64 = 100.0;
/// Every so many blocks the search is a wide one, in case a clock was set.
const BLOCKS_PER_WIDE_SEARCH: usize = 32;

/// An amount, and how far from it the truth may well be.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub value: f64,
    pub uncertainty: f64,
}

/// Errors are taken to go the same way, as a mistake of the model would.
impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, uncertainty: self.uncertainty + other.uncertainty }
    }
}

/// Gathers equations. The first quantity decides the timing.
#[derive(Debug)]
pub(super) struct Channel<const N: usize> {
    quantities: [Quantity; N],
    is_sampled: [bool; N],
    pub timing: Timing,
    timed_blocks: usize,
    /// Equations for the best timing, and for one slightly off, to see which rates depend on it.
    kept: [NormalEquations<N>; 2],
    /// The same for samples that may yet turn out to be disturbed.
    held: [NormalEquations<N>; 2],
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
        let (timing, kept, held) = Default::default();
        Self { quantities, is_sampled: [false; N], timing, timed_blocks: 0, kept, held }
    }

    /// Brings the timing up to date. Only a channel that `leads` ever searches far.
    pub fn retime(&mut self, block: Block<'_>, leads: bool) {
        let is_rough = leads && self.timed_blocks.is_multiple_of(BLOCKS_PER_WIDE_SEARCH);
        if let Some(timing) = self.timing.refined(block, self.quantities[0], is_rough) {
            self.timing = timing;
            self.timed_blocks += 1;
        }
    }

    pub fn hold(&mut self, block: Block<'_>) {
        for (is_sampled, quantity) in self.is_sampled.iter_mut().zip(self.quantities) {
            *is_sampled |= block.samples.iter().any(|sample| sample.get(quantity).is_some());
        }
        // A sample that lacks a quantity which others have is left out, never read as zero.
        let amounts = |row: usize| {
            let amounts = self.quantities.map(|quantity| block.samples[row].get(quantity));
            let is_whole = amounts.map(|amount| amount.is_some()) == self.is_sampled;
            is_whole.then(|| amounts.map(|amount| amount.unwrap_or(0.0)))
        };
        let late = Timing { offset_ns: self.timing.offset_ns + TIMING_DOUBT_NS, ..self.timing };
        for (held, timing) in self.held.iter_mut().zip([self.timing, late]) {
            held.add(block.terms(timing), amounts);
        }
    }

    /// Keeps the equations that are held, or drops them.
    pub fn settle(&mut self, keep: bool) {
        let held = mem::take(&mut self.held);
        if keep {
            self.kept.iter_mut().zip(held).for_each(|(kept, held)| kept.merge(held));
        }
    }

    pub fn solve(self, columns: usize) -> Rates<N> {
        let [best, mistimed] = self.kept.map(|equations| equations.solve(columns));
        Rates { is_sampled: self.is_sampled, best, mistimed }
    }
}

impl<const N: usize> Rates<N> {
    /// The amounts in so many nanoseconds of each column, of which `launches` were sampled.
    ///
    /// The uncertainty joins two standard errors with what a slightly wrong timing would change.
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
