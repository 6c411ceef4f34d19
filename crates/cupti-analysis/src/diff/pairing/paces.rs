//! Chooses whether the host or the GPU limits each run under the common mix of steps. This matters
//! only if the runs' own mixes differ.

use super::{Group, log_apart};
use crate::diff::steps::Pace;

/// Two mixes are the same if, for every kind, the logarithm of the ratio of its shares is below
/// this.
const SAME_MIX: f64 = 0.1;
/// The measured step times are kept unless a run's slower pace differs from them by more than this.
const SAME_TIME: f64 = 0.01;

pub(super) fn choose(groups: &mut [Group]) {
    let shared = || groups.iter().filter(|group| group.is_in_both());
    let all = [0, 1].map(|side| shared().map(|it| it.sides[side].steps()).sum::<usize>() as f64);
    let is_same_mix = shared().all(|group| {
        let [base, new] = [0, 1].map(|side| group.sides[side].steps() as f64 / all[side]);
        log_apart(base, new) < SAME_MIX
    });
    if is_same_mix {
        return;
    }
    let chosen = [0, 1].map(|side| {
        let mean_ns = |pace| -> f64 {
            let parts = groups.iter().map(|group| {
                let steps = group.sides[side].all().flat_map(|kind| &kind.steps);
                let ns: f64 = steps.map(|step| step.totals_at(pace).step_ns).sum();
                group.weight * ns / group.sides[side].steps().max(1) as f64
            });
            parts.sum()
        };
        let slower = if mean_ns(Pace::Host) > mean_ns(Pace::Gpu) { Pace::Host } else { Pace::Gpu };
        (slower, log_apart(mean_ns(slower), mean_ns(Pace::Measured)))
    });
    if chosen.iter().any(|(_, apart)| *apart > SAME_TIME) {
        groups.iter_mut().for_each(|group| group.paces = chosen.map(|(pace, _)| pace));
    }
}
