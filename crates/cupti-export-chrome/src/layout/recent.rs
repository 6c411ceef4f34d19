//! A map that forgets what has long gone unused, so that it stays small in an endless stream.

use std::hash::Hash;
use std::mem;

use foldhash::HashMap;

/// An entry lasts until at least this many others have been added since its last use.
const GENERATION: usize = 50_000;

pub(super) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: HashMap::default(), old: HashMap::default() }
    }
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    pub(super) fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= GENERATION {
            mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key, value);
    }

    pub(super) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        if !self.young.contains_key(&key) {
            let value = self.old.remove(&key)?;
            self.insert(key, value);
        }
        self.young.get_mut(&key)
    }

    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        self.young.remove(&key).or_else(|| self.old.remove(&key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_is_kept_while_unused_ones_are_dropped() {
        let mut recent = Recent::default();
        for key in 0..3 * GENERATION {
            recent.insert(key, ());
            assert!(recent.get_mut(0).is_some());
        }
        assert!(recent.get_mut(1).is_none());
    }
}
