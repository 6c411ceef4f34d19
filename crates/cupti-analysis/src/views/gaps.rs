//! The longest idle gaps one by one, each with the line that holds most of it.

use std::cmp::Reverse;

use cupti_records::{Name, Span};
use foldhash::HashMap;

use crate::blame::{Basis, Blame, Divider, Pools, Weights};
use crate::call_tree::{CallTree, Line, Location, Node};
use crate::table::row;
use crate::views::idle::Cause;
use crate::views::kernels::Kernels;
use crate::views::utilization::Gpus;
use crate::work_name::WorkName;

row! {
    /// One stretch in which a GPU ran nothing.
    pub struct GapRow {
        /// The rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// The device's ordinal.
        device: u32 => Id "device",
        /// When it begins, since the trace's first event.
        offset_ns: i64 => Offset "at",
        /// How long it lasts.
        duration_ns: i64 => Nanoseconds "duration",
        /// What the GPU waited for, as in the `idle` view.
        cause: &'static str => Text "cause",
        /// The file of the user's line that holds most of it.
        file: Option<Name> => Path "line",
        /// That line's number.
        line: Option<u32> => Id,
        /// The function that it is in.
        function: Option<Name> => Detail "function",
        /// The library function that ran beneath it.
        inside: Option<Name> => Detail "inside",
        /// Its text.
        source: Option<Name> => Source "source",
        /// How the line is known: from the gap's `samples`, from those of `similar_gaps`, as that of
        /// a blocking `call`, or as that of the `launch` that ends the gap.
        basis: Option<&'static str> => Detail "basis",
        /// The work that ran before it.
        before: Name => Symbol,
        /// The work that ends it.
        after: Name => Symbol,
    }
}

impl GapRow {
    /// How many gaps a report lists at most: the longest.
    pub const MOST: usize = MAX_GAPS;
}

pub(crate) const MAX_GAPS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gap {
    pub gpu: usize,
    pub span: Span,
    pub cause: Cause,
    pub between: (WorkName, WorkName),
}

/// The stack or the pool that most of a gap is attributed to.
#[derive(Clone, Copy, Debug)]
struct MainBlame {
    blame: Blame,
    basis: Basis,
    /// The stack that was sampled during this gap itself, if any.
    seen: Option<Node>,
}

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    longest: Vec<(Gap, Option<MainBlame>)>,
    /// A gap up to this long has no chance of being listed.
    too_short_ns: i64,
    /// How many gaps there were.
    pub count: u64,
}

impl Gaps {
    /// Adds a gap. If the trace has stacks, `divider` holds the parts into which it has just
    /// divided the gap.
    #[inline(never)]
    pub fn observe(&mut self, gap: Gap, divider: Option<&mut Divider>, tree: &CallTree) {
        self.count += 1;
        if gap.span.duration_ns() > self.too_short_ns {
            self.longest.push((gap, divider.and_then(|divider| MainBlame::of(divider, tree))));
            if self.longest.len() == 2 * MAX_GAPS {
                self.keep_longest();
            }
        }
    }

    fn keep_longest(&mut self) {
        self.longest.sort_by_key(|(gap, _)| Reverse(gap.span.duration_ns()));
        self.longest.truncate(MAX_GAPS);
        self.too_short_ns = self.longest.last().map_or(0, |(gap, _)| gap.span.duration_ns());
    }

    pub fn rows(
        &mut self,
        origin_ns: i64,
        (gpus, kernels): (&Gpus, &Kernels),
        (tree, pools): (&CallTree, &Pools),
    ) -> Vec<GapRow> {
        self.keep_longest();
        let mut resolved = HashMap::default();
        let rows = self.longest.iter().map(|(gap, main_blame)| {
            let (node, basis) = main_blame.map_or_else(Default::default, |it| {
                let key = (it.blame, it.basis, it.seen);
                *resolved.entry(key).or_insert_with(|| it.resolve(tree, pools))
            });
            let (gpu, id) = (gpus.get(gap.gpu), tree.line(node));
            let Location { file, line, function } = tree.location(id);
            GapRow {
                rank: gpu.rank,
                device: gpu.ordinal,
                offset_ns: gap.span.start_ns() - origin_ns,
                duration_ns: gap.span.duration_ns(),
                cause: gap.cause.label(),
                file,
                line,
                function,
                inside: tree.inside(node),
                source: tree.source(id),
                basis: Some(basis).filter(|_| id != Line::default()),
                before: gap.between.0.text(kernels),
                after: gap.between.1.text(kernels),
            }
        });
        rows.collect()
    }
}

/// Finds the line with the most time, and returns the entry of that line with the most time.
fn heaviest<K: Ord + Copy, L: Ord + Clone>(
    entries: &[(K, i64)],
    line_of: impl Fn(K) -> L,
) -> Option<K> {
    if let [(only, _)] = entries {
        return Some(*only);
    }
    let lines = Weights::from_iter(entries.iter().map(|&(key, time_ns)| (line_of(key), time_ns)));
    let (line, _) = lines.heaviest()?;
    let its_own = entries.iter().copied().filter(|(key, _)| line_of(*key) == line);
    Some(Weights::from_iter(its_own).heaviest()?.0)
}

impl MainBlame {
    fn of(divider: &mut Divider, tree: &CallTree) -> Option<Self> {
        let part = heaviest(divider.parts.merge(), |part| match part.blame {
            Blame::Stack(node) => Ok(tree.line(node)),
            Blame::Pool(index) => Err(index),
        })?;
        let seen = heaviest(divider.seen.merge(), |node| tree.line(node));
        Some(Self { blame: part.blame, basis: part.basis, seen })
    }

    fn resolve(self, tree: &CallTree, pools: &Pools) -> (Node, &'static str) {
        const WHOLE: i64 = 1 << 40;
        let mut nodes = Vec::new();
        pools.divide(self.blame, WHOLE, |node, part| nodes.push((node, part)));
        let usual = heaviest(&nodes, |node| tree.line(node)).unwrap_or_default();
        // A single sample may have caught a brief moment of the gap. Use it only if its line also
        // has over a third of the pool's time.
        let is_common = |seen: &Node| {
            let same = nodes.iter().filter(|(node, _)| tree.line(*node) == tree.line(*seen));
            same.map(|(_, part)| part).sum::<i64>() > WHOLE / 3
        };
        let (basis, is_pooled) = match self.blame {
            Blame::Pool(index) => (pools.basis(index), true),
            Blame::Stack(_) => (self.basis, false),
        };
        match basis {
            Basis::Samples if is_pooled => {
                self.seen.filter(is_common).map_or((usual, "similar_gaps"), |it| (it, "samples"))
            }
            Basis::Samples => (usual, "samples"),
            Basis::Call => (usual, "call"),
            Basis::Launch => (usual, "launch"),
        }
    }
}
