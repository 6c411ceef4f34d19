//! Notices that the GPU has stopped finishing work.

use std::time::{Duration, Instant};

use cupti_records::{CallKind, Record};

/// Measures the time since GPU work last finished.
///
/// The first launch after finished work restarts the timer, so that a healthy kernel gets the whole
/// timeout even if the GPU was idle before. Later launches do not restart it, because a program
/// goes on queueing work behind a hung kernel.
#[derive(Debug)]
pub(crate) struct HangDetector {
    since: Instant,
    launched: bool,
}

impl HangDetector {
    pub fn new(now: Instant) -> Self {
        Self { since: now, launched: false }
    }

    pub fn observe(&mut self, records: &[Record], now: Instant) {
        let is_launch = |record: &Record| {
            matches!(record, Record::ApiCall(call)
                if matches!(call.kind, CallKind::Launch | CallKind::GraphLaunch))
        };
        if records.iter().any(|record| record.work().is_some()) {
            *self = Self::new(now);
        } else if !self.launched && records.iter().any(is_launch) {
            *self = Self { since: now, launched: true };
        }
    }

    /// Whether `timeout` has passed with no finished work. If so, the timer restarts.
    pub fn expired(&mut self, timeout: Duration, now: Instant) -> bool {
        let expired = now - self.since >= timeout;
        if expired {
            *self = Self::new(now);
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{ApiCall, Kernel, ProcessId, Span, ThreadId, Work};

    use super::*;

    #[test]
    fn only_finished_work_and_a_first_launch_restart_the_timeout() {
        let (process, span, start) = (ProcessId(1), Span::between(1, 2), Instant::now());
        let launch = [ApiCall::new(process, span, ThreadId(1), "launch", CallKind::Launch).into()];
        let kernel = [Kernel::new(Work::new(process, span), "kernel").into()];
        let (at, timeout) =
            (|seconds| start + Duration::from_secs(seconds), Duration::from_secs(10));

        let mut detector = HangDetector::new(start);
        detector.observe(&kernel, at(9));
        detector.observe(&launch, at(18));
        detector.observe(&launch, at(25));
        let expired = [27, 28, 29].map(|seconds| detector.expired(timeout, at(seconds)));
        assert_eq!(expired, [false, true, false]);
    }
}
