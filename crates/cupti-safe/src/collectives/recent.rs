//! A map that keeps only the entries that were used last.

use std::hash::Hash;
use std::mem;

use foldhash::HashMap;

/// Keeps at least the `CAPACITY` entries that were last stored or asked for, and at most twice as many.
#[derive(Debug)]
pub(super) struct Recent<K, V, const CAPACITY: usize> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V, const CAPACITY: usize> Default for Recent<K, V, CAPACITY> {
    fn default() -> Self {
        Self { newer: HashMap::default(), older: HashMap::default() }
    }
}

impl<K: Eq + Hash + Copy, V, const CAPACITY: usize> Recent<K, V, CAPACITY> {
    pub fn insert(&mut self, key: K, value: V) {
        self.older.remove(&key);
        if self.newer.len() >= CAPACITY {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    pub fn get(&mut self, key: K) -> Option<&mut V> {
        if let Some(value) = self.older.remove(&key) {
            self.insert(key, value);
        }
        self.newer.get_mut(&key)
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.newer.remove(&key).or_else(|| self.older.remove(&key))
    }

    pub fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_outlasts_any_number_of_others() {
        let mut map = Recent::<u32, u32, 10>::default();
        map.insert(0, 7);
        for key in 1..1000 {
            map.insert(key, key);
            assert_eq!(map.get(0), Some(&mut 7));
            assert!(map.newer.len() + map.older.len() <= 20);
        }
        assert_eq!((map.remove(1), map.remove(999)), (None, Some(999)));
    }
}
