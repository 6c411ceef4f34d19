//! Remembers recent ranges and their ancestors. GPU work may run long after the range that launched
//! it has closed, and has to find that range then.

use std::sync::Arc;

use cupti_records::{Name, Range, RangeId, RangeKind, RangeRef};
use foldhash::HashMap;

/// A range is remembered until this many more have opened after its end. The host runs about a
/// thousand launches ahead of each GPU.
const HISTORY: usize = 1 << 16;
const SLOTS: usize = 2 * HISTORY;
/// A range that would nest deeper than this replaces its parent in the chain of ancestors.
const MAX_DEPTH: u16 = 200;

/// One range, with a value that the owner of the tree attaches to it.
#[derive(Debug)]
pub(crate) struct Node<T> {
    pub name: Name,
    pub value: T,
    parent: Option<Arc<Node<T>>>,
    depth: u16,
}

impl<T> Node<T> {
    /// This range and then its ancestors, from the innermost outwards.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    /// The names from the outermost ancestor down to this range, such as `step > forward >
    /// attention`.
    pub fn path(&self) -> Name {
        let mut names: Vec<_> = self.lineage().map(|node| node.name.as_str()).collect();
        names.reverse();
        names.join(" > ").into()
    }
}

#[derive(Debug)]
struct Entry<T> {
    id: RangeId,
    end_ns: i64,
    node: Arc<Node<T>>,
}

/// The recent ranges, in a ring of slots indexed by range id. A process numbers its ranges in
/// order, so the slots are written sequentially. That is several times faster than a hash map of
/// this size.
#[derive(Debug)]
pub(crate) struct RangeTree<T> {
    slots: Vec<Option<Entry<T>>>,
    /// The ranges whose slot was reused while they still have to be remembered.
    displaced: HashMap<RangeId, Entry<T>>,
    /// The ranges that are skipped, each with the ancestor to use instead.
    skipped: HashMap<RangeId, Option<RangeId>>,
    inserted: usize,
    /// The time at each of the last three multiples of `HISTORY / 2` insertions. A range that ended
    /// before the first of these can be forgotten.
    horizons_ns: [i64; 3],
}

impl<T> Default for RangeTree<T> {
    fn default() -> Self {
        let (slots, displaced, skipped) = Default::default();
        Self { slots, displaced, skipped, inserted: 0, horizons_ns: [0; 3] }
    }
}

impl<T> RangeTree<T> {
    /// Adds a range that ends at `end_ns`, with the value that `value` makes from its parent.
    #[inline]
    pub fn insert(
        &mut self,
        range: &Range,
        end_ns: i64,
        value: impl FnOnce(Option<&Node<T>>) -> T,
    ) {
        if range.kind == RangeKind::Mark {
            return;
        }
        if self.inserted.is_multiple_of(HISTORY / 2) {
            self.forget_old_ranges(range.span.start_ns());
        }
        self.inserted += 1;
        let mut parent = range.parent.and_then(|it| self.entry(it.id)).map(|it| &it.node);
        let value = value(parent.map(Arc::as_ref));
        if let Some(deepest) = parent.filter(|parent| parent.depth == MAX_DEPTH) {
            parent = deepest.parent.as_ref();
        }
        let depth = parent.map_or(0, |parent| parent.depth + 1);
        let node = Node { name: range.name.clone(), value, parent: parent.cloned(), depth };
        let entry = Entry { id: range.id, end_ns, node: Arc::new(node) };
        if let Some(old) = self.slots[slot_of(range.id)].replace(entry)
            && old.end_ns >= self.horizons_ns[0]
        {
            self.displaced.insert(old.id, old);
        }
    }

    /// Sets the end of a range that was added while it was open. Returns false if the range is
    /// unknown.
    pub fn close(&mut self, id: RangeId, end_ns: i64) -> bool {
        let in_slot =
            self.slots.get_mut(slot_of(id)).and_then(Option::as_mut).filter(|it| it.id == id);
        in_slot.or_else(|| self.displaced.get_mut(&id)).map(|entry| entry.end_ns = end_ns).is_some()
    }

