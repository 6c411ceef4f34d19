//! Gaps too short to have samples of their own, pooled with others like them.
//!
//! With a sample every 5 ms, a gap of 3 ms has one or none. But a hundred such gaps between the same
//! two launches have sixty, and those say what the host does there.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Basis, Blame, Weights};
use crate::call_tree::Node;
use crate::groups::MAX_GROUPS;
use crate::views::ranges::Label;

/// What makes gaps alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Likeness {
    pub process: usize,
    /// The launches before and after.
    pub between: (Node, Node),
    pub range: Option<Label>,
    /// The logarithm of the length, so that a rare long gap is not mixed with the usual ones.
    pub size: u32,
}

#[derive(Debug)]
struct Pool {
    seen: Weights<Node>,
    /// Who gets the time if no sample falls in any of the gaps.
    fallback: (Node, Basis),
}

#[derive(Debug, Default)]
pub(crate) struct Pools(IndexMap<Likeness, Pool, RandomState>);

impl Pools {
    /// Adds what was seen in a gap to its pool. With no room for a new pool, `fallback` is blamed.
    pub(super) fn add(
        &mut self,
        likeness: Likeness,
        seen: &[(Node, i64)],
        fallback: (Node, Basis),
    ) -> Blame {
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&likeness) {
            return Blame::Stack(seen.first().map_or(fallback.0, |(node, _)| *node));
        }
        let entry = self.0.entry(likeness);
        let index = entry.index();
        let pool = entry.or_insert(Pool { seen: Weights::default(), fallback });
        seen.iter().for_each(|&(node, time_ns)| pool.seen.add(node, time_ns));
        Blame::Pool(index as u32)
    }

    /// The samples of a pool or, if it has none, those of gaps half or twice as long.
    fn seen(&self, index: u32) -> Option<&Weights<Node>> {
        let (&likeness, _) = self.0.get_index(index as usize)?;
        let sizes = [likeness.size, likeness.size + 1, likeness.size.saturating_sub(1)];
        let pools = sizes.into_iter().filter_map(|size| self.0.get(&Likeness { size, ..likeness }));
        pools.map(|pool| &pool.seen).find(|seen| !seen.is_empty())
    }

    /// Why a pool's time goes where it does.
    pub fn basis(&self, index: u32) -> Basis {
        self.seen(index).map_or(self.0[index as usize].fallback.1, |_| Basis::Samples)
    }

    /// Tells `each` which stacks get how much of `amount`. It is exact once the trace has been read.
    pub fn divide(&self, blame: Blame, amount: i64, mut each: impl FnMut(Node, i64)) {
        match blame {
            Blame::Stack(node) => each(node, amount),
            Blame::Pool(index) => match self.seen(index) {
                Some(seen) => seen.divide(amount, each),
                None => each(self.0[index as usize].fallback.0, amount),
            },
        }
    }
}
