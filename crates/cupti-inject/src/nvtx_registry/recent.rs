//! A map from numbers to names that forgets the least recently used names.

use std::collections::HashMap;
use std::mem;

use cupti_records::Name;

/// An estimate of the memory that an entry takes besides its text.
const BYTES_PER_NAME: usize = 96;

/// Keeps at least the most recently used `BYTES` of names, and at most twice that. When `newer` is
/// full it replaces `older`. A name that is found in `older` moves back to `newer`.
#[derive(Debug, Default)]
pub(super) struct RecentNames<const BYTES: usize> {
    newer: HashMap<u64, Name>,
    older: HashMap<u64, Name>,
    newer_bytes: usize,
}

impl<const BYTES: usize> RecentNames<BYTES> {
    pub fn insert(&mut self, number: u64, name: Name) {
        if self.newer_bytes > BYTES {
            self.older = mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
        self.newer_bytes += bytes_of(&name);
        self.newer_bytes -= self.newer.insert(number, name).as_ref().map_or(0, bytes_of);
    }

    pub fn get(&mut self, number: u64) -> Option<Name> {
        if let Some(name) = self.newer.get(&number) {
            return Some(name.clone());
        }
        let name = self.older.remove(&number)?;
        self.insert(number, name.clone());
        Some(name)
    }
}

pub(super) fn bytes_of(name: &Name) -> usize {
    name.len() + BYTES_PER_NAME
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_use_outlasts_any_number_of_others() {
        let mut names = RecentNames::<10_000>::default();
        names.insert(0, "in use".into());
        for number in 1..10_000 {
            names.insert(number, "once".into());
            assert_eq!(names.get(0).unwrap(), "in use");
            assert!(names.newer.len() + names.older.len() <= 202);
        }
        assert_eq!((names.get(1), names.get(9_950)), (None, Some("once".into())));
    }
}
