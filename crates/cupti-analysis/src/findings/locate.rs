//! Finds the line that a finding is about.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use cupti_records::{Frame, Name, Owner};

use super::stack_times::{Category, by_line};
use super::{FindingKind, Inputs, callers};
use crate::blame::Weights;
use crate::call_tree::{Line, Node};
use crate::units::{Tally, ratio, total};
use crate::views::lines::mostly_inside;

/// How many lines are listed when none holds most, and the share that each needs.
const LISTED: usize = 3;
const MIN_LISTED_SHARE: f64 = 0.05;
/// A line with this much of the time encloses the whole loop.
const WHOLE_SHARE: f64 = 0.98;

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
    /// The line that the finding names.
    pub main: Option<Spot>,
    /// If no line holds more than half, those that hold most.
    pub heaviest: Vec<Spot>,
    /// For blocking calls, another line that the host ran for more than half of the time.
    pub afterwards: Option<Spot>,
}

/// The innermost line that holds more than half of the time.
pub(super) fn innermost(kind: FindingKind, inputs: &Inputs) -> Whereabouts {
    let stacks = inputs.stack_times.of(Category::Wasted(kind));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    let heaviest = spots(&stacks, all_ns, inputs);
    let Some(main) = heaviest.first().filter(|spot| spot.share > 0.5).cloned() else {
        return Whereabouts { heaviest, ..Whereabouts::default() };
    };
    let afterwards = spots(&inputs.stack_times.of(Category::Afterwards(kind)), all_ns, inputs)
        .into_iter()
        .next();
    let afterwards = afterwards.filter(|spot| spot.share > 0.5 && spot.line != main.line);
    Whereabouts { main: Some(main), heaviest: Vec::new(), afterwards }
}

/// That line, or else the heaviest. One fix often mends all such lines.
pub(super) fn heaviest(kind: FindingKind, inputs: &Inputs) -> Whereabouts {
    let place = innermost(kind, inputs);
    Whereabouts { main: place.main.or(place.heaviest.first().cloned()), ..place }
}

/// That line, or else the innermost whose calls hold more than half, as `model(batch)` may.
pub(super) fn enclosing(kind: FindingKind, inputs: &Inputs) -> Whereabouts {
    let place = innermost(kind, inputs);
    if place.main.is_some() {
        return place;
    }
    let stacks = inputs.stack_times.of(Category::Wasted(kind));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    // For each line, its time and how many of the user's lines are outside it.
    let mut lines: BTreeMap<Line, (i64, usize)> = BTreeMap::new();
    for &(node, time_ns) in &stacks {
        let outwards = iter::once(node).chain(inputs.tree.calls(node).map(|(caller, _)| caller));
        let path = Vec::from_iter(outwards.map(|it| inputs.tree.line(it)));
        let mut seen = BTreeSet::from([Line::default()]);
        for (depth, line) in path.into_iter().rev().filter(|line| seen.insert(*line)).enumerate() {
            lines.entry(line).or_insert((0, depth)).0.tally(time_ns);
        }
    }
    let most = lines.iter().filter(|(_, (time_ns, _))| *time_ns > all_ns / 2);
    let spot = most.max_by_key(|(_, (_, depth))| *depth).map(|(&line, &(time_ns, _))| Spot {
        line,
        share: ratio(time_ns, all_ns),
        inside: None,
    });
    // A line that runs the whole loop says little. Its heaviest callee is named, unless it is a model's.
    let main = spot.map(|spot| {
        let callees = lines.iter().filter(|(_, (_, depth))| *depth == lines[&spot.line].1 + 1);
        let callee = callees.max_by_key(|(_, (time_ns, _))| *time_ns).filter(|(line, _)| {
            let function = inputs.tree.location(**line).function.unwrap_or_default();
            spot.share >= WHOLE_SHARE
                && !function.ends_with("forward")
                && !function.ends_with("__call__")
        });
        callee.map_or(spot, |(&line, &(time_ns, _))| Spot {
            line,
            share: ratio(time_ns, all_ns),
            inside: None,
        })
    });
    Whereabouts { main, ..place }
}

/// The innermost frame of more than half of the time, if that is a library's and deeper than the
/// function that the user's line calls.
pub(super) fn library_line<'a>(kind: FindingKind, inputs: &Inputs<'a>) -> Option<&'a Frame> {
    let (tree, stacks) = (inputs.tree, inputs.stack_times.of(Category::Wasted(kind)));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    let innermost = |node| tree.frames(node).next();
    let frames = stacks.iter().filter_map(|&(node, time_ns)| Some((innermost(node)?.0, time_ns)));
    let (index, _) = Weights::from_iter(frames).heaviest().filter(|it| it.1 > all_ns / 2)?;
    let (node, _) = *stacks.iter().find(|it| innermost(it.0).is_some_and(|it| it.0 == index))?;
    let (_, frame) = innermost(node)?;
    (frame.owner != Owner::User && tree.inside(node).as_ref() != Some(&frame.function))
        .then_some(frame)
}

/// The line that asks a data loader for the batches that the host pauses for.
pub(super) fn loader_reader(inputs: &Inputs) -> Option<Spot> {
    let stacks = inputs.stack_times.of(Category::Wasted(FindingKind::HostPauses));
    let readers =
        stacks.iter().filter_map(|it| Some((callers::loader_reader(it.0, inputs.tree)?, it.1)));
    let (line, _) = *by_line(&Vec::from_iter(readers), inputs.tree).first()?;
    Some(Spot { line, share: 1.0, inside: None })
}

/// The line that empties a framework's cache of memory. That takes less time than allocating the
/// memory again, which other lines then have to do.
pub(super) fn emptied_cache(inputs: &Inputs) -> Option<Spot> {
    const EMPTIES: [&str; 2] = ["empty_cache", "free_all_blocks"];
    let mut stacks = inputs.stack_times.of(Category::Wasted(FindingKind::Allocations));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    stacks.retain(|(node, _)| {
        let source = inputs.tree.source(inputs.tree.line(*node));
        let mut texts = inputs.tree.frames(*node).map(|(_, frame)| &frame.function).chain(&source);
        texts.any(|text| EMPTIES.iter().any(|name| text.contains(name)))
    });
    spots(&stacks, all_ns, inputs).into_iter().next()
}

fn spots(stacks: &[(Node, i64)], all_ns: i64, inputs: &Inputs) -> Vec<Spot> {
    let spots = by_line(stacks, inputs.tree).into_iter().take(LISTED).map(|(line, time_ns)| {
        let its_own = stacks.iter().copied().filter(|(node, _)| inputs.tree.line(*node) == line);
        let share = ratio(time_ns, all_ns.max(0)).min(1.0);
        Spot { line, share, inside: mostly_inside(its_own, inputs.tree) }
    });
    spots.filter(|spot| spot.share >= MIN_LISTED_SHARE).collect()
}
