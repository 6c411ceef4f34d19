//! A small map from keys to summed amounts, for the few keys that one gap or one row has.

use std::cmp::Reverse;

use crate::units::{Tally, total};

/// Amounts by key. Equal keys are merged now and then, so that adding stays cheap.
#[derive(Clone, Debug)]
pub(crate) struct Weights<K> {
    entries: Vec<(K, i64)>,
    /// How many entries the last merge left.
    merged: usize,
}

impl<K> Default for Weights<K> {
    fn default() -> Self {
        Self { entries: Vec::new(), merged: 0 }
    }
}

impl<K: Ord + Clone> Weights<K> {
    #[inline]
    pub fn add(&mut self, key: K, amount: i64) {
        match self.entries.last_mut() {
            _ if amount == 0 => {}
            Some((last, sum)) if *last == key => sum.tally(amount),
            _ => self.entries.push((key, amount)),
        }
        if self.entries.len() > 2 * self.merged + 16 {
            self.merge();
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.merged = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn total(&self) -> i64 {
        total(self.entries.iter().map(|(_, amount)| *amount))
    }

    /// Merges equal keys, and returns the entries sorted by key.
    #[inline]
    pub fn merge(&mut self) -> &[(K, i64)] {
        if self.entries.len() > 1 {
            self.entries.sort_by(|a, b| a.0.cmp(&b.0));
            self.entries
                .dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1.tally(next.1)).is_some());
        }
        self.merged = self.entries.len();
        &self.entries
    }

    /// Merges equal keys, and returns the entries with the largest amount first.
    pub fn ranked(mut self) -> Vec<(K, i64)> {
        self.merge();
        self.entries.sort_by_key(|(_, amount)| Reverse(*amount));
        self.entries
    }

    pub fn heaviest(self) -> Option<(K, i64)> {
        self.ranked().into_iter().next()
    }

    /// Divides `amount` in proportion to the weights, so that the parts add up exactly.
    #[inline]
    pub fn divide(&self, amount: i64, mut each: impl FnMut(K, i64)) {
        if let [(key, _)] = &self.entries[..] {
            return each(key.clone(), amount);
        }
        let mut left_weight: i128 = self.entries.iter().map(|it| i128::from(it.1)).sum();
        let mut left = amount;
        for (key, weight) in &self.entries {
            let part = (i128::from(left) * i128::from(*weight) / left_weight.max(1)) as i64;
            (left, left_weight) = (left - part, left_weight - i128::from(*weight));
            if part != 0 {
                each(key.clone(), part);
            }
        }
    }
}

impl<K: Ord + Clone> FromIterator<(K, i64)> for Weights<K> {
    fn from_iter<I: IntoIterator<Item = (K, i64)>>(entries: I) -> Self {
        let mut weights = Self::default();
        entries.into_iter().for_each(|(key, amount)| weights.add(key, amount));
        weights
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn parts_add_up_to_the_whole(
            entries in prop::collection::vec((0..9_u8, 1..i64::MAX), 1..60),
            amount in 0..i64::MAX,
        ) {
            let mut sum = 0;
            Weights::from_iter(entries).divide(amount, |_, part| sum += part);
            prop_assert_eq!(sum, amount);
        }
    }
}
