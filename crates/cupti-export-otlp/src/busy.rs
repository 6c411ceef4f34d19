//! Measures how long a GPU was busy: the union of the spans of its work, which arrive in no
//! particular order.

use std::collections::VecDeque;

use cupti_records::Span;

/// How many busy intervals are remembered. Work that lies before all of them is not counted.
const REMEMBERED: usize = 1 << 15;

#[derive(Default)]
pub struct Busy {
    /// The starts and ends of the latest busy intervals, disjoint and in order.
    intervals: VecDeque<(i64, i64)>,
    forgotten_until_ns: i64,
    pub total_ns: i64,
}

impl Busy {
    pub fn add(&mut self, span: Span) {
        let (mut start, mut end) = (span.start_ns().max(self.forgotten_until_ns), span.end_ns());
        if start >= end {
            return;
        }
        let first = match self.intervals.back() {
            Some(last) if last.1 >= start => self.intervals.partition_point(|it| it.1 < start),
            _ => self.intervals.len(),
        };
        let touched = self.intervals.range(first..).take_while(|it| it.0 <= end).count();
        for (from, to) in self.intervals.drain(first..first + touched) {
            self.total_ns -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.total_ns += end - start;
        self.intervals.insert(first, (start, end));
        if self.intervals.len() >= REMEMBERED
            && let Some((_, end)) = self.intervals.pop_front()
        {
            self.forgotten_until_ns = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn busy_time_is_the_union_of_the_spans_in_any_order(work in proptest::collection::vec((1..300i64, 0..40i64), 0..30)) {
            let mut busy = Busy::default();
            work.iter().for_each(|&(at, length)| busy.add(Span::between(at, at + length)));
            let is_busy = |now: &i64| work.iter().any(|&(at, length)| (at..at + length).contains(now));
            assert_eq!(busy.total_ns, (0..340).filter(is_busy).count() as i64);
        }
    }
}
