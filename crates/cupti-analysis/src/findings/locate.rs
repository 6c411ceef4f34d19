//! Finds the line that a finding is about.

use cupti_records::Name;

use super::places::{Topic, by_line};
use super::{Case, FindingKind};
use crate::call_tree::{Line, Node};
use crate::units::{ratio, total};
use crate::views::lines::mostly_inside;

/// How many lines are listed when none holds most, and the share that each needs.
const LISTED: usize = 3;
const MIN_LISTED_SHARE: f64 = 0.05;

/// A line, with its part of a finding's time.
#[derive(Clone, Debug)]
pub(super) struct Spot {
    pub line: Line,
    pub share: f64,
    /// The library function beneath it that holds most of that part.
    pub inside: Option<Name>,
}

/// Where a finding's time is.
#[derive(Debug, Default)]
pub(super) struct Whereabouts {
    /// The line that holds more than half.
    pub main: Option<Spot>,
    /// With no such line, those that hold most.
    pub heaviest: Vec<Spot>,
    /// For blocking calls, another line that the host ran for more than half of the time.
    pub afterwards: Option<Spot>,
}

pub(super) fn locate(kind: FindingKind, case: &Case) -> Whereabouts {
    let of = |topic| case.places.stacks(|_, it| it == topic);
    let stacks = of(Topic::Stake(kind));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    let heaviest = spots(&stacks, all_ns, case);
    let Some(main) = heaviest.first().filter(|spot| spot.share > 0.5).cloned() else {
        return Whereabouts { heaviest, ..Whereabouts::default() };
    };
    let afterwards = spots(&of(Topic::Afterwards(kind)), all_ns, case).into_iter().next();
    let afterwards = afterwards.filter(|spot| spot.share > 0.5 && spot.line != main.line);
    Whereabouts { main: Some(main), heaviest: Vec::new(), afterwards }
}

/// The line that empties a framework's cache of memory. That takes less time than allocating the
/// memory again, which other lines then have to do.
pub(super) fn emptied_cache(case: &Case) -> Option<Spot> {
    const EMPTIES: [&str; 2] = ["empty_cache", "free_all_blocks"];
    let mut stacks = case.places.stacks(|_, topic| topic == Topic::Stake(FindingKind::Allocations));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    stacks.retain(|(node, _)| {
        let source = case.tree.source(case.tree.line(*node));
        let mut texts = case.tree.frames(*node).map(|(_, frame)| &frame.function).chain(&source);
        texts.any(|text| EMPTIES.iter().any(|name| text.contains(name)))
    });
    spots(&stacks, all_ns, case).into_iter().next()
}

/// The line at which the GPUs of `rank` idle longer than those of the others, by more than half of
/// the `late_ns` that it is late.
pub(super) fn delay(rank: u32, late_ns: i64, case: &Case) -> Option<Spot> {
    let is_idle = |topic| {
        use FindingKind::*;
        let kinds = [LaunchBound, HostPauses, BlockingSyncs, PageableCopies, Allocations];
        kinds.map(Topic::Stake).contains(&topic)
    };
    let is_late = |gpu: usize| case.ranks[gpu] == Some(rank);
    let others = (0..case.ranks.len()).filter(|gpu| !is_late(*gpu)).count().max(1) as i64;
    let mut stacks = case.places.stacks(|gpu, topic| is_late(gpu) && is_idle(topic));
    let usual = case.places.stacks(|gpu, topic| !is_late(gpu) && is_idle(topic));
    stacks.extend(usual.into_iter().map(|(node, time_ns)| (node, -time_ns / others)));
    spots(&stacks, late_ns, case).into_iter().next().filter(|spot| spot.share > 0.5)
}

fn spots(stacks: &[(Node, i64)], all_ns: i64, case: &Case) -> Vec<Spot> {
    let spots = by_line(stacks, case.tree).into_iter().take(LISTED).map(|(line, time_ns)| {
        let its_own = stacks.iter().copied().filter(|(node, _)| case.tree.line(*node) == line);
        let share = ratio(time_ns, all_ns.max(0)).min(1.0);
        Spot { line, share, inside: mostly_inside(its_own, case.tree) }
    });
    spots.filter(|spot| spot.share >= MIN_LISTED_SHARE).collect()
}
