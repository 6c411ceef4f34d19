//! The gaps in which a GPU runs nothing, by cause and by what the host was in the middle of.

use std::collections::BTreeMap;

use cupti_records::Name;

use crate::blame::{Blame, Part, Pools, Weights};
use crate::call_tree::{CallTree, Line, Location};
use crate::groups::{Groups, ranked};
use crate::table::row;
use crate::units::{Tally, ratio, total};
use crate::views::ranges::{Label, Ranges};

row! {
    /// The idle time of one cause, while one range was open and the host was at one line.
    pub struct IdleRow {
        /// What the GPU waited for: `host`, `other_stream`, `between_launches`, `after_launch`,
        /// `not_traced` or `unknown`.
        cause: &'static str => Text "cause",
        /// How many gaps there were. One that spans several ranges or lines counts in each.
        count: u64 => Count "gaps",
        /// Their time.
        idle_ns: i64 => Nanoseconds "idle",
        /// Its part of all idle time.
        share: f64 => Fraction "share",
        /// The mean time that each of those gaps adds to this row.
        mean_ns: f64 => Nanoseconds "mean",
        /// The full length of the longest of those gaps.
        max_ns: i64 => Nanoseconds "max",
        /// The innermost range that was open on the host or, with none, the outermost operator.
        range: Option<Name> => Text "range open",
        ..line "The file of the user's line that it belongs to."
    }
}

/// Why the work that ends a gap did not start earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cause {
    /// Its launch call had not returned when the GPU became idle.
    Host,
    /// It was queued, and the last work before it ran on another stream.
    OtherStream,
    /// It was queued behind the last work, on the same stream.
    BetweenLaunches,
    /// It was launched during the gap, and the GPU still did not start it.
    AfterLaunch,
    /// Tracing was off, so the GPU may not have been idle at all.
    NotTraced,
    /// Its launch is not in the trace.
    Unknown,
}

impl Cause {
    const ALL: [Self; 6] = [
        Self::Host,
        Self::OtherStream,
        Self::BetweenLaunches,
        Self::AfterLaunch,
        Self::NotTraced,
        Self::Unknown,
    ];

    pub const fn label(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::OtherStream => "other_stream",
            Self::BetweenLaunches => "between_launches",
            Self::AfterLaunch => "after_launch",
            Self::NotTraced => "not_traced",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    count: u64,
    idle_ns: i64,
    max_ns: i64,
}

impl Totals {
    #[inline]
    fn add(&mut self, count: u64, idle_ns: i64, max_ns: i64) {
        self.count += count;
        self.idle_ns.tally(idle_ns);
        self.max_ns = self.max_ns.max(max_ns);
    }
}

/// What idle time is attributed to: a source line, or a pool of similar gaps whose lines are known
/// only at the end of the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Target {
    Line(Line),
    Pool(u32),
}

#[derive(Debug, Default)]
pub(crate) struct Idle {
    /// Idle time without a stack, by range and cause. Index 0 is for no range, and index `n + 1`
    /// for the label `n`.
    without_stack: Vec<[Totals; Cause::ALL.len()]>,
    /// Idle time with a stack. If a gap is divided between a line and a pool, the line's key
    /// includes that pool. The gap is then counted once, even if the pool resolves to the same
    /// line.
    with_stack: Groups<(Option<Label>, Cause, Option<u32>, Target), Totals>,
    /// The parts of one gap.
    parts: Weights<(Option<Label>, Target)>,
}

impl Idle {
    /// Adds `idle_ns` without a source line, out of a gap that lasts `gap_ns`.
    #[inline]
    pub fn observe(&mut self, cause: Cause, range: Option<Label>, idle_ns: i64, gap_ns: i64) {
        let index = range.map_or(0, |label| label as usize + 1);
        if self.without_stack.len() <= index {
            self.without_stack.resize(index + 1, Default::default());
        }
        self.without_stack[index][cause as usize].add(1, idle_ns, gap_ns);
    }

