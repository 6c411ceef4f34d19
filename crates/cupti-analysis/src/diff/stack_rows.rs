//! The change in the GPU time of each call stack, as a tree.
//!
//! A frame of the user's code is the same in both runs if its lines were
//! [matched](super::matching). All unmatched lines of one function become one frame, so that their
//! callees can still be compared.

use std::collections::BTreeSet;

use cupti_records::{Frame, Name, Owner};
use foldhash::HashMap;
use indexmap::IndexMap;

use super::comparison::Comparison;
use super::matching::Matching;
use super::series::{Communication, Item, Measure};
use super::{ChangeRow, Subject};
use crate::KernelClass;
use crate::call_tree::Location;
use crate::detail::SourceLine;

/// A stack with less than this part of both runs' GPU time is left out.
const MIN_SHARE: f64 = 1e-4;

/// One frame of a differential flame graph, with all the work that is launched beneath it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StackChange {
    /// The index of its caller, which comes earlier in the list. The first entry is the root: it
    /// has no caller, and holds all GPU time.
    pub parent: Option<usize>,
    /// Its GPU time in both runs. The name is that of a function or, if the subject is a kernel or
    /// a transfer, that of the GPU work. Work without a stack is placed under the name of its
    /// class.
    pub change: ChangeRow,
    /// The user's lines that it stands for, in the base run and in the new one.
    pub lines: [Vec<SourceLine>; 2],
    /// Whether `lines` is one line that both runs have. If not, it holds a function's unmatched
    /// lines.
    pub is_matched: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Matched(usize),
    /// A function, and the last part of its file's path.
    Function(Name, Option<String>),
    Work(Subject, Name),
}

#[derive(Default)]
struct Branch {
    name: Name,
    is_matched: bool,
    items: [Vec<Item>; 2],
    lines: [BTreeSet<SourceLine>; 2],
    children: IndexMap<Key, usize>,
}

pub(super) fn rows(comparison: &Comparison) -> Vec<StackChange> {
    let Some(branches) = branches(comparison) else { return Vec::new() };
    let change = |subject, it: &Branch| {
        let mut row = comparison.items(subject, &it.name, [&it.items[0], &it.items[1]]);
        if comparison.gpu_measure == Measure::GpuTime(Communication::Everything) {
            row.verdict = row.verdict.for_communication();
        }
        row
    };
    let root = change(Subject::Total, &branches[0]);
    let least_ns = (root.base_ns + root.new_ns) * MIN_SHARE;
    let mut rows = Vec::<StackChange>::new();
    let mut waiting = vec![(None, &branches[0], root)];
    while let Some((parent, branch, row)) = waiting.pop() {
        for (key, child) in branch.children.iter().rev().map(|(key, at)| (key, &branches[*at])) {
            let subject = if let Key::Work(subject, _) = key { *subject } else { Subject::Line };
            let own = match child.items == branch.items {
                true => ChangeRow { subject, name: child.name.clone(), ..row.clone() },
                false => change(subject, child),
            };
            // What runs only outside the steps has no time per step.
            if own.per_step == row.per_step && own.base_ns + own.new_ns > least_ns {
                waiting.push((Some(rows.len()), child, own));
            }
        }
        let lines = branch.lines.clone().map(Vec::from_iter);
        rows.push(StackChange { parent, change: row, lines, is_matched: branch.is_matched });
    }
    rows
}

/// The stacks of both runs as one tree, if both were read with them.
fn branches(comparison: &Comparison) -> Option<Vec<Branch>> {
    let runs = comparison.runs;
    let sides = [runs[0].leaves.as_ref()?, runs[1].leaves.as_ref()?];
    // With stacks in one run only, all work would seem to have moved.
    let lines = runs[0].lines.as_ref().zip(runs[1].lines.as_ref());
    let mut partners = [HashMap::default(), HashMap::default()];
    let pairs = lines.map(|(base, new)| Matching::new([&base.lines, &new.lines]).into_pairs());
    for (indices, _) in pairs.into_iter().flatten() {
        if let [Some(base), Some(new)] = indices {
            partners[0].insert(base, new);
            partners[1].insert(new, new);
        }
    }
    let respelled = comparison.respelled();
    let counts_communication = comparison.gpu_measure != Measure::GpuTime(Communication::Nothing);

    let mut branches = vec![Branch { name: "GPU time".into(), ..Branch::default() }];
    for (side, run) in runs.iter().enumerate() {
        let step_of = |frame: &Frame| {
            let is_users = frame.owner == Owner::User;
            let index = run.lines.as_ref().and_then(|it| it.index(frame)).filter(|_| is_users);
            let key = index.and_then(|it| partners[side].get(&it)).map_or_else(
                || {
                    let path = frame.file.as_ref().or(frame.binary.as_ref());
                    let file = path.and_then(|it| it.rsplit('/').next()).map(String::from);
                    Key::Function(frame.function.clone(), file)
                },
                |partner| Key::Matched(*partner),
            );
            let Location { file, line, function } = Location::of(frame);
            let line = SourceLine { file, line, function, source: frame.source.clone() };
            (key, frame.function.clone(), is_users.then_some(line))
        };
        for (leaf, &(node, name)) in sides[side].leaves.iter().enumerate() {
            let (key, communicates) = &run.names[name];
            if *communicates && !counts_communication {
                continue;
            }
            let (subject, name) = respelled.get(key).copied().unwrap_or(key).clone();
            let frames = lines.map(|_| sides[side].tree.frames_from_outermost(node));
            let mut path = Vec::from_iter(frames.into_iter().flatten().map(step_of));
            if path.is_empty() {
                let is_kernel = subject == Subject::Kernel;
                let class = if is_kernel { KernelClass::of(&name) } else { KernelClass::Copy };
                path.push((Key::Function(class.label().into(), None), class.label().into(), None));
            }
            path.push((Key::Work(subject, name.clone()), name, None));
            let mut at = 0;
            branches[at].items[side].push(Item::Leaf(leaf));
            for (key, name, line) in path {
                let (next, is_matched) = (branches.len(), matches!(key, Key::Matched(_)));
                at = *branches[at].children.entry(key).or_insert(next);
                branches.resize_with(next.max(at + 1), Branch::default);
                (branches[at].name, branches[at].is_matched) = (name, is_matched);
                branches[at].items[side].push(Item::Leaf(leaf));
                branches[at].lines[side].extend(line);
            }
        }
    }
    Some(branches)
}
