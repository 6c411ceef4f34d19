//! Picks the line of the user's code that a finding names.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use cupti_records::{Frame, Name, Owner};

use super::stack_times::{Category, by_line};
use super::{FindingKind, Inputs, callers};
use crate::blame::Weights;
use crate::call_tree::{Line, Node};
use crate::units::{Tally, ratio, total};
use crate::views::lines::mostly_inside;

/// If no line has more than half of the time, this many lines are listed. Each needs at least
/// [`MIN_LISTED_SHARE`].
const MAX_LISTED: usize = 3;
const MIN_LISTED_SHARE: f64 = 0.05;
/// A line whose calls have this share of the time is taken to enclose the whole loop.
const WHOLE_SHARE: f64 = 0.98;

/// A line, with its part of a finding's time.
#[derive(Clone, Debug)]
pub(super) struct LineShare {
    pub line: Line,
    pub share: f64,
    /// The library function below the line in which most of that time is spent.
    pub inside: Option<Name>,
}

/// The lines at which a finding's time is wasted.
#[derive(Debug, Default)]
pub(super) struct FindingLines {
    /// The line that the finding names.
    pub main: Option<LineShare>,
    /// If no line has more than half of the time, the lines that have most.
    pub heaviest: Vec<LineShare>,
    /// For blocking calls: a different line at which the host spent more than half of the time,
    /// after the call had returned.
    pub after_call: Option<LineShare>,
}

/// Groups the time by each stack's innermost user line, and names the line that has more than half.
pub(super) fn innermost(kind: FindingKind, inputs: &Inputs) -> FindingLines {
    let stacks = inputs.stack_times.of(Category::Wasted(kind));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    let heaviest = line_shares(&stacks, all_ns, inputs);
    let Some(main) = heaviest.first().filter(|line_share| line_share.share > 0.5).cloned() else {
        return FindingLines { heaviest, ..FindingLines::default() };
    };
    let after_call =
        line_shares(&inputs.stack_times.of(Category::AfterBlockingCall(kind)), all_ns, inputs)
            .into_iter()
            .next();
    let after_call =
        after_call.filter(|line_share| line_share.share > 0.5 && line_share.line != main.line);
    FindingLines { main: Some(main), heaviest: Vec::new(), after_call }
}

/// Like [`innermost`], but falls back to the line with most time. This is for findings where one
/// fix often covers all the lines.
pub(super) fn heaviest(kind: FindingKind, inputs: &Inputs) -> FindingLines {
    let found = innermost(kind, inputs);
    FindingLines { main: found.main.or(found.heaviest.first().cloned()), ..found }
}

/// Like [`innermost`], but falls back to the deepest line that has more than half of the time
/// together with all that it calls. Slow launches that are spread over a model's layers thus get
/// the line `model(batch)`.
pub(super) fn enclosing(kind: FindingKind, inputs: &Inputs) -> FindingLines {
    let found = innermost(kind, inputs);
    if found.main.is_some() {
        return found;
    }
    let stacks = inputs.stack_times.of(Category::Wasted(kind));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    // For each line: its time including callees, and its depth among the user's lines.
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
    let line_share = most.max_by_key(|(_, (_, depth))| *depth).map(|(&line, &(time_ns, _))| {
        LineShare { line, share: ratio(time_ns, all_ns), inside: None }
    });
    // A line that runs the whole loop, such as `main()`, is no help. So the line with most time one
    // level down is named, unless that line is inside a model.
    let main = line_share.map(|line_share| {
        let callees =
            lines.iter().filter(|(_, (_, depth))| *depth == lines[&line_share.line].1 + 1);
        let callee = callees.max_by_key(|(_, (time_ns, _))| *time_ns).filter(|(line, _)| {
            let function = inputs.tree.location(**line).function.unwrap_or_default();
            line_share.share >= WHOLE_SHARE
                && !function.ends_with("forward")
                && !function.ends_with("__call__")
        });
        callee.map_or(line_share, |(&line, &(time_ns, _))| LineShare {
            line,
            share: ratio(time_ns, all_ns),
            inside: None,
        })
    });
    FindingLines { main, ..found }
}

/// The innermost frame of the stacks that have more than half of the time. `None` unless it is in a
/// library, and deeper than the function that the user's line calls.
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

/// The line that asks a data loader for the batches which cause the host gaps.
pub(super) fn data_loader_caller(inputs: &Inputs) -> Option<LineShare> {
    let stacks = inputs.stack_times.of(Category::Wasted(FindingKind::HostPauses));
    let readers = stacks
        .iter()
        .filter_map(|it| Some((callers::data_loader_caller(it.0, inputs.tree)?, it.1)));
    let (line, _) = *by_line(&Vec::from_iter(readers), inputs.tree).first()?;
    Some(LineShare { line, share: 1.0, inside: None })
}

/// The line that empties a framework's memory cache. That line is the cause, although most of the
/// time is spent on other lines, which have to allocate the memory again.
pub(super) fn emptied_cache(inputs: &Inputs) -> Option<LineShare> {
    const EMPTIES: [&str; 2] = ["empty_cache", "free_all_blocks"];
    let mut stacks = inputs.stack_times.of(Category::Wasted(FindingKind::Allocations));
    let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
    stacks.retain(|(node, _)| {
        let source = inputs.tree.source(inputs.tree.line(*node));
        let mut texts = inputs.tree.frames(*node).map(|(_, frame)| &frame.function).chain(&source);
        texts.any(|text| EMPTIES.iter().any(|name| text.contains(name)))
    });
    line_shares(&stacks, all_ns, inputs).into_iter().next()
}

fn line_shares(stacks: &[(Node, i64)], all_ns: i64, inputs: &Inputs) -> Vec<LineShare> {
    let line_shares =
        by_line(stacks, inputs.tree).into_iter().take(MAX_LISTED).map(|(line, time_ns)| {
            let its_own =
                stacks.iter().copied().filter(|(node, _)| inputs.tree.line(*node) == line);
            let share = ratio(time_ns, all_ns.max(0)).min(1.0);
            LineShare { line, share, inside: mostly_inside(its_own, inputs.tree) }
        });
    line_shares.filter(|line_share| line_share.share >= MIN_LISTED_SHARE).collect()
}
