//! Decides which launch of an iteration begins the loop's body.
//!
//! With call stacks, the body begins at its first line that launches anything. Without stacks, each
//! launch of a typical iteration gets votes from these signs, and the launch with most votes wins:
//!
//! - The loop's first iteration begins there, or its last iteration ends there. This counts for
//!   less in a trace that is a profiler's window, because a window can begin and end anywhere.
//! - The launch is a copy to the GPU, or an embedding.
//! - It comes just after an optimizer update, a wait for the GPU, or the iteration's longest idle
//!   gap.
//! - It comes just after work that only some iterations do, such as logging.

use std::cmp::Reverse;

use super::levels::{INNER_ITERATIONS, Level};
use super::median;
use crate::call_tree::CallTree;
use crate::steps::{Launch, Roles};

/// A shorter gap is just the normal time between two launches.
const MIN_GAP_NS: i64 = 20_000;
/// A program may launch this much after its loop, and still count as ending with it.
const MAX_EPILOGUE: usize = 8;

/// The index of the body's first launch within the typical iteration of `level`.
pub(super) fn find(launches: &[Launch], level: &Level, is_last: bool, tree: &CallTree) -> usize {
    let iteration = &launches[level.typical.clone()];
    by_stacks(iteration, tree).unwrap_or_else(|| by_votes(launches, level, is_last))
}

/// Finds the outermost function whose line changes during the iteration, and returns the launch at
/// which it jumps back to its earliest line.
fn by_stacks(iteration: &[Launch], tree: &CallTree) -> Option<usize> {
    // Skip backward kernels. They have the stacks of their forward operators, and so go through the
    // lines in reverse.
    let has_usable_stack =
        |launch: &Launch| launch.node.index() > 0 && !launch.roles.contains(Roles::IN_BACKWARD);
    let placed =
        Vec::from_iter(iteration.iter().enumerate().filter(|(_, launch)| has_usable_stack(launch)));
    let frames = |launch: &Launch| Vec::from_iter(tree.frames(launch.node));
    let mut before = frames(placed.last()?.1);
    let mut moves = Vec::new();
    for (at, launch) in placed {
        let own = frames(launch);
        let mut pairs = before.iter().rev().zip(own.iter().rev()).enumerate();
        if let Some((depth, ((_, from), (_, to)))) = pairs.find(|(_, (from, to))| from.0 != to.0) {
            let is_same_function = (&from.function, &from.file) == (&to.function, &to.file);
            let goes_back = is_same_function && to.line < from.line;
            moves.push((depth, !goes_back, to.line, Reverse(from.line), at));
        }
        before = own;
    }
    // An inner loop at the top of the body also jumps back to the earliest line. The jump from the
    // latest line is that of the outer loop.
    let (_, goes_on, .., at) = moves.into_iter().min()?;
    (!goes_on).then_some(at)
}