    #[inline]
    pub fn get(&self, range: Option<RangeRef>) -> Option<&Node<T>> {
        self.entry(range?.id).map(|entry| &*entry.node)
    }

    #[inline]
    fn own_entry(&self, id: RangeId) -> Option<&Entry<T>> {
        let in_slot = self.slots.get(slot_of(id))?.as_ref().filter(|entry| entry.id == id);
        in_slot.or_else(|| self.displaced.get(&id))
    }

    /// Like [`own_entry`](Self::own_entry), but a skipped range gives the entry of its ancestor.
    #[inline]
    fn entry(&self, id: RangeId) -> Option<&Entry<T>> {
        self.own_entry(id).or_else(|| self.own_entry((*self.skipped.get(&id)?)?))
    }

    /// Skips `range`: whatever is inside it counts as directly inside its parent.
    pub fn skip(&mut self, range: &Range) {
        if self.skipped.len() < SLOTS {
            let parent = range.parent.map(|it| it.id);
            let parent = parent.and_then(|id| self.skipped.get(&id).copied().unwrap_or(Some(id)));
            self.skipped.insert(range.id, parent);
        }
    }

    pub fn is_skipped(&self, id: RangeId) -> bool {
        self.skipped.contains_key(&id)
    }

    #[cold]
    fn forget_old_ranges(&mut self, now_ns: i64) {
        self.slots.resize_with(SLOTS, || None);
        self.horizons_ns = [self.horizons_ns[1], self.horizons_ns[2], now_ns];
        self.displaced.retain(|_, entry| entry.end_ns >= self.horizons_ns[0]);
        // Ranges that are pushed and never popped never end, so bound their number. The oldest are
        // dropped first.
        if self.displaced.len() > SLOTS {
            let mut keys: Vec<_> = self.displaced.values().map(|it| (it.end_ns, it.id)).collect();
            let middle = *keys.select_nth_unstable(HISTORY).1;
            self.displaced.retain(|_, entry| (entry.end_ns, entry.id) > middle);
        }
    }
}

#[inline]
fn slot_of(id: RangeId) -> usize {
    id.0 as usize % SLOTS
}

#[cfg(test)]
mod tests {
    use cupti_records::{ProcessId, Span, ThreadId};

    use super::*;

    fn link(id: i64) -> Option<RangeRef> {
        Some(RangeRef { id: RangeId(id), inferred: false })
    }

    fn insert(tree: &mut RangeTree<()>, id: i64, parent: i64, name: &Name, end_ns: i64) {
        let span = Span::between(id, end_ns);
        let mut range = Range::new(ProcessId(1), RangeId(id), span, ThreadId(1), name);
        range.parent = link(parent);
        tree.insert(&range, end_ns, |_| ());
    }

    #[test]
    fn a_long_range_outlives_any_number_of_short_ones() {
        let (mut tree, inner, last) = (RangeTree::default(), "inner".into(), 3 * SLOTS as i64);
        insert(&mut tree, 0, -1, &"outer".into(), i64::MAX);
        (1..=last).for_each(|id| insert(&mut tree, id, 0, &inner, id));
        assert!(tree.displaced.len() == 1 && tree.get(link(1)).is_none());
        assert_eq!(tree.get(link(last)).unwrap().path(), "outer > inner");
    }

    #[test]
    fn recent_ranges_survive_though_their_ids_collide() {
        let (mut tree, name) = (RangeTree::default(), "range".into());
        let ids = (1..1000).map(|index| index * SLOTS as i64);
        ids.clone().for_each(|id| insert(&mut tree, id, -1, &name, id));
        assert!(ids.into_iter().all(|id| tree.get(link(id)).is_some()));
    }

    #[test]
    fn endless_nesting_makes_no_endless_chain() {
        let (mut tree, name) = (RangeTree::default(), "pushed".into());
        (0..50_000).for_each(|id| insert(&mut tree, id, id - 1, &name, i64::MAX));
        assert_eq!(tree.get(link(49_999)).unwrap().lineage().count(), usize::from(MAX_DEPTH) + 1);
    }
}