    /// The total that [`observe`](Self::observe) was given, without the time in which tracing was
    /// off.
    pub fn without_stack_ns(&self) -> i64 {
        let totals = self.without_stack.iter().flat_map(|totals| totals.iter().zip(Cause::ALL));
        total(totals.filter(|(_, cause)| *cause != Cause::NotTraced).map(|(it, _)| it.idle_ns))
    }

    /// Takes the parts of a gap that lasts `gap_ns`.
    pub fn observe_parts(
        &mut self,
        cause: Cause,
        parts: &[(Part, i64)],
        gap_ns: i64,
        tree: &CallTree,
    ) {
        self.parts.clear();
        for &(Part { range, blame, .. }, idle_ns) in parts {
            let target = match blame {
                Blame::Stack(node) => Target::Line(tree.line(node)),
                Blame::Pool(index) => Target::Pool(index),
            };
            self.parts.add((range, target), idle_ns);
        }
        for parts in self.parts.merge().chunk_by(|a, b| a.0.0 == b.0.0) {
            let pool = match parts.last() {
                Some(((_, Target::Pool(index)), _)) => Some(*index),
                _ => None,
            };
            for &((range, target), idle_ns) in parts {
                let no_line = || (range, cause, None, Target::Line(Line::default()));
                self.with_stack
                    .group(&(range, cause, pool, target), no_line)
                    .add(1, idle_ns, gap_ns);
            }
        }
    }

    fn by_line(
        &self,
        tree: &CallTree,
        pools: &Pools,
    ) -> BTreeMap<(Option<Label>, Cause, Line), Totals> {
        let mut rows: BTreeMap<_, Totals> = BTreeMap::new();
        for (index, causes) in self.without_stack.iter().enumerate() {
            let range = (index as Label).checked_sub(1);
            let seen = Cause::ALL.into_iter().zip(causes).filter(|(_, totals)| totals.count > 0);
            rows.extend(seen.map(|(cause, totals)| ((range, cause, Line::default()), *totals)));
        }
        let mut same_gaps: BTreeMap<_, Totals> = BTreeMap::new();
        for (&(range, cause, pool, target), totals) in self.with_stack.iter() {
            let mut lines = Weights::default();
            match target {
                Target::Line(line) => lines.add(line, totals.idle_ns),
                Target::Pool(index) => {
                    pools.divide(Blame::Pool(index), totals.idle_ns, |node, ns| {
                        lines.add(tree.line(node), ns);
                    })
                }
            }
            // Assume that every gap of a pool is divided among the lines in the same proportions.
            for &(line, idle_ns) in lines.merge() {
                let part = same_gaps.entry(((range, cause, line), pool)).or_default();
                part.count = part.count.max(totals.count);
                part.idle_ns.tally(idle_ns);
                part.max_ns = part.max_ns.max(totals.max_ns);
            }
        }
        for ((key, _), part) in same_gaps {
            rows.entry(key).or_default().add(part.count, part.idle_ns, part.max_ns);
        }
        rows
    }

    pub fn rows(&self, ranges: &Ranges, tree: &CallTree, pools: &Pools) -> Vec<IdleRow> {
        let rows = self.by_line(tree, pools);
        let all_ns = total(rows.values().map(|totals| totals.idle_ns));
        let rows = rows.into_iter().map(|((range, cause, id), totals)| {
            let Location { file, line, function } = tree.location(id);
            IdleRow {
                cause: cause.label(),
                count: totals.count,
                idle_ns: totals.idle_ns,
                share: ratio(totals.idle_ns, all_ns),
                mean_ns: totals.idle_ns as f64 / totals.count as f64,
                max_ns: totals.max_ns,
                range: ranges.name(range),
                file,
                line,
                function,
                source: tree.source(id),
            }
        });
        ranked(rows, |row| row.idle_ns)
    }
}
