//! Decides which steps are steady, and which belong to the warm-up or are cut off. Each step is
//! compared with the later half of the steps of its kind.

use foldhash::HashMap;

use super::Step;
use super::kinds::Kind;
use super::launch::Roles;
use crate::cycle::median;

/// Whether each step is steady. If the steps `are_inferred`, each lasts until the next begins.
pub(super) fn are_steady(steps: &[Step], kinds: &[Kind], are_inferred: bool) -> Vec<bool> {
    let mut steady: Vec<_> = steps.iter().map(|step| !step.is_cut_off).collect();
    let mut of_kind: HashMap<Kind, Vec<usize>> = HashMap::default();
    for (index, kind) in kinds.iter().enumerate().filter(|(index, _)| steady[*index]) {
        of_kind.entry(kind).or_default().push(index);
    }
    for indices in of_kind.values_mut() {
        if let [others @ .., last] = &indices[..]
            && are_inferred
            && *last == steps.len() - 1
            && lacks_its_gap(&steps[*last], others[others.len() / 2..].iter().map(|at| &steps[*at]))
        {
            steady[*last] = false;
            indices.pop();
        }
        let later = || indices[indices.len() / 2..].iter().map(|index| &steps[*index]);
        let usual = |of: fn(&Step) -> i64| median(later().map(of).collect()).unwrap_or(0);
        let (usual_ns, usual_idle_ns) = (usual(|step| step.span.duration_ns()), usual(idle_ns));
        // Compare with the upper quartile. If shapes vary, later steps vary too, and a first step
        // that is as slow as those is not a warm-up.
        let mut durations_ns = Vec::from_iter(later().map(|step| step.span.duration_ns()));
        let place = (durations_ns.len() - 1) * 3 / 4;
        let high_ns = *durations_ns.select_nth_unstable(place).1;
        let mut is_leading = true;
        for &index in &*indices {
            let step = &steps[index];
            is_leading &= step.span.duration_ns() - high_ns > high_ns / 3;
            // Loading, compiling and tuning a new kernel keep the GPU waiting.
            let waits = idle_ns(step) - usual_idle_ns > usual_ns / 2;
            steady[index] = !(is_leading || waits && step.content.has(Roles::FIRST_USE));
        }
        // A short first step may come before the slow one, if the second compiles or captures.
        if let [first, second, _, _, ..] = indices[..]
            && steps[second].span.duration_ns() / 3 > high_ns
            && later().all(|step| step.span.duration_ns() < steps[second].span.duration_ns() / 2)
        {
            (steady[first], steady[second]) = (false, false);
        }
    }
    steady
}

/// Whether the `last` step lacks a notable idle gap that the `others` of its kind end with. It then
/// looks shorter than a real step.
fn lacks_its_gap<'a>(last: &Step, others: impl Iterator<Item = &'a Step> + Clone) -> bool {
    let usual = |of: fn(&Step) -> i64| median(others.clone().map(of).collect()).unwrap_or(0);
    let gap_ns = usual(|step| step.gpu.map_or(0, |gpu| step.span.end_ns() - gpu.end_ns()));
    let whole_ns = last.span.duration_ns().saturating_add(gap_ns);
    gap_ns > usual(|step| step.span.duration_ns()).min(whole_ns) / 10
}

fn idle_ns(step: &Step) -> i64 {
    (step.span.duration_ns() - step.busy_ns).max(0)
}
