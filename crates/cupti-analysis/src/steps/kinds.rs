//! Gives each step of a process a kind, such as `prefill` or `with update`, from the work that it
//! launches. The step's duration is not used.

use cupti_records::select::Phase;

use super::Step;
use super::launch::Roles;
use crate::cycle::median;

pub(super) type Kind = &'static str;

const TRAINING: Kind = "training";
const PLAIN: Kind = "plain";
const LOOPS: [Kind; 8] =
    ["loop 1", "loop 2", "loop 3", "loop 4", "loop 5", "loop 6", "loop 7", "loop 8"];
/// If only this many first steps have extra work, that is warm-up and not a kind of step.
const WARM_UP: usize = 3;

/// Returns the kind of each step. It also marks the steps that the trace cuts off, because those
/// lack work without being of another kind.
pub(super) fn label(steps: &mut [Step]) -> Vec<Kind> {
    if steps.iter().any(|step| step.phase.is_some()) {
        return steps.iter().map(|step| step.phase.map_or("other", Phase::label)).collect();
    }
    let prefills = prefills(steps);
    find_cut_off(steps, &prefills);
    let mut kinds = if prefills.contains(&true) {
        let phase = |is_prefill: &bool| if *is_prefill { Phase::Prefill } else { Phase::Decode };
        prefills.iter().map(|it| phase(it).label()).collect()
    } else {
        by_work(steps)
    };
    if let ([first, second, ..], [Step { is_cut_off: true, .. }, ..]) = (&mut kinds[..], &*steps) {
        *first = second;
    }
    if let ([.., before, last], [.., Step { is_cut_off: true, .. }]) = (&mut kinds[..], &*steps) {
        *last = before;
    }
    kinds
}

/// Whether each step is a prefill. A decode step runs the same product kernels as the step before
/// it. A prefill has other shapes, so its kernels differ from those of both neighbours, and it
/// keeps the GPU at least as busy as the next step does.
fn prefills(steps: &[Step]) -> Vec<bool> {
    let most =
        |test: &dyn Fn(&Step) -> bool| steps.iter().filter(|it| test(it)).count() * 2 > steps.len();
    let is_same = |a: &Step, b: &Step| a.content.product_names == b.content.product_names;
    let is_named = steps.iter().any(|step| step.content.has(Roles::NAMED_PREFILL));
    let generates = most(&|step| !step.content.trains() && !step.content.has(Roles::LOSS))
        && most(&|step| step.content.has(Roles::ATTENTION | Roles::NORM))
        && (is_named || most(&|step| step.content.has(Roles::SAMPLER)));
    let settled = steps.windows(2).filter(|pair| is_same(&pair[0], &pair[1])).count();
    let is_prefill = |(index, step): (usize, &Step)| {
        let Some(next) = steps.get(index + 1).filter(|_| generates) else { return false };
        let stands_out = settled * 2 >= steps.len()
            && !is_same(step, next)
            && index.checked_sub(1).is_none_or(|before| !is_same(&steps[before], step))
            && step.content.products * 2 > next.content.products
            && step.busy_ns >= next.busy_ns;
        step.stands_apart && !is_same(step, next) || stands_out
    };
    steps.iter().enumerate().map(is_prefill).collect()
}

/// The first or the last step is cut off if it has clearly fewer launches than any between them.
fn find_cut_off(steps: &mut [Step], prefills: &[bool]) {
    let [first, between @ .., last] = steps else { return };
    let Some(fewest) = between.iter().map(|step| step.content.launches).min() else {
        // The first of two may launch more for its warm-up, so only an empty last one shows a cut.
        last.is_cut_off |= last.gpu.is_none() && first.gpu.is_some();
        return;
    };
    for (step, is_prefill) in [(first, prefills[0]), (last, false)] {
        step.is_cut_off |=
            !is_prefill && u64::from(step.content.launches) * 10 < u64::from(fewest) * 9;
    }
}

fn by_work(steps: &[Step]) -> Vec<Kind> {
    let whole = || steps.iter().filter(|step| !step.is_cut_off);
    let goes_backward = |step: &Step| {
        step.content.has(Roles::BACKWARD) || step.content.roles.contains(Roles::BOTH_THREADS)
    };
    let updates = |step: &Step| step.content.has(Roles::OPTIMIZER);
    let trains = whole().any(|step| step.content.has(Roles::BACKWARD | Roles::OPTIMIZER));
    // If no step shows a backward pass, assume that the steps of the loop with the optimizer update
    // have one.
    let shows_backward = whole().any(goes_backward);
    let updating_loop = whole().find(|step| updates(step)).map(|step| step.cycle);
    let evaluates = |step: &Step| {
        let is_apart = step.stands_apart || Some(step.cycle) != updating_loop;
        trains
            && !step.content.trains()
            && step.kernels + u64::from(step.content.kernels) > 0
            && (shows_backward || is_apart)
    };
    let accumulates =
        updating_loop.is_some() && whole().any(|step| !updates(step) && !evaluates(step));
    let has_loops = whole().any(|step| step.cycle != steps[0].cycle);

    let mut loops = Vec::new();
    let kind = |step: &Step| match step {
        _ if evaluates(step) => "evaluation",
        _ if step.content.has(Roles::IN_CHECKPOINT) => "with checkpoint",
        _ if accumulates && updates(step) => "with update",
        _ if accumulates => "without update",
        _ if trains => TRAINING,
        _ if has_loops => {
            let index = loops.iter().position(|cycle| *cycle == step.cycle).unwrap_or(loops.len());
            loops.resize(loops.len().max(index + 1), step.cycle);
            LOOPS[index.min(LOOPS.len() - 1)]
        }
        _ => PLAIN,
    };
    let mut kinds: Vec<_> = steps.iter().map(kind).collect();
    label_extra_work(steps, &mut kinds, if trains { TRAINING } else { PLAIN });
    kinds
}

/// Among the steps of the kind `plain`, relabels those that launch more than most do, including a
/// family of launch that the usual steps lack.
fn label_extra_work(steps: &[Step], kinds: &mut [Kind], plain: Kind) {
    let own = steps.iter().zip(kinds).enumerate();
    let mut own =
        Vec::from_iter(own.filter(|(_, (step, kind))| **kind == plain && !step.is_cut_off));
    let launches = |(_, (step, _)): &(usize, (&Step, &mut Kind))| step.content.launches;
    let Some(usual) = median(own.iter().map(launches).collect()) else { return };
    let usual_steps = || own.iter().filter(|it| launches(it) == usual);
    if usual_steps().count() * 5 < own.len() * 2 {
        return;
    }
    let families = usual_steps().fold(0, |all, (_, (step, _))| all | step.content.family_set());
    own.retain(|it| launches(it) > usual && it.1.0.content.family_set() & !families != 0);
    // One-time work in the first steps, such as creating the optimizer's state, does not make a
    // kind of step.
    let first = if own.iter().any(|(index, _)| *index >= WARM_UP) { 1 } else { WARM_UP };
    for (_, (_, kind)) in own.into_iter().filter(|(index, _)| *index >= first) {
        *kind = "with extra work";
    }
}
