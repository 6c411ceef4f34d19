//! The time in which a GPU did anything, from work that arrives in no particular order.

use std::collections::VecDeque;

use cupti_records::Span;

/// Work that arrives later than this many newer stretches is no longer counted.
const REMEMBERED: usize = 1 << 15;

#[derive(Default)]
pub struct Busy {
    /// Starts and ends of the latest busy stretches, disjoint and in order.
    stretches: VecDeque<(i64, i64)>,
    forgotten_until_ns: i64,
    pub total_ns: i64,
}

impl Busy {
    pub fn add(&mut self, span: Span) {
        let (mut start, mut end) = (span.start_ns().max(self.forgotten_until_ns), span.end_ns());
        if start >= end {
            return;
        }
        let first = match self.stretches.back() {
            Some(last) if last.1 >= start => self.stretches.partition_point(|it| it.1 < start),
            _ => self.stretches.len(),
        };
        let touched = self.stretches.range(first..).take_while(|it| it.0 <= end).count();
        for (from, to) in self.stretches.drain(first..first + touched) {
            self.total_ns -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.total_ns += end - start;
        self.stretches.insert(first, (start, end));
        if self.stretches.len() >= REMEMBERED
            && let Some((_, end)) = self.stretches.pop_front()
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
        fn it_is_the_union_in_any_order(work in proptest::collection::vec((1..300i64, 0..40i64), 0..30)) {
            let mut busy = Busy::default();
            work.iter().for_each(|&(at, length)| busy.add(Span::between(at, at + length)));
            let is_busy = |now: &i64| work.iter().any(|&(at, length)| (at..at + length).contains(now));
            assert_eq!(busy.total_ns, (0..340).filter(is_busy).count() as i64);
        }
    }
}
