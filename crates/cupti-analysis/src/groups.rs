//! Totals by key in bounded memory. The traced program chooses the keys, such as kernel names, so
//! their number has no limit.

use std::hash::Hash;
use std::ops::{Index, IndexMut};

use cupti_records::Name;
use indexmap::IndexMap;

/// How many keys get a group of their own.
pub(crate) const MAX_GROUPS: usize = 100_000;

/// The name of the group that all keys share once there are [`MAX_GROUPS`] groups.
pub(crate) fn others() -> Name {
    "(all others)".into()
}

/// A map whose entries keep their index.
#[derive(Clone, Debug)]
pub(crate) struct Groups<K, V>(IndexMap<K, V, foldhash::fast::RandomState>);

impl<K, V> Default for Groups<K, V> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq + Clone, V: Default> Groups<K, V> {
    /// The index of the group of `key`. Once the map is full, a new key gets the group of the key
    /// that `overflow` returns.
    #[inline]
    pub fn index_of(&mut self, key: &K, overflow: impl FnOnce() -> K) -> usize {
        self.0.get_index_of(key).unwrap_or_else(|| {
            let entry = self.0.entry(if self.is_full() { overflow() } else { key.clone() });
            let index = entry.index();
            entry.or_default();
            index
        })
    }

    /// The group at [`index_of`](Self::index_of).
    #[inline]
    pub fn group(&mut self, key: &K, overflow: impl FnOnce() -> K) -> &mut V {
        let index = self.index_of(key, overflow);
        &mut self[index]
    }
}

impl<K, V> Groups<K, V> {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_GROUPS
    }

    pub fn key(&self, index: usize) -> &K {
        self.0.get_index(index).expect("an index comes from `index_of`").0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter()
    }
}

impl<K, V> Index<usize> for Groups<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, index: usize) -> &V {
        &self.0[index]
    }
}

impl<K, V> IndexMut<usize> for Groups<K, V> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut V {
        &mut self.0[index]
    }
}

/// A cache from the address of a name to the index of its group. Each file of a dataset has its own
/// copy of a name, and comparing the text of two copies would dominate the time of the analysis.
#[derive(Clone, Debug)]
pub(crate) struct NameIndexCache(Vec<Option<(Name, usize)>>);

impl Default for NameIndexCache {
    fn default() -> Self {
        Self(vec![None; 1 << Self::BITS])
    }
}

impl NameIndexCache {
    const BITS: u32 = 11;

    /// The cached index of `name`. On a miss it calls `find`.
    #[inline]
    pub fn index_of(&mut self, name: &Name, find: impl FnOnce() -> usize) -> usize {
        let address = name.address() as u64;
        match &mut self.0
            [(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - Self::BITS)) as usize]
        {
            Some((known, index)) if known.address() == name.address() => *index,
            slot => slot.insert((name.clone(), find())).1,
        }
    }
}

/// `rows` from the largest `weight` down. Equal rows keep their order.
pub(crate) fn ranked<R, W: Ord>(
    rows: impl IntoIterator<Item = R>,
    weight: impl Fn(&R) -> W,
) -> Vec<R> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| std::cmp::Reverse(weight(row)));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_keys_share_one_group_and_nothing_is_lost() {
        let mut groups = Groups::<usize, usize>::default();
        (0..MAX_GROUPS + 50).chain([3]).for_each(|key| *groups.group(&key, || usize::MAX) += 1);
        assert_eq!((groups[3], groups[MAX_GROUPS]), (2, 50));
        assert_eq!(groups.iter().count(), MAX_GROUPS + 1);
    }
}
