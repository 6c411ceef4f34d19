//! Picks out the steps that are not typical of a run: its warm-up, a last step that was cut off,
//! and single slow steps (outliers).
//!
//! A step is compared only with steps of its own kind, so an update or a prefill is not an outlier.

use super::timeline::warm_up_limit;
use super::{Kind, LeftOut, Step, Timeline};
use crate::diff::series::median;

/// The logarithm of 4. A step whose launches are 4 times as large has a different input, and is not
/// a warm-up.
const LOG_OTHER_SIZE: f64 = 1.39;

/// How many steps of its kind are used to decide whether a step has the usual size.
const NEARBY: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StepStatus {
    Steady,
    /// The step opens the run with work that no other step has, such as the only prefill. Its GPU
    /// time counts, but its host time is start-up.
    Opening,
    Outlier,
    LeftOut(LeftOut),
}

struct StepsByKind<'a> {
    steps: &'a [Step],
    kind_of: &'a [usize],
    kinds: &'a [Kind],
    /// The steps of each kind.
    members: Vec<Vec<&'a Step>>,
}

/// The status of each step. A step that has already been added to its kind cannot be taken out
/// again, so only one that `is_deferred` can become an outlier.
pub(super) fn statuses(
    timeline: &Timeline,
    steps: &[Step],
    kind_of: &[usize],
    kinds: &[Kind],
    is_deferred: impl Fn(usize) -> bool,
) -> Vec<StepStatus> {
    let mut members = vec![Vec::new(); kinds.len()];
    steps.iter().for_each(|step| members[kind_of[step.index]].push(step));
    let by_kind = StepsByKind { steps, kind_of, kinds, members };

    let (mut statuses, mut is_warming_up) = (Vec::new(), true);
    for (index, entry) in timeline.entries.iter().enumerate() {
        is_warming_up &= index < warm_up_limit(steps.len()) || !entry.is_steady;
        let is_last = index + 1 == steps.len();
        let status = match is_deferred(index) {
            false if entry.may_be_left_out => StepStatus::LeftOut(LeftOut::WarmUp),
            _ if is_last => {
                let has_others = statuses.contains(&StepStatus::Steady);
                let is_cut = (!entry.is_steady && !by_kind.is_ordinary_end(timeline))
                    || (index >= 2 && by_kind.is_cut_off(index));
                if has_others && is_cut {
                    StepStatus::LeftOut(LeftOut::CutOff)
                } else {
                    StepStatus::Steady
                }
            }
            _ if is_warming_up => by_kind.status_of_early_step(index, entry.is_steady),
            _ if entry.is_steady => StepStatus::Steady,
            _ if entry.is_followed && by_kind.is_only_larger(index) => StepStatus::Steady,
            _ if entry.is_followed => StepStatus::LeftOut(LeftOut::WarmUp),
            _ => StepStatus::LeftOut(LeftOut::CutOff),
        };
        is_warming_up &= status != StepStatus::Steady;
        statuses.push(status);
    }
    for members in &by_kind.members {
        let steady =
            members.iter().copied().filter(|step| statuses[step.index] == StepStatus::Steady);
        let outliers = outliers(&Vec::from_iter(steady)).into_iter();
        outliers
            .filter(|index| is_deferred(*index))
            .for_each(|index| statuses[index] = StepStatus::Outlier);
    }
    statuses
}

