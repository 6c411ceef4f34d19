//! Finds the time that kernels lost because their GPU lowered its clock.
//!
//! A low clock alone proves nothing. A healthy GPU that runs heavy matmuls is at its power cap all
//! the time, and an idle GPU has no reason to run fast. So [`periods`] classifies each second of a
//! GPU by its clock and the reason for that clock, and [`slowdown`] compares the same launches
//! between slow and fast seconds.

mod periods;
mod slowdown;

use cupti_records::{HealthSample, ProcessId, Work};
use indexmap::IndexMap;

use self::periods::Periods;
pub(crate) use self::periods::{Cause, SameWork};
pub(crate) use self::slowdown::Slowdown;
use super::{FindingKind, Inputs};
use crate::groups::MAX_GROUPS;
use crate::units::ratio;
use crate::views::utilization::Gpus;

/// If there is no faster period to compare with, slow kernels are assumed to cost time only on a
/// GPU that is busy for at least this share of the time.
const GPU_BOUND: f64 = 0.7;

/// The periods of each GPU of each process.
#[derive(Debug, Default)]
pub(crate) struct Throttling {
    by_gpu: IndexMap<(ProcessId, u32), Periods, foldhash::fast::RandomState>,
}

impl Throttling {
    /// Takes a health sample, which arrives before the work in its span. `processes` is the number
    /// of processes in the trace.
    pub fn observe_sample(&mut self, sample: &HealthSample, processes: usize) {
        let gpu_key = (sample.process, sample.device);
        if self.by_gpu.len() < MAX_GROUPS || self.by_gpu.contains_key(&gpu_key) {
            self.by_gpu
                .entry(gpu_key)
                .or_insert_with(|| Periods::new(processes))
                .observe_sample(sample);
        }
    }

    /// Takes a compute kernel, or a graph that was traced as a whole.
    #[inline]
    pub fn observe_work(&mut self, work: &Work, identity: impl FnOnce() -> SameWork) {
        if !self.by_gpu.is_empty()
            && let Some(periods) = self.by_gpu.get_mut(&(work.process, work.device))
        {
            periods.observe_work(work.span, identity());
        }
    }

    /// The slowdown of each of `count` GPUs, or `None` if no work ran at a known clock.
    pub fn finish(self, gpus: &Gpus, count: usize) -> Option<Vec<Option<Slowdown>>> {
        let (mut slowdowns, mut is_checked) = (vec![None; count], false);
        for ((process, ordinal), periods) in self.by_gpu {
            let Some(gpu) = gpus.find(process, ordinal) else { continue };
            let groups = periods.finish();
            is_checked |= !groups.is_empty();
            let both = slowdowns[gpu].into_iter().chain(slowdown::find_slowdown(&groups));
            slowdowns[gpu] = Slowdown::sum(both);
        }
        is_checked.then_some(slowdowns)
    }
}

/// Counts the time that each GPU lost under `throttled`, if it is enough to be reported.
pub(super) fn count_lost_time(inputs: &mut Inputs) {
    use FindingKind::{LowOccupancy, SlowMatmul, Throttled, Unfused};
    for (gpu, slowdown) in inputs.slowdowns.iter().enumerate() {
        let (Some(slowdown), own) = (slowdown, &inputs.summary.gpus[gpu]) else { continue };
        // The periods include any start-up and the summary does not, so the loss is applied as a
        // share.
        let share = ratio(slowdown.lost_ns, slowdown.slow_compute_ns.max(own.compute_ns));
        let lost_ns = (own.compute_ns as f64 * share) as i64;
        let is_unsure = slowdown.faster.is_none() && ratio(own.busy_ns, own.span_ns) < GPU_BOUND;
        if is_unsure || ratio(lost_ns, own.span_ns) < Throttled.threshold() {
            continue;
        }
        // These findings count parts of the same kernels. They would shrink too at full clock, so
        // they are reduced to avoid counting time twice.
        for kind in [SlowMatmul, Unfused, LowOccupancy] {
            let wasted_ns = inputs.summary.gpus[gpu].wasted[kind];
            inputs.summary.remove_time(gpu, kind, (wasted_ns as f64 * share) as i64);
        }
        inputs.summary.gpus[gpu].wasted[Throttled] = lost_ns;
        inputs.summary.wasted[Throttled] = inputs.summary.wasted[Throttled].saturating_add(lost_ns);
    }
}
