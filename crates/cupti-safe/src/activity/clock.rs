//! Puts CUPTI's timestamps on the wall clock.
//!
//! On Linux they are on it already. On WSL they are on `CLOCK_MONOTONIC_RAW`, from which the wall
//! clock drifts and steps, so the offset is measured again and again.

use std::collections::VecDeque;

use cupti_records::{Span, now_ns};
use cupti_sys::Cupti;

/// A quarter of an hour of flushes at the default interval. Older work gets the oldest offset.
const MAX_READINGS: usize = 4096;
/// Readings closer than this would add only their own error, unless the clock stepped between them.
const MIN_SPACING_NS: i64 = 100_000_000;
/// A change of the offset counts as drift if it is at most this plus a tenth of the time between
/// the readings. A larger change means that the wall clock was set.
const MAX_ERROR_NS: i64 = 100_000;
/// The clocks are read this many times, because the thread may be preempted during any one try.
const TRIES: usize = 5;

/// What had to be added to CUPTI's clock at one moment to get the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "capture", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct ClockReading {
    pub cupti_ns: i64,
    pub offset_ns: i64,
}

impl ClockReading {
    /// `None` if `cuptiGetTimestamp` fails.
    pub(crate) fn take(cupti: &Cupti) -> Option<Self> {
        Self::best_of((0..TRIES).filter_map(|_| {
            let (before_ns, mut cupti_ns) = (now_ns(), 0);
            // SAFETY: the pointer is to a live integer.
            unsafe { cupti.cuptiGetTimestamp(&mut cupti_ns) }.ok()?;
            Some([before_ns, cupti_ns.cast_signed(), now_ns()])
        }))
    }

    /// Each try is `[wall clock, CUPTI's clock, wall clock]`. If CUPTI's value lies between the
    /// other two, CUPTI uses the wall clock and the offset is exactly 0. Otherwise the quickest try
    /// is used.
    fn best_of(tries: impl Iterator<Item = [i64; 3]>) -> Option<Self> {
        let mut best: Option<(i64, Self)> = None;
        for [before_ns, cupti_ns, after_ns] in tries.filter(|it| it[1] > 0 && it[0] <= it[2]) {
            if (before_ns..=after_ns).contains(&cupti_ns) {
                return Some(Self { cupti_ns, offset_ns: 0 });
            }
            let took_ns = after_ns - before_ns;
            if best.is_none_or(|(least_ns, _)| took_ns < least_ns) {
                let offset_ns = before_ns.midpoint(after_ns) - cupti_ns;
                best = Some((took_ns, Self { cupti_ns, offset_ns }));
            }
        }
        best.map(|(_, reading)| reading)
    }

    /// Whether the wall clock was set between this reading and a `later` one.
    fn steps_before(self, later: Self) -> bool {
        let drift_ns = MAX_ERROR_NS.unsigned_abs() + later.cupti_ns.abs_diff(self.cupti_ns) / 10;
        later.offset_ns.abs_diff(self.offset_ns) > drift_ns
    }
}

/// The recent readings, in order. It stays empty while CUPTI uses the wall clock.
#[derive(Debug, Default)]
pub(crate) struct Clock(VecDeque<ClockReading>);

impl Clock {
    /// Keeps the reading if it adds information, and returns whether it did.
    pub(crate) fn add(&mut self, reading: ClockReading) -> bool {
        let is_new = self.0.back().map_or(reading.offset_ns != 0, |last| {
            let since_ns = reading.cupti_ns.saturating_sub(last.cupti_ns);
            since_ns >= MIN_SPACING_NS || since_ns > 0 && last.steps_before(reading)
        });
        if is_new {
            if self.0.len() == MAX_READINGS {
                self.0.pop_front();
            }
            self.0.push_back(reading);
        }
        is_new
    }

    /// The span between two of CUPTI's timestamps, or `None` if they are zero or reversed. Both
    /// move by the same amount, so a duration is always CUPTI's own.
    #[inline]
    pub(super) fn span(&self, start: u64, end: u64) -> Option<Span> {
        let span = Span::new(start.cast_signed(), end.cast_signed())?;
        if self.0.is_empty() {
            return Some(span);
        }
        let start_ns = span.start_ns().checked_add(self.offset_at(span.start_ns()))?;
        Span::with_duration(start_ns, span.duration_ns())
    }

    /// Drift is spread evenly between two readings, and a step is taken to lie halfway.
    fn offset_at(&self, cupti_ns: i64) -> i64 {
        let next = self.0.partition_point(|reading| reading.cupti_ns <= cupti_ns);
        let (before, after) = (self.0[next.saturating_sub(1)], self.0[next.min(self.0.len() - 1)]);
        if before == after {
            return before.offset_ns;
        }
        let part = cupti_ns.abs_diff(before.cupti_ns) as f64
            / after.cupti_ns.abs_diff(before.cupti_ns) as f64;
        if before.steps_before(after) {
            return if part < 0.5 { before.offset_ns } else { after.offset_ns };
        }
        before.offset_ns.saturating_add((part * (after.offset_ns - before.offset_ns) as f64) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;
    const EPOCH: i64 = 1_800_000_000 * SECOND;

    fn clock(readings: impl IntoIterator<Item = (i64, i64)>) -> Clock {
        let mut clock = Clock::default();
        for (cupti_ns, offset_ns) in readings {
            clock.add(ClockReading { cupti_ns, offset_ns });
        }
        clock
    }

    fn offset(clock: &Clock, cupti_ns: i64) -> i64 {
        let span = clock.span(cupti_ns as u64, (cupti_ns + SECOND) as u64).unwrap();
        assert_eq!(span.duration_ns(), SECOND);
        span.start_ns() - cupti_ns
    }

    #[test]
    fn one_clock_has_an_offset_of_exactly_zero_even_if_it_is_set_during_a_try() {
        let tries = [[900, 905, 20], [30, 10, 32], [40, 41, 99]];
        let reading = ClockReading::best_of(tries.into_iter()).unwrap();
        assert_eq!(reading.offset_ns, 0);
        assert!(!Clock::default().add(reading));
    }

    #[test]
    fn the_quickest_try_gives_the_offset_of_another_clock() {
        let tries = [[1000, 5, 1900], [2000, 1010, 2020], [3000, 2001, 3100], [4000, 0, 4001]];
        let reading = ClockReading::best_of(tries.into_iter());
        assert_eq!(reading, Some(ClockReading { cupti_ns: 1010, offset_ns: 1000 }));
    }

    #[test]
    fn drift_is_followed_through_a_long_run_in_bounded_memory() {
        let clock = clock((1..=86_400).map(|second| (second * SECOND, EPOCH + second * 500_000)));
        assert_eq!(
            offset(&clock, 86_000 * SECOND + SECOND / 2),
            EPOCH + 86_000 * 500_000 + 250_000
        );
        assert_eq!(clock.0.len(), MAX_READINGS);
    }

    #[test]
    fn work_keeps_the_offset_of_its_side_of_a_step() {
        for step_ns in [3600 * SECOND, -SECOND] {
            let clock = clock([(SECOND, EPOCH), (2 * SECOND, EPOCH + step_ns)]);
            let offsets =
                [5, 14, 16, 30].map(|tenths| offset(&clock, tenths * SECOND / 10) - EPOCH);
            assert_eq!(offsets, [0, 0, step_ns, step_ns]);
        }
    }

    #[test]
    fn zero_stays_no_time() {
        let clock = clock([(SECOND, EPOCH)]);
        assert_eq!([clock.span(0, 0), clock.span(0, 5), clock.span(5, 0)], [None; 3]);
    }
}
