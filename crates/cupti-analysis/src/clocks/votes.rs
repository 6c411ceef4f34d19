//! Finds the difference of two clocks that most of their collectives agree on.

use cupti_records::Span;

/// Two differences agree if they are within `SPREAD_NS` of each other, or within 1/`SPREAD_PARTS`
/// of the collectives' duration.
const SPREAD_NS: i64 = 60_000;
const SPREAD_PARTS: i64 = 20;
/// A smaller difference between two machines may just be network latency.
const NOISE_NS: i64 = 20_000;
/// If too few collectives agree, their median is accepted only if it is this many times their
/// scatter.
const ROUGH_FACTOR: i64 = 10;
const MIN_VOTES: usize = 3;
/// How many collectives one rank's trace may begin after another's.
const MAX_SHIFT: usize = 32;

/// How much later a collective ends on the second clock than on the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Difference {
    later_ns: i64,
    /// Its duration on the rank that waited less.
    duration_ns: i64,
}

impl Difference {
    pub fn of(first: Span, second: Span) -> Self {
        let duration_ns = first.duration_ns().min(second.duration_ns());
        Self { later_ns: second.end_ns() - first.end_ns(), duration_ns }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Estimate {
    ahead_ns: i64,
    spread_ns: i64,
    pub votes: usize,
}

impl Estimate {
    /// Estimates the offset from collectives that are matched between the two clocks.
    pub fn of_pairs(differences: &mut [Difference]) -> Option<Self> {
        let needed = MIN_VOTES.max(differences.len() / 3);
        Self::likeliest(differences)
            .filter(|it| it.votes >= needed)
            .or_else(|| Self::rough(differences))
    }

    /// The median of sorted differences that do not agree, if it is far larger than their scatter.
    fn rough(differences: &[Difference]) -> Option<Self> {
        let [low, middle, high] =
            [1, 2, 3].map(|quarter| differences.get(differences.len() * quarter / 4));
        let spread_ns =
            (high?.later_ns.saturating_sub(low?.later_ns)).max(middle?.duration_ns).max(SPREAD_NS);
        let ahead_ns = middle?.later_ns;
        (ahead_ns.abs() / ROUGH_FACTOR > spread_ns).then_some(Self {
            ahead_ns,
            spread_ns,
            votes: 1,
        })
    }

    /// Estimates the offset from each clock's collectives of one kind, which are not matched with
    /// each other.
    ///
    /// Each collective is compared with every candidate within [`MAX_SHIFT`] places. The true pairs
    /// agree on one difference, and the wrong pairs scatter, because steps vary in length. If all
    /// steps are equally long, several offsets fit, and an offset of 0 is preferred if it is among
    /// them.
    pub fn of_unpaired(first: &[Span], second: &[Span]) -> Option<Self> {
        let mut differences = Vec::new();
        for (index, &own) in first.iter().enumerate() {
            let near =
                second.iter().take(index + MAX_SHIFT + 1).skip(index.saturating_sub(MAX_SHIFT));
            differences.extend(near.map(|other| Difference::of(own, *other)));
        }
        let best = Self::likeliest(&mut differences)?;
        let votes = differences.iter().filter(|it| it.later_ns.abs() <= best.spread_ns).count();
        let needed = MIN_VOTES.max(first.len().min(second.len()) / 2);
        let is_clearly_best = best.votes > 2 * votes || best.ahead_ns.abs() <= best.spread_ns;
        let estimate = if is_clearly_best { best } else { Self { ahead_ns: 0, votes, ..best } };
        (best.votes >= needed).then_some(estimate)
    }

    /// The median of the largest set of differences that agree. Among sets of equal size, the one
    /// nearest to 0.
    fn likeliest(differences: &mut [Difference]) -> Option<Self> {
        let middle = differences.len().checked_sub(1)? / 2;
        let usual_ns =
            differences.select_nth_unstable_by_key(middle, |it| it.duration_ns).1.duration_ns;
        let spread_ns = SPREAD_NS.max(usual_ns / SPREAD_PARTS);
        differences.sort_unstable();
        let estimates = (0..differences.len()).map(|index| {
            let (rest, low_ns) = (&differences[index..], differences[index].later_ns);
            let votes = rest.partition_point(|it| it.later_ns.saturating_sub(low_ns) <= spread_ns);
            Self { ahead_ns: rest[votes / 2].later_ns, spread_ns, votes }
        });
        estimates.max_by_key(|it| (it.votes, -it.ahead_ns.abs()))
    }

    /// The offset, or 0 if it is within the noise. Two processes that may be on one machine need a
    /// larger offset than two known machines.
    pub fn beyond_noise_ns(&self, are_hosts: bool) -> i64 {
        let noise_ns = if are_hosts { NOISE_NS } else { self.spread_ns };
        if self.ahead_ns.abs() > noise_ns { self.ahead_ns } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Collectives `numbers` of a job whose steps take 2 ms and up to `jitter_ns` more.
    fn spans(numbers: std::ops::Range<i64>, jitter_ns: i64, ahead_ns: i64) -> Vec<Span> {
        let end_ns =
            |n: i64| 1_000_000_000 + n * 2_000_000 + n * n * 7919 % 1000 * jitter_ns / 1000;
        numbers
            .map(|n| Span::between(end_ns(n) + ahead_ns - 300_000, end_ns(n) + ahead_ns))
            .collect()
    }

    fn ahead_ns(first: &[Span], second: &[Span]) -> Option<i64> {
        Estimate::of_unpaired(first, second).map(|it| it.beyond_noise_ns(true))
    }

    #[test]
    fn an_offset_of_several_steps_is_found_in_traces_that_begin_apart() {
        let (first, second) = (spans(0..40, 900_000, 0), spans(5..45, 900_000, 7_300_000));
        assert_eq!(ahead_ns(&first, &second), Some(7_300_000));
    }

    #[test]
    fn a_trace_that_begins_a_step_later_is_no_offset_even_if_all_steps_are_alike() {
        assert_eq!(ahead_ns(&spans(0..10, 0, 0), &spans(1..11, 0, 0)), Some(0));
        assert_eq!(ahead_ns(&spans(0..10, 0, 0), &spans(0..10, 0, 3_000_000)), Some(3_000_000));
    }

    #[test]
    fn pairs_that_scatter_show_only_a_far_larger_offset() {
        let estimate = |ahead_ns| {
            let pairs = spans(0..20, 0, 0).into_iter().zip(spans(0..20, 1_900_000, ahead_ns));
            let mut differences = Vec::from_iter(pairs.map(|(a, b)| Difference::of(a, b)));
            Estimate::of_pairs(&mut differences).map(|it| it.ahead_ns / 10_000_000)
        };
        assert_eq!([0, 5_000_000_000].map(estimate), [None, Some(500)]);
    }

    #[test]
    fn collectives_that_have_nothing_to_do_with_each_other_give_nothing() {
        let unrelated = Vec::from_iter(spans(0..120, 1_900_000, 0).into_iter().step_by(3));
        assert_eq!(ahead_ns(&spans(0..40, 1_700_000, 0), &unrelated), None);
    }
}
