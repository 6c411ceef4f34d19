//! Finds the time that kernels lost because their GPU lowered its clock.
//!
//! A low clock proves nothing: a healthy GPU under heavy matmuls is at its power cap throughout, and
//! an idle one has no reason to run fast. So `periods` sorts each second of a GPU by its clock and
//! the reason for it, and `verdict` compares the same launches between slow and fast seconds.

mod periods;
mod verdict;

use cupti_records::{HealthSample, ProcessId, Work};
use indexmap::IndexMap;

use self::periods::Periods;
pub(crate) use self::periods::{Cause, SameWork};
pub(crate) use self::verdict::Slowdown;
use super::{FindingKind, Inputs};
use crate::groups::MAX_GROUPS;
use crate::units::ratio;
use crate::views::utilization::Gpus;

/// Without a faster period to compare with, slow kernels are taken to cost time only on a GPU that
/// is busy for this share of it.
const GPU_BOUND: f64 = 0.7;

/// The periods of each GPU of each process.
#[derive(Debug, Default)]
pub(crate) struct Throttling {
    users: IndexMap<(ProcessId, u32), Periods, foldhash::fast::RandomState>,
}

impl Throttling {
    /// Takes a sample of a trace with so many `processes`. It comes before the work in its span.
    pub fn observe_sample(&mut self, sample: &HealthSample, processes: usize) {
        let user = (sample.process, sample.device);
        if self.users.len() < MAX_GROUPS || self.users.contains_key(&user) {
            self.users
                .entry(user)
                .or_insert_with(|| Periods::new(processes))
                .observe_sample(sample);
        }
    }

    /// Takes a kernel that computes, or a whole graph.
    #[inline]
    pub fn observe_work(&mut self, work: &Work, identity: impl FnOnce() -> SameWork) {
        if !self.users.is_empty()
            && let Some(periods) = self.users.get_mut(&(work.process, work.device))
        {
            periods.observe_work(work.span, identity());
        }
    }

    /// The slowdown of each of `count` GPUs, or `None` if no work ran at a known clock.
    pub fn finish(self, gpus: &Gpus, count: usize) -> Option<Vec<Option<Slowdown>>> {
        let (mut slowdowns, mut is_checked) = (vec![None; count], false);
        for ((process, ordinal), periods) in self.users {
            let Some(gpu) = gpus.find(process, ordinal) else { continue };
            let groups = periods.finish();
            is_checked |= !groups.is_empty();
            let both = slowdowns[gpu].into_iter().chain(verdict::judge(&groups));
            slowdowns[gpu] = Slowdown::sum(both);
        }
        is_checked.then_some(slowdowns)
    }
}

/// Books the time that each GPU lost, if that is enough to be reported.
pub(super) fn book(inputs: &mut Inputs) {
    use FindingKind::{LowOccupancy, SlowMatmul, Throttled, Unfused};
    for (gpu, slowdown) in inputs.slowdowns.iter().enumerate() {
        let (Some(slowdown), own) = (slowdown, &inputs.summary.gpus[gpu]) else { continue };
        // The periods include any start-up, and the account does not.
        let share = ratio(slowdown.lost_ns, slowdown.slow_compute_ns.max(own.compute_ns));
        let lost_ns = (own.compute_ns as f64 * share) as i64;
        let is_unsure = slowdown.faster.is_none() && ratio(own.busy_ns, own.span_ns) < GPU_BOUND;
        if is_unsure || ratio(lost_ns, own.span_ns) < Throttled.threshold() {
            continue;
        }
        // These findings count parts of the same kernels, which would shrink with the rest.
        for kind in [SlowMatmul, Unfused, LowOccupancy] {
            let stake_ns = inputs.summary.gpus[gpu].wasted[kind];
            inputs.summary.release(gpu, kind, (stake_ns as f64 * share) as i64);
        }
        inputs.summary.gpus[gpu].wasted[Throttled] = lost_ns;
        inputs.summary.wasted[Throttled] = inputs.summary.wasted[Throttled].saturating_add(lost_ns);
    }
}
