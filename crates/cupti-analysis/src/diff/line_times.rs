//! Finds the line of the user's code that GPU time and idle time belong to.

use std::collections::BTreeSet;

use cupti_records::{CallStacks, Frame, FrameId, Name, Owner, Record, StackId};
use foldhash::HashMap;

use super::matching::Line;
use super::series::{ByItem, HOST_SPREAD, Item, Series, Sum, Variances};
use crate::blame::{Basis, Blame, Pools};
use crate::call_tree::{CallTree, Location};
use crate::groups::{Groups, MAX_GROUPS};
use crate::pass::IdlePart;

/// How many kernel names, and how many callee names, are kept to recognize a line in the other run.
const MAX_NAMES: usize = 64;
/// The usual time between two host samples, which is what one of them stands for.
const SAMPLE_PERIOD_NS: f64 = 5e6;

/// Every line of the user's code that occurs in a run's stacks.
#[derive(Debug, Default)]
pub(super) struct Lines {
    pub lines: Vec<Line>,
    indices: HashMap<Location, usize>,
}

impl Lines {
    pub fn index(&self, frame: &Frame) -> Option<usize> {
        self.indices.get(&Location::of(frame)).copied()
    }

    /// The index of a frame's line, unless there are too many.
    fn index_of(&mut self, frame: &Frame) -> Option<usize> {
        let location = Location::of(frame);
        if !self.indices.contains_key(&location) && self.lines.len() < MAX_GROUPS {
            self.indices.insert(location.clone(), self.lines.len());
            self.lines.push(Line::of(frame));
        }
        let index = *self.indices.get(&location)?;
        let line = &mut self.lines[index];
        line.source = line.source.take().or_else(|| frame.source.clone());
        Some(index)
    }
}

/// The sampling variance of a line's `share` of a pool of gaps.
///
/// A pool is divided once for all steps, so the spread between steps does not show this error. One
/// extra sample is assumed for the line and one against it, so that a few samples which all agree
/// do not look certain.
fn variance_of_share(share: f64, pool_ns: f64) -> f64 {
    let samples = pool_ns / SAMPLE_PERIOD_NS;
    let share = (share * samples + 1.0) / (samples + 2.0);
    share * (1.0 - share) / (samples + 2.0)
}

/// Gathers [`Lines`] from records.
#[derive(Debug, Default)]
pub(super) struct LineReader {
    stacks: CallStacks,
    /// A cache of the line of each frame that recently launched work.
    launchers: HashMap<FrameId, Option<usize>>,
    found: Lines,
    blamed: Groups<Blame, ()>,
    variances: Variances,
}

impl LineReader {
    /// Takes a frame, a stack or the end of a process.
    pub fn observe(&mut self, record: &Record) {
        self.stacks.observe(record);
        match record {
            // A line that launches nothing still shows how far its neighbours have moved.
            Record::Frame(frame) if frame.owner == Owner::User => _ = self.found.index_of(frame),
            Record::Stack(stack) => {
                let caller = stack.parent.and_then(|parent| self.stacks.frames(parent).next());
                let caller = caller.filter(|frame| frame.owner == Owner::User);
                if let Some(index) = caller.and_then(|frame| self.found.index_of(frame))
                    && let Some(callee) = self.stacks.frame(stack.frame)
                {
                    remember(&mut self.found.lines[index].callees, &callee.function);
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn line_of_work(&mut self, stack: Option<StackId>, name: &Name) -> Option<usize> {
        if self.launchers.len() >= MAX_GROUPS {
            self.launchers.clear();
        }
        let index = stack.and_then(|id| self.stacks.user_frame(id)).and_then(|frame| {
            *self.launchers.entry(frame.id).or_insert_with(|| self.found.index_of(frame))
        });
        index.into_iter().for_each(|index| remember(&mut self.found.lines[index].kernels, name));
        index
    }

    pub fn idle_time(&mut self, part: &IdlePart) -> (Item, Sum) {
        let index = self.blamed.index_of(&part.blame, || Blame::Stack(Default::default()));
        let ns = part.idle_ns as f64;
        let mut variance = self.variances.next((part.process, index, 0), ns, HOST_SPREAD);
        if part.basis == Basis::Samples && matches!(part.blame, Blame::Stack(_)) {
            // Where several stacks share a gap, each may have one sample more or less by chance.
            let rest_ns = part.gap.duration_ns() as f64 - ns;
            variance += ns.min(rest_ns).min(SAMPLE_PERIOD_NS).powi(2);
        }
        (Item::Blame(index), Sum::one(ns, variance))
    }

    /// Divides the idle time among lines in the same way as the `lines` view, both for the `whole`
    /// run and for each of the `kinds` of step.
    pub fn finish<'a>(
        self,
        (tree, pools): (&CallTree, &Pools),
        whole: &mut ByItem<Sum>,
        kinds: impl Iterator<Item = &'a mut ByItem<Series>>,
    ) -> Lines {
        let shares = self.blamed.iter().enumerate().map(|(index, (&blame, ()))| {
            let all_ns = whole.get(&Item::Blame(index)).map_or(0.0, |sum| sum.ns);
            let mut shares = Groups::<Option<usize>, f64>::default();
            pools.divide(blame, all_ns as i64, |node, ns| {
                let line = self.found.indices.get(&tree.location(tree.line(node))).copied();
                *shares.group(&line, || None) += ns as f64 / all_ns.max(1.0);
            });
            let variance = |share| match blame {
                Blame::Stack(_) => 0.0,
                Blame::Pool(_) => variance_of_share(share, all_ns),
            };
            Vec::from_iter(shares.iter().map(|(&line, &share)| (line, share, variance(share))))
        });
        let shares = Vec::from_iter(shares);
        let divide = |items: &mut ByItem<Series>| {
            for (item, series) in std::mem::take(items) {
                let Item::Blame(index) = item else {
                    items.insert(item, series);
                    continue;
                };
                for &(line, share, variance) in &shares[index] {
                    items.entry(Item::Idle(line)).or_default().add_share(&series, share, variance);
                }
            }
        };
        kinds.for_each(divide);
        let series = whole.drain(..).map(|(item, sum)| (item, Series { sum, blocks: Vec::new() }));
        let mut items = series.collect();
        divide(&mut items);
        whole.extend(items.into_iter().map(|(item, series)| (item, series.sum)));
        self.found
    }
}

/// Keeps the names that sort first, so that two runs keep the same ones in whatever order they see
/// them.
fn remember(names: &mut BTreeSet<Name>, name: &Name) {
    if !names.contains(name) {
        names.insert(name.clone());
        if names.len() > MAX_NAMES {
            names.pop_last();
        }
    }
}