/// Adds up the votes that the module's comment lists.
fn by_votes(launches: &[Launch], level: &Level, is_last: bool) -> usize {
    let (iteration, length) = (&launches[level.typical.clone()], level.len());
    let mut votes = vec![0.0_f32; length];
    let forwards = |at: u32| matching(launches[at as usize..].iter(), iteration.iter());
    let backwards =
        |at: u32| matching(launches[..at as usize].iter().rev(), iteration[1..].iter().rev());

    let first = level.at.iter().take(16).find(|at| (forwards(**at) + backwards(**at)) * 4 > length);
    let begin = first.map(|at| (length - backwards(*at)) % length);
    let last = level.at.windows(2).rfind(|at| (at[1] - at[0]) as usize * 4 >= length * 3);
    let end = last.filter(|_| is_last).map(|at| (at[1] as usize, forwards(at[1])));
    // If an inner loop's count varies, a mismatch with the typical iteration inside that loop says
    // nothing about where the body ends.
    let varies = |launch: &Launch| {
        !level.is_regular
            && iteration.iter().filter(|it| it.symbol == launch.symbol).count() >= INNER_ITERATIONS
    };
    let end = end.filter(|(at, matched)| {
        !varies(&iteration[matched % length]) && !launches.get(at + matched).is_some_and(varies)
    });
    // A trace with no set-up is a profiler's window, whose ends may be anywhere.
    let has_set_up = first.is_some_and(|at| *at as usize > backwards(*at));
    let trust = if has_set_up { 1.0 } else { 0.4 };
    if let Some(begin) = begin {
        votes[begin] += 2.0 * trust;
    }
    if let Some((at, matched)) = end {
        let ends_the_trace = at + matched + MAX_EPILOGUE >= launches.len();
        let place = matched % length;
        votes[place] += if ends_the_trace { 2.5 } else { 1.0 } * trust;
        votes[place] += if begin == Some(place) { 2.0 } else { 0.0 };
    }

    // A sign that occurs several times in an iteration divides its votes among those places.
    let mut vote = |weight: f32, is_sign: &dyn Fn(Roles, Roles) -> bool| {
        let is_at =
            |at: &usize| is_sign(iteration[(at + length - 1) % length].roles, iteration[*at].roles);
        let places = Vec::from_iter((0..length).filter(is_at));
        places.iter().for_each(|at| votes[*at] += weight / places.len() as f32);
    };
    vote(2.0, &|before, own| (own - before).contains(Roles::UPLOAD));
    vote(2.0, &|before, own| (before - own).contains(Roles::OPTIMIZER));
    vote(1.0, &|before, own| {
        own.contains(Roles::EMBEDDING) && !before.intersects(Roles::EMBEDDING | Roles::UPLOAD)
    });
    vote(1.5, &|before, own| {
        let has_waited =
            own.contains(Roles::AFTER_SYNC) || (before - own).contains(Roles::DOWNLOAD);
        // A copy from pageable memory is followed by a wait of its own.
        has_waited && !before.contains(Roles::UPLOAD)
    });

    // A step reads back what it has computed, so it does not begin with that.
    let downloads =
        votes.iter_mut().zip(iteration).filter(|it| it.1.roles.contains(Roles::DOWNLOAD));
    downloads.for_each(|(votes, _)| *votes -= 2.0);

    let iterations = Vec::from_iter(level.samples().map(|[iteration, _]| &launches[iteration]));
    // Occasional extra work, such as logging, comes at the end of a loop's body.
    let longer = iterations.iter().filter(|it| it.len() > length);
    let same =
        |it: &&[Launch]| it.iter().zip(iteration).take_while(|(a, b)| a.symbol == b.symbol).count();
    let places = Vec::from_iter(
        longer.map(|it| (it, same(it))).filter(|(it, at)| !varies(&it[*at])).map(|it| it.1),
    );
    if places.len() > 1 {
        places.iter().for_each(|at| votes[at % length] += 1.5 / places.len() as f32);
    }

    let gap_ns = |at: usize| {
        let plain = iterations.iter().filter(|it| it.len() == length);
        median(plain.map(|it| it[at].gap_ns()).collect()).unwrap_or(0)
    };
    let gaps_ns = Vec::from_iter((0..length).map(gap_ns));
    if let Some(at) = (0..length).max_by_key(|at| gaps_ns[*at]) {
        votes[at] += if gaps_ns[at] >= MIN_GAP_NS { 1.25 } else { 0.0 };
    }
    let best = |a: &usize, b: &usize| votes[*a].total_cmp(&votes[*b]).then(b.cmp(a));
    (0..length).max_by(best).unwrap_or(0)
}

/// How many of the first `launches` match the iteration. A mismatch is passed over if more launches
/// match after it.
fn matching<'a>(
    launches: impl Iterator<Item = &'a Launch>,
    iteration: impl Iterator<Item = &'a Launch>,
) -> usize {
    let (mut score, mut best) = (0, (0, 0));
    for (index, (launch, usual)) in launches.zip(iteration).enumerate() {
        score += if launch.symbol == usual.symbol { 1 } else { -1 };
        if score > best.0 {
            best = (score, index + 1);
        }
    }
    best.1
}
