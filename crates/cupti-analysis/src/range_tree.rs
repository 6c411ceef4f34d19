//! The recent ranges with their ancestors, so that GPU work can find them when it runs at last.

use std::sync::Arc;

use cupti_records::{Name, Range, RangeId, RangeKind, RangeRef};
use foldhash::HashMap;

/// How many ranges are remembered. The host runs about a thousand launches ahead of each GPU.
const MAX_RANGES: usize = 1 << 17;
/// A range that nests deeper takes the place of its parent.
const MAX_DEPTH: u16 = 200;

/// One range, and what its user keeps about it.
#[derive(Debug)]
pub(crate) struct Node<T> {
    pub name: Name,
    pub value: T,
    parent: Option<Arc<Node<T>>>,
    depth: u16,
}

impl<T> Node<T> {
    /// This range, then those around it.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    /// Its name after those of the ranges around it.
    pub fn path(&self) -> Name {
        let mut names: Vec<_> = self.lineage().map(|node| node.name.as_str()).collect();
        names.reverse();
        names.join(" > ").into()
    }
}

#[derive(Debug)]
pub(crate) struct RangeTree<T> {
    /// Each range's end, and the range.
    nodes: HashMap<RangeId, (i64, Arc<Node<T>>)>,
    has_forgotten: bool,
}

impl<T> Default for RangeTree<T> {
    fn default() -> Self {
        Self { nodes: HashMap::default(), has_forgotten: false }
    }
}

impl<T> RangeTree<T> {
    /// Adds a range that ends at `end_ns`, with the value that `value` makes from its parent.
    pub fn insert(
        &mut self,
        range: &Range,
        end_ns: i64,
        value: impl FnOnce(Option<&Node<T>>) -> T,
    ) {
        if range.kind == RangeKind::Mark {
            return;
        }
        if self.nodes.len() >= MAX_RANGES - MAX_RANGES / 8 {
            self.forget_older_half();
        }
        let mut parent = range.parent.and_then(|it| self.nodes.get(&it.id)).map(|it| &it.1);
        let value = value(parent.map(Arc::as_ref));
        if let Some(deepest) = parent.filter(|parent| parent.depth == MAX_DEPTH) {
            parent = deepest.parent.as_ref();
        }
        let depth = parent.map_or(0, |parent| parent.depth + 1);
        let node = Node { name: range.name.clone(), value, parent: parent.cloned(), depth };
        self.nodes.insert(range.id, (end_ns, Arc::new(node)));
    }

    #[inline]
    pub fn get(&self, range: Option<RangeRef>) -> Option<&Node<T>> {
        self.nodes.get(&range?.id).map(|(_, node)| &**node)
    }

    /// Whether a range that cannot be found may once have been here.
    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    fn forget_older_half(&mut self) {
        let mut ends: Vec<_> = self.nodes.iter().map(|(id, (end_ns, _))| (*end_ns, *id)).collect();
        let middle = ends.len() / 2;
        let middle = *ends.select_nth_unstable(middle).1;
        self.nodes.retain(|id, (end_ns, _)| (*end_ns, *id) > middle);
        self.has_forgotten = true;
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{ProcessId, Span, ThreadId};

    use super::*;

    fn link(id: i64) -> Option<RangeRef> {
        Some(RangeRef { id: RangeId(id), inferred: false })
    }

    fn insert(tree: &mut RangeTree<()>, id: i64, parent: i64, name: &Name, end_ns: i64) {
        let span = Span::between(1, end_ns);
        let mut range = Range::new(ProcessId(1), RangeId(id), span, ThreadId(1), name);
        range.parent = link(parent);
        tree.insert(&range, end_ns, |_| ());
    }

    #[test]
    fn a_long_range_outlives_any_number_of_short_ones() {
        let (mut tree, inner, last) = (RangeTree::default(), "inner".into(), 2 * MAX_RANGES as i64);
        insert(&mut tree, 0, -1, &"outer".into(), i64::MAX);
        (1..=last).for_each(|id| insert(&mut tree, id, 0, &inner, id));
        assert!(tree.nodes.len() < MAX_RANGES && tree.get(link(1)).is_none());
        assert_eq!(tree.get(link(last)).unwrap().path(), "outer > inner");
    }

    #[test]
    fn endless_nesting_makes_no_endless_chain() {
        let (mut tree, name) = (RangeTree::default(), "pushed".into());
        (0..50_000).for_each(|id| insert(&mut tree, id, id - 1, &name, i64::MAX));
        assert_eq!(tree.get(link(49_999)).unwrap().lineage().count(), usize::from(MAX_DEPTH) + 1);
    }
}
