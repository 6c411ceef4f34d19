//! The durations of one kernel, range or line, added up: in all, per step and per block of steps.

use cupti_records::ProcessId;

use super::steady::Slot;
use crate::groups::Groups;

/// The spread assumed of something that has not run before: on the GPU, and on the host.
pub(super) const GPU_SPREAD: f64 = 0.02;
pub(super) const HOST_SPREAD: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sum {
    pub ns: f64,
    pub count: f64,
    /// The variance of `ns`, if each duration varies by itself.
    pub variance: f64,
    /// What an estimate from host samples adds to that, and to the spread between steps.
    pub sampling_variance: f64,
}

impl Sum {
    /// Without the dust that adding up weights leaves: 8 launches a step, not 7.999999999999999.
    pub fn rounded(self) -> Self {
        let round = |value: f64| (value * 1e9).round() / 1e9;
        Self { ns: self.ns.round(), count: round(self.count), ..self }
    }
}

/// The time of one kernel, range, line or total.
#[derive(Debug, Default)]
pub(super) struct Series {
    pub whole: Sum,
    pub per_step: Sum,
    /// The time per step in each block of steps, up to the last block in which it ran.
    pub blocks: Vec<f64>,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub ns: f64,
    pub variance: f64,
    pub slot: Option<Slot>,
}

impl Series {
    pub fn add(&mut self, Sample { ns, variance, slot }: Sample) {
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

    /// Adds a `share` of `other`, which is itself an estimate with `share_variance`.
    pub fn add_share(&mut self, other: &Self, share: f64, share_variance: f64) {
        for (sum, other) in [(&mut self.whole, other.whole), (&mut self.per_step, other.per_step)] {
            sum.ns += other.ns * share;
            sum.count += other.count * share;
            sum.variance += other.variance * share * share;
            sum.sampling_variance += other.ns * other.ns * share_variance;
        }
        self.blocks.resize(self.blocks.len().max(other.blocks.len()), 0.0);
        self.blocks.iter_mut().zip(&other.blocks).for_each(|(ns, more)| *ns += more * share);
    }
}

/// The latest duration by process, series and size.
#[derive(Debug, Default)]
pub(super) struct Variances(Groups<(ProcessId, usize, u64), Option<f64>>);

impl Variances {
    /// Half the squared difference from the last duration of the same kind estimates the variance.
    /// Unlike a spread around the mean, it is known at once, and so can go to the ranges around it.
    pub fn next(&mut self, kind: (ProcessId, usize, u64), ns: f64, spread: f64) -> f64 {
        let latest = self.0.group(&kind, || (ProcessId(0), 0, 0)).replace(ns);
        latest.map_or((ns * spread).powi(2), |latest| (ns - latest).powi(2) / 2.0)
    }
}
