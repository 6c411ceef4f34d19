//! A card's energy over time, in bounded memory.

use cupti_records::Span;

/// The limit on intervals for all GPUs together, and the bounds of one GPU's share of it.
const ALL_INTERVALS: usize = 1 << 21;
const MIN_INTERVALS: usize = 256;
const MAX_INTERVALS: usize = 1 << 16;

/// A stretch in which the power is taken to be constant.
#[derive(Clone, Copy, Debug)]
struct Interval {
    span: Span,
    joules: f64,
}

impl Interval {
    /// Merges `next` into this interval if it follows directly and this interval is shorter than
    /// `length_ns`. Returns whether it did.
    fn try_merge(&mut self, next: Self, length_ns: i64) -> bool {
        let fits =
            self.span.end_ns() == next.span.start_ns() && self.span.duration_ns() < length_ns;
        if fits {
            self.span = Span::between(self.span.start_ns(), next.span.end_ns());
            self.joules += next.joules;
        }
        fits
    }
}

#[derive(Debug, Default)]
pub(super) struct Energy {
    /// In order, and without overlap.
    intervals: Vec<Interval>,
    /// Intervals shorter than this are merged. It doubles whenever there are too many intervals.
    least_ns: i64,
}

impl Energy {
    /// Adds an interval that comes after all others. `cards` is the number of GPUs that share the
    /// memory limit.
    pub fn add(&mut self, span: Span, joules: f64, cards: usize) {
        let interval = Interval { span, joules };
        if self.intervals.last_mut().is_some_and(|last| last.try_merge(interval, self.least_ns)) {
            return;
        }
        let most = (ALL_INTERVALS / cards.max(1)).clamp(MIN_INTERVALS, MAX_INTERVALS);
        if self.intervals.len() >= most && self.least_ns < i64::MAX {
            self.least_ns = self.least_ns.max(span.duration_ns()).saturating_mul(2);
            self.intervals.dedup_by(|next, last| last.try_merge(*next, self.least_ns));
        }
        // Intervals that do not touch cannot be merged. If there are too many of those, later
        // energy stays unknown.
        if self.intervals.len() < most {
            self.intervals.push(interval);
        }
    }

    /// The energy used in `span`, if readings cover all of it.
    pub fn joules_in(&self, span: Span) -> Option<f64> {
        let first = self.intervals.partition_point(|it| it.span.end_ns() <= span.start_ns());
        let (mut from_ns, mut joules) = (span.start_ns(), 0.0);
        for interval in &self.intervals[first..] {
            if interval.span.start_ns() > from_ns {
                break;
            }
            let until_ns = interval.span.end_ns().min(span.end_ns());
            joules +=
                interval.joules * (until_ns - from_ns) as f64 / interval.span.duration_ns() as f64;
            if until_ns == span.end_ns() {
                return Some(joules);
            }
            from_ns = until_ns;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_is_interpolated_and_unknown_across_a_gap() {
        let mut energy = Energy::default();
        for (start_ns, joules) in [(100, 10.0), (200, 30.0), (400, 50.0)] {
            energy.add(Span::between(start_ns, start_ns + 100), joules, 1);
        }
        let spans = [(150, 250), (200, 300), (50, 150), (250, 450), (450, 501)];
        let joules = spans.map(|(from, to)| energy.joules_in(Span::between(from, to)));
        assert_eq!(joules, [Some(20.0), Some(30.0), None, None, None]);
    }

    #[test]
    fn a_long_run_keeps_its_total_in_few_intervals() {
        let mut energy = Energy::default();
        (1..=10_000).for_each(|at| energy.add(Span::between(at, at + 1), 2.0, usize::MAX));
        assert!(energy.intervals.len() <= MIN_INTERVALS);
        assert_eq!(energy.joules_in(Span::between(1, 10_001)), Some(20_000.0));
    }
}
