//! Counts the layers of a step that launches nothing but identical layers.
//!
//! The launches then do not show where one step ends, but the host's timing does: it takes longer
//! before every Nth layer, while it goes through its outer loop. If that interval is twice the
//! usual one, three steps are enough to find N. A smaller difference needs eight steps or more, and
//! is found by a rank test over all iterations. The test needs less evidence if each iteration is
//! one module of an `nn.Sequential`.

use super::choice::MAX_LAYERS;
use super::levels::Level;
use super::median;
use crate::call_tree::CallTree;
use crate::steps::{Launch, is_forward};

/// An interval is ranked only among this many neighbours on either side, because the host's speed
/// drifts.
const NEIGHBOURS: usize = 8;
/// The rank test needs at least this many steps. It looks at the last `MAX_ITERATIONS` iterations.
const MIN_STEPS: usize = 8;
const MAX_ITERATIONS: usize = 1 << 12;

/// Whether `body` is one call of one module of an `nn.Sequential`.
pub(super) fn is_one_of_a_sequence(body: &[Launch], tree: &CallTree) -> bool {
    let module = |launch: &Launch| {
        let calls = tree.frames(launch.node).map(|it| it.1).filter(|frame| is_forward(frame));
        let names = Vec::from_iter(calls.map(|frame| &*frame.function));
        let at = names.iter().rposition(|name| *name == "Sequential.forward")?;
        Some(names[at.checked_sub(1)?]).filter(|name| *name != names[at])
    };
    let Some((first, rest)) = body.split_first() else { return false };
    let own = module(first);
    own.is_some() && rest.iter().all(|it| it.symbol != first.symbol && module(it) == own)
}

/// How many layers a step has, if the host takes longer before every Nth layer. A layer's first
/// launch is `body_start` launches after the anchor. Less evidence is needed if stacks show that
/// the iterations `are_layers`.
pub(super) fn count(
    launches: &[Launch],
    level: &Level,
    body_start: usize,
    are_layers: bool,
) -> Option<usize> {
    let firsts = level
        .at
        .iter()
        .map(|at| *at as usize + body_start)
        .filter(|at| (1..launches.len()).contains(at));
    let intervals_ns = Vec::from_iter(
        firsts.map(|at| launches[at].launch_ns.saturating_sub(launches[at - 1].launch_ns)),
    );
    let latest = &intervals_ns[intervals_ns.len().saturating_sub(MAX_ITERATIONS)..];
    by_ranks(latest, are_layers).or_else(|| by_long_intervals(&intervals_ns))
}

/// The period at which intervals rank higher among their neighbours than chance explains.
fn by_ranks(intervals_ns: &[i64], are_layers: bool) -> Option<usize> {
    // From -0.5 to 0.5, with a variance of a twelfth if the order is random.
    let rank = |at: usize| {
        let around = at.saturating_sub(NEIGHBOURS)..intervals_ns.len().min(at + NEIGHBOURS + 1);
        let signs = intervals_ns[around.clone()].iter().map(|it| intervals_ns[at].cmp(it) as i32);
        f64::from(signs.sum::<i32>()) / (2 * around.len()) as f64
    };
    let ranks = Vec::from_iter((0..intervals_ns.len()).map(rank));
    let periods = 2..=MAX_LAYERS.min(ranks.len() / MIN_STEPS);
    let places = periods.flat_map(|period| (0..period).map(move |place| (period, place)));
    let tries = places.clone().count() as f64;
    let scores = places.map(|(period, place)| {
        let own = ranks[place..].iter().step_by(period);
        let (steps, others) = (own.len() as f64, 1.0 - 1.0 / period as f64);
        // The most that this can be is 0.5, whatever the period.
        let excess = own.sum::<f64>() / steps / others;
        (excess * (12.0 * steps * others).sqrt(), excess, period)
    });
    let (deviations, excess, period) = scores.max_by(|a, b| a.0.total_cmp(&b.0))?;
    // An upper bound on the chance that any of the tries scores as high.
    let chance = tries * (-deviations * deviations / 2.0).exp();
    let (max_chance, min_excess) = if are_layers { (1.0, 0.1) } else { (0.01, 0.3) };
    (chance < max_chance && excess >= min_excess).then_some(period)
}

/// The period of intervals that are twice as long as usual, which three steps are enough to show.
fn by_long_intervals(intervals_ns: &[i64]) -> Option<usize> {
    let usual_ns = median(intervals_ns.to_vec())?;
    let is_long = |iteration: &usize| intervals_ns[*iteration] / 2 > usual_ns;
    let long = Vec::from_iter((0..intervals_ns.len()).filter(is_long));
    let layers = median(long.windows(2).map(|pair| pair[1] - pair[0]).collect())?;
    let mut by_place = vec![0; layers];
    long.iter().for_each(|iteration| by_place[iteration % layers] += 1);
    let (found, steps) = (by_place.into_iter().max()?, intervals_ns.len() / layers);
    ((2..=MAX_LAYERS).contains(&layers) && found >= 3 && found * 4 >= steps * 3).then_some(layers)
}
