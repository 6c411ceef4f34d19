//! Time in the stream: integer nanoseconds since the Unix epoch.

use std::time::{SystemTime, UNIX_EPOCH};

/// The current time, on the clock that CUPTI stamps its records with.
#[inline]
pub fn now_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// A stretch of time that really happened: it starts after the epoch and does not run backwards.
///
/// CUPTI reports work that never finished with zeros for times. No `Span` can hold those, so no
/// sink can draw them in 1970; a source makes an [`Unfinished`](crate::Unfinished) record instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    start_ns: i64,
    end_ns: i64,
}

impl Span {
    /// The span from `start_ns` to `end_ns`, or `None` if they are zero, negative or reversed.
    #[inline]
    pub const fn new(start_ns: i64, end_ns: i64) -> Option<Self> {
        if start_ns > 0 && end_ns >= start_ns { Some(Self { start_ns, end_ns }) } else { None }
    }

    /// Like [`Span::new`], from a length.
    #[inline]
    pub fn with_duration(start_ns: i64, duration_ns: i64) -> Option<Self> {
        Self::new(start_ns, start_ns.checked_add(duration_ns)?)
    }

    /// The span between two readings of the wall clock, or an empty one if the clock was set back
    /// between them.
    #[inline]
    pub fn between(start_ns: i64, end_ns: i64) -> Self {
        let start_ns = start_ns.max(1);
        Self { start_ns, end_ns: end_ns.max(start_ns) }
    }

    /// When it starts.
    #[inline]
    pub const fn start_ns(self) -> i64 {
        self.start_ns
    }

    /// When it ends.
    #[inline]
    pub const fn end_ns(self) -> i64 {
        self.end_ns
    }

    /// How long it lasts. Zero is a valid length.
    #[inline]
    pub const fn duration_ns(self) -> i64 {
        self.end_ns - self.start_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_and_reversed_times_are_no_span() {
        assert_eq!(Span::new(0, 0), None);
        assert_eq!(Span::new(0, 5), None);
        assert_eq!(Span::new(5, 0), None);
        assert_eq!(Span::new(5, 4), None);
        assert_eq!(Span::with_duration(i64::MAX, 1), None);
    }

    #[test]
    fn an_empty_span_is_finished_work() {
        assert_eq!(Span::new(5, 5).map(Span::duration_ns), Some(0));
    }

    #[test]
    fn a_clock_set_back_gives_an_empty_span() {
        assert_eq!(Some(Span::between(9, 4)), Span::new(9, 9));
    }
}
