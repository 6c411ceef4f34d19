//! Pools the samples of similar gaps that are too short to have enough samples each.
//!
//! With a sample every 5 ms, a gap of 3 ms has one sample or none. But a hundred such gaps between
//! the same two launches have sixty, which show what the host does there.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Basis, Blame, Weights};
use crate::call_tree::Node;
use crate::groups::MAX_GROUPS;
use crate::views::ranges::Label;

/// Gaps with equal keys share a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    pub process: usize,
    /// The stacks of the launches before and after the gap.
    pub between: (Node, Node),
    pub range: Option<Label>,
    /// The base-2 logarithm of the gap's length, so that a rare long gap is not pooled with the
    /// usual ones.
    pub size: u32,
}

#[derive(Debug)]
struct Pool {
    seen: Weights<Node>,
    /// The stack that gets the time if no sample falls in any of the pool's gaps.
    fallback: (Node, Basis),
}

#[derive(Debug, Default)]
pub(crate) struct Pools(IndexMap<PoolKey, Pool, RandomState>);

impl Pools {
    /// Adds the stacks `seen` in a gap to the gap's pool. If there is no room for a new pool, the
    /// first of those stacks is blamed, or else `fallback`.
    pub(super) fn add(
        &mut self,
        key: PoolKey,
        seen: &[(Node, i64)],
        fallback: (Node, Basis),
    ) -> Blame {
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&key) {
            return Blame::Stack(seen.first().map_or(fallback.0, |(node, _)| *node));
        }
        let entry = self.0.entry(key);
        let index = entry.index();
        let pool = entry.or_insert(Pool { seen: Weights::default(), fallback });
        seen.iter().for_each(|&(node, time_ns)| pool.seen.add(node, time_ns));
        Blame::Pool(index as u32)
    }

    /// The samples of a pool or, if it has none, those of gaps half or twice as long.
    fn seen(&self, index: u32) -> Option<&Weights<Node>> {
        let (&key, _) = self.0.get_index(index as usize)?;
        let sizes = [key.size, key.size + 1, key.size.saturating_sub(1)];
        let pools = sizes.into_iter().filter_map(|size| self.0.get(&PoolKey { size, ..key }));
        pools.map(|pool| &pool.seen).find(|seen| !seen.is_empty())
    }

    /// The evidence behind the stacks that a pool's time goes to.
    pub fn basis(&self, index: u32) -> Basis {
        self.seen(index).map_or(self.0[index as usize].fallback.1, |_| Basis::Samples)
    }

    /// Divides `amount` among the stacks of `blame`, calling `each` with every stack and its part.
    /// A pool's proportions are final only once the whole trace has been read.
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
