//! The statistics of many durations, in bounded memory.

use crate::units::Tally;

/// Up to this many values are kept as they are, and quantiles are exact.
const EXACT_VALUES: usize = 4096;
/// After that each power of two has 2⁷ buckets, so a bucket's middle is within 0.4% of its values.
const PRECISION_BITS: u32 = 7;

/// Durations in nanoseconds. Count, total, extremes and variance are always exact.
#[derive(Clone, Debug, Default)]
pub(crate) struct Distribution {
    count: u64,
    total: i64,
    min: i64,
    max: i64,
    /// `squares` sums the squared differences from this first value, so that a small variance is
    /// not lost to rounding.
    first: i64,
    squares: f64,
    exact: Vec<i64>,
    first_bucket: usize,
    buckets: Vec<u64>,
}

impl Distribution {
    /// Adds a value. A negative one, from clocks that disagree, counts as 0.
    #[inline]
    pub fn add(&mut self, value: i64) {
        let value = value.max(0);
        if self.count == 0 {
            (self.min, self.first) = (value, value);
        }
        self.count += 1;
        self.total.tally(value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.squares += ((value - self.first) as f64).powi(2);
        match self.buckets.get_mut(bucket_of(value).wrapping_sub(self.first_bucket)) {
            Some(count) => *count += 1,
            None if self.count <= EXACT_VALUES as u64 => self.exact.push(value),
            None => self.widen(value),
        }
    }

    /// Adds a value `times` times.
    pub fn add_many(&mut self, value: i64, times: u64) {
        let (value, mut left) = (value.max(0), times);
        while left > 0 && (left == times || self.buckets.is_empty()) {
            self.add(value);
            left -= 1;
        }
        if let Some(count) = self.buckets.get_mut(bucket_of(value).wrapping_sub(self.first_bucket))
        {
            count.tally(left);
            self.count.tally(left);
            self.total.tally(value.saturating_mul(left.try_into().unwrap_or(i64::MAX)));
            self.squares += ((value - self.first) as f64).powi(2) * left as f64;
        }
    }

    #[cold]
    fn widen(&mut self, value: i64) {
        let first = bucket_of(self.min);
        let mut buckets = vec![0; bucket_of(self.max) - first + 1];
        for (index, count) in self.buckets.iter().enumerate() {
            buckets[self.first_bucket + index - first] = *count;
        }
        for value in std::mem::take(&mut self.exact).into_iter().chain([value]) {
            buckets[bucket_of(value) - first] += 1;
        }
        (self.first_bucket, self.buckets) = (first, buckets);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn total(&self) -> i64 {
        self.total
    }

    pub fn min(&self) -> i64 {
        self.min
    }

    pub fn max(&self) -> i64 {
        self.max
    }

    pub fn mean(&self) -> f64 {
        self.total as f64 / self.count.max(1) as f64
    }

    /// The sample standard deviation.
    pub fn stddev(&self) -> f64 {
        let (count, shift) = (self.count as f64, self.mean() - self.first as f64);
        ((self.squares - count * shift * shift).max(0.0) / (count - 1.0).max(1.0)).sqrt()
    }

    /// The value below which `fraction` of the values lie, interpolated between its two neighbours.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let values = self.values();
        let at = |rank: f64| {
            let mut seen = 0;
            let found = values.iter().find(|(_, count)| {
                seen += count;
                seen > rank as u64
            });
            found.map_or(0.0, |(value, _)| *value as f64)
        };
        let rank = fraction * self.count.saturating_sub(1) as f64;
        let below = at(rank.floor());
        below + (at(rank.ceil()) - below) * rank.fract()
    }

    /// Values in rising order, each with how often it occurred.
    pub fn values(&self) -> Vec<(i64, u64)> {
        let used = self.buckets.iter().enumerate().filter(|(_, count)| **count > 0);
        let middle = |index| middle_of(self.first_bucket + index).clamp(self.min, self.max);
        let mut values: Vec<_> = used.map(|(index, count)| (middle(index), *count)).collect();
        values.extend(self.exact.iter().map(|value| (*value, 1)));
        values.sort_unstable();
        values
    }
}

#[inline]
fn bucket_of(value: i64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((shift as usize) << PRECISION_BITS) + (value >> shift) as usize
}

fn middle_of(bucket: usize) -> i64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    (((bucket - (shift << PRECISION_BITS)) as i64) << shift) + ((1 << shift) >> 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(values: impl IntoIterator<Item = i64>) -> Distribution {
        let mut distribution = Distribution::default();
        values.into_iter().for_each(|value| distribution.add(value));
        distribution
    }

    #[test]
    fn few_values_give_exact_statistics() {
        let it = of([4, 1, 3, 2].map(|value| 1_000_000_000_000 + value));
        assert_eq!(it.quantile(0.5), 1_000_000_000_002.5);
        assert!((it.stddev() - (5.0_f64 / 3.0).sqrt()).abs() < 1e-9);
        assert_eq!((of([7]).stddev(), of([7]).quantile(0.99)), (0.0, 7.0));
    }

    #[test]
    fn many_values_take_little_memory_and_lose_little() {
        let it = of((0..1_000_000).map(|index| 1 + (500_000 + index * 7919) % 1_000_000));
        assert!(it.exact.is_empty() && it.buckets.len() < 2000);
        assert_eq!((it.min(), it.max(), it.total()), (1, 1_000_000, 500_000_500_000));
        for fraction in [0.01, 0.5, 0.99] {
            assert!((it.quantile(fraction) / (fraction * 1e6) - 1.0).abs() < 0.004, "{fraction}");
        }
    }

    #[test]
    fn adding_many_at_once_is_adding_each() {
        let (mut at_once, runs) =
            (Distribution::default(), [(70, 3), (9, 5000), (4000, 0), (800, 40)]);
        runs.into_iter().for_each(|(value, times)| at_once.add_many(value, times));
        let each = of(runs.into_iter().flat_map(|(value, times)| vec![value; times as usize]));
        let figures = |it: &Distribution| (it.values(), it.total(), it.max(), it.stddev());
        assert_eq!(figures(&at_once), figures(&each));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_bucket_stays_close_to_its_values(bits in 0..=i64::MAX, shift in 0..63) {
            let value = bits >> shift;
            prop_assert!((middle_of(bucket_of(value)) - value).abs() <= value / 256);
        }
    }
}
