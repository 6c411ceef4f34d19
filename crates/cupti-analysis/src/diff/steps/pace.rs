//! Splits step time into the host's pace and the GPU's, which do not depend on the mix of steps.
//!
//! Say that the host takes 3 ms to launch any step and never waits, and that the GPU takes 1 ms for
//! a plain step and 5 ms for an update. The plain step after an update then takes 1 ms, because it
//! was launched during the update, and the others take 3 ms. So the mean of the plain steps depends
//! on how often updates come. In any mix, the job goes at the slower of the two mean paces.

use std::collections::BTreeMap;

use super::Step;
use super::timeline::HostTime;
use crate::diff::series::{Totals, median};

/// A step's host time may exceed that of the quickest kind by this factor without being taken for a
/// wait for earlier steps.
const HOST_SLACK: f64 = 1.1;
/// If the paces explain less than this share of a run's time, measured times are used as the GPU's
/// pace.
const EXPLAINED: f64 = 0.98;

/// Which of a step's times is taken for its step time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::diff) enum Pace {
    #[default]
    Measured,
    Host,
    Gpu,
}

impl Step {
    pub fn totals_at(&self, pace: Pace) -> Totals {
        let step_ns = match (pace, self.paces_ns) {
            (Pace::Host, Some([ns, _])) | (Pace::Gpu, Some([_, ns])) => ns,
            _ => self.totals.step_ns,
        };
        Totals { step_ns, ..self.totals }
    }
}

/// Sets the two paces of each step. Each entry is a step, the index of its kind, and its host time.
pub(super) fn set_paces(steps: &mut [(&mut Step, usize, HostTime)]) {
    let mut by_kind = BTreeMap::<usize, Vec<f64>>::new();
    for (kind, ns) in steps.iter().filter_map(|(_, kind, it)| Some((*kind, it.to_next_ns?))) {
        by_kind.entry(kind).or_default().push(ns);
    }
    let usual = BTreeMap::from_iter(by_kind.into_iter().map(|(kind, all)| (kind, median(all))));
    // Host time that exceeds both the step's own time and the quickest kind's may be a wait for
    // earlier steps, so it is cut off.
    let least_ns = usual.values().copied().fold(f64::INFINITY, f64::min) * HOST_SLACK;
    let host = Vec::from_iter(steps.iter().map(|(step, kind, time)| {
        let ns = time.to_next_ns.or(usual.get(kind).copied()).unwrap_or(step.totals.step_ns);
        (ns, ns.min(step.totals.step_ns.max(least_ns)))
    }));
    let (all_ns, own_ns) = host.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let totals = || steps.iter().map(|(step, ..)| &step.totals);
    // Even queued kernels have small gaps between them. The step with the least idle time shows how
    // much those add.
    let step_to_busy_ratio =
        totals().map(|it| it.step_ns / it.busy_ns.max(1.0)).fold(f64::INFINITY, f64::min);
    // The slower pace should account for the run's length, apart from the GPU's last step. It does
    // not if the host limits one phase of the run and the GPU another.
    let sum: Totals = totals().sum();
    let longest_ns = totals().map(|it| it.step_ns).fold(0.0, f64::max);
    let runs_freely = own_ns >= all_ns * EXPLAINED
        && own_ns.max(sum.busy_ns * step_to_busy_ratio) >= (sum.step_ns - longest_ns) * EXPLAINED;
    for ((step, _, time), (_, host_ns)) in steps.iter_mut().zip(host) {
        // If an update waits for the GPU, the next step starts with an empty queue. The resulting
        // idle time is counted for the update.
        let waiting_ns = (step.totals.step_ns + time.hidden_ns).max(0.0);
        let gpu_ns =
            if runs_freely { step.totals.busy_ns * step_to_busy_ratio } else { waiting_ns };
        step.paces_ns = Some([host_ns, gpu_ns]);
    }
}