impl StepsByKind<'_> {
    fn status_of_early_step(&self, index: usize, is_steady: bool) -> StepStatus {
        let (step, kind) = (&self.steps[index], self.kind_of[index]);
        // The next few steps may be part of the same warm-up, so they are not used for comparison.
        let skipped = if self.steps.len() >= 8 { 2 } else { 0 };
        let later = |kind: usize| {
            let members = &self.members[kind];
            &members[members.partition_point(|it| it.index <= index + skipped)..]
        };
        if !later(kind).is_empty() {
            let peers = &later(kind)[later(kind).len() / 2..];
            let [gpu, time] = ratio_to_usual(step, peers, usual(peers));
            // If the first step has an unusual size, nothing shows whether it is slow. First steps
            // usually are.
            let is_unknown = index == 0 && later(kind).len() > 1 && !has_usual_size(step, peers);
            let is_warm_up = !is_steady || is_unknown || gpu > 1.25 || time > 1.5;
            return if is_warm_up {
                StepStatus::LeftOut(LeftOut::WarmUp)
            } else {
                StepStatus::Steady
            };
        }
        let own = &self.kinds[kind].signature;
        let mut others = (0..self.kinds.len()).filter(|kind| !later(*kind).is_empty());
        let is_like_a_later_one = others.any(|other| {
            let other = &self.kinds[other].signature;
            (own.is_within(other) || other.is_within(own))
                && own.log_size_over(other).abs() < LOG_OTHER_SIZE
        });
        match is_like_a_later_one {
            true => StepStatus::LeftOut(LeftOut::WarmUp),
            false if index == 0 || !is_steady => StepStatus::Opening,
            false => StepStatus::Steady,
        }
    }

    /// Whether the last step counts although the `steps` view does not call it steady. There are
    /// two cases: it is the only step of its kind, or it is an inferred step that merely lacks the
    /// gap after it.
    fn is_ordinary_end(&self, timeline: &Timeline) -> bool {
        let last = self.steps.len() - 1;
        let members = &self.members[self.kind_of[last]];
        let peers = &members[(members.len() - 1) / 2..members.len() - 1];
        let is_usual = |ratio: &f64| (0.8..1.25).contains(ratio);
        peers.is_empty()
            || (timeline.is_inferred
                && last >= 2
                && ratio_to_usual(&self.steps[last], peers, usual(peers)).iter().all(is_usual))
    }

    /// Whether a step is slow only because its input is large, like the prefill of a long prompt.
    fn is_only_larger(&self, index: usize) -> bool {
        let (step, members) = (&self.steps[index], &self.members[self.kind_of[index]]);
        let peers = &members[members.len() / 2..][..members.len().div_ceil(2).min(NEARBY)];
        !has_usual_size(step, peers) && ratio_to_usual(step, peers, usual(peers))[1] <= 1.5
    }

    /// Whether the last step ran only a part of what others did.
    fn is_cut_off(&self, index: usize) -> bool {
        let (step, kind) = (&self.steps[index], self.kind_of[index]);
        match &self.members[kind][..] {
            [_] => self.kinds.iter().zip(&self.members).any(|(other, members)| {
                self.kinds[kind].signature.is_within(&other.signature)
                    && step.totals.work.count < members[0].totals.work.count
            }),
            peers => {
                let launches = median(peers.iter().map(|it| it.totals.work.count));
                step.totals.work.count < launches * 0.9
            }
        }
    }
}

fn has_usual_size(step: &Step, peers: &[&Step]) -> bool {
    let others = peers.iter().filter(|peer| peer.index != step.index).take(NEARBY);
    others.clone().filter(|peer| step.is_as_large_as(peer)).count() * 4 >= others.count() * 3
}

/// The median GPU time and step time.
fn usual(steps: &[&Step]) -> [f64; 2] {
    let totals = || steps.iter().map(|step| &step.totals);
    [median(totals().map(|it| it.work.ns)), median(totals().map(|it| it.step_ns))]
}

/// A step's GPU time and step time, each divided by the usual one. If its input size differs from
/// that of most `peers`, its GPU time proves nothing. Only the time beyond its GPU work is then
/// compared.
fn ratio_to_usual(step: &Step, peers: &[&Step], [gpu_ns, step_ns]: [f64; 2]) -> [f64; 2] {
    let own = &step.totals;
    if has_usual_size(step, peers) {
        [own.work.ns / gpu_ns.max(1.0), own.step_ns / step_ns.max(1.0)]
    } else {
        [1.0, own.step_ns / (step_ns + own.work.ns).max(1.0)]
    }
}

/// The steps that take over twice the usual time, if they are rare: one in 5 to 99 steps, or up to
/// two in a longer run. Slow steps that recur more often are part of the program, and none is left
/// out.
fn outliers(steps: &[&Step]) -> Vec<usize> {
    let usual = usual(steps);
    let is_slow =
        |step: &&&Step| ratio_to_usual(step, steps, usual).iter().any(|ratio| *ratio > 2.0);
    let slow = Vec::from_iter(steps.iter().filter(is_slow).map(|step| step.index));
    let most = match steps.len() {
        ..5 => 0,
        5..100 => 1,
        _ => 2,
    };
    if slow.len() <= most { slow } else { Vec::new() }
}
