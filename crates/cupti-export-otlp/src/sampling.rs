//! Decides what becomes a span: the threshold on duration, and the cap on spans per second.

use std::time::{Duration, Instant};

use cupti_records::{RangeKind, Work};

use crate::ranges::PendingRange;

/// The domain of the ranges that stand for `tracing` spans.
pub const TRACING_DOMAIN: &str = "tracing";

pub struct Sampler {
    threshold_ns: i64,
    trace_all: bool,
    bucket: Option<Bucket>,
    /// How many spans the cap has left out.
    pub capped: u64,
}

/// A token bucket that holds up to one second's worth of spans.
struct Bucket {
    rate: f64,
    tokens: f64,
    filled: Instant,
}

impl Sampler {
    pub fn new(threshold: Duration, trace_all: bool, cap: Option<u32>) -> Self {
        let bucket = |rate| Bucket { rate, tokens: rate, filled: Instant::now() };
        Self {
            threshold_ns: threshold.as_nanos().try_into().unwrap_or(i64::MAX),
            trace_all,
            bucket: cap.map(f64::from).map(bucket),
            capped: 0,
        }
    }

    pub fn refill(&mut self, now: Instant) {
        if let Some(Bucket { rate, tokens, filled }) = &mut self.bucket {
            *tokens = rate.min(*tokens + *rate * now.duration_since(*filled).as_secs_f64());
            *filled = now;
        }
    }

    pub fn is_slow(&self, work: &Work) -> bool {
        work.span.duration_ns() >= self.threshold_ns
    }

    pub fn admits_work(&mut self, work: &Work) -> bool {
        // Ranges come later and sum up their work, so a part of the bucket is kept for them.
        (self.trace_all || self.is_slow(work)) && self.take(0.25)
    }

    pub fn admits_range(&mut self, held: &PendingRange) -> bool {
        if held.has_child_span {
            // A child span must have its parent, so this ignores the cap. The bucket may go
            // negative, which leaves less for later spans.
            self.bucket.iter_mut().for_each(|bucket| bucket.tokens -= 1.0);
            return true;
        }
        let has_work = held.totals.work > 0 || held.totals.unfinished > 0;
        let is_wanted = match held.range.kind {
            // The application exports the `tracing` span itself, so an empty copy adds nothing.
            _ if held.range.domain.as_deref() == Some(TRACING_DOMAIN) => has_work,
            RangeKind::Nested | RangeKind::Detached => true,
            // Operators outnumber kernels, and so they have to pass the threshold too.
            _ => self.trace_all || (has_work && held.totals.work_ns >= self.threshold_ns),
        };
        is_wanted && self.take(0.0)
    }

    /// Takes a token, unless that leaves less than the share `reserve` of the bucket.
    fn take(&mut self, reserve: f64) -> bool {
        let Some(bucket) = &mut self.bucket else { return true };
        let has_room = bucket.tokens - 1.0 >= (bucket.rate * reserve).floor();
        if has_room {
            bucket.tokens -= 1.0;
        } else {
            self.capped += 1;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_refills_with_time_and_keeps_a_share_for_ranges() {
        let mut sampler = Sampler::new(Duration::ZERO, false, Some(100));
        let start = Instant::now();
        let mut taken = |after_ms, reserve| {
            sampler.refill(start + Duration::from_millis(after_ms));
            (0..1000).filter(|_| sampler.take(reserve)).count()
        };
        assert_eq!([taken(0, 0.25), taken(0, 0.0)], [75, 25]);
        assert_eq!([taken(500, 0.0), taken(60_000, 0.0)], [50, 100]);
        assert_eq!(sampler.capped, 4000 - 250);
    }
}
