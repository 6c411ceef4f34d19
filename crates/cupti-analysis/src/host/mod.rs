//! What the threads of one process were doing, to explain what its GPUs were not.

mod open_ranges;
mod waits;

use cupti_records::{ApiCall, Work};

pub(crate) use self::open_ranges::OpenRanges;
pub(crate) use self::waits::Waits;

/// When the last few calls returned, by correlation id.
#[derive(Debug)]
pub(crate) struct RecentCalls([(u64, i64); Self::SLOTS]);

impl RecentCalls {
    /// Whole-domain tracing gives some twenty calls for each launch.
    const SLOTS: usize = 256;

    pub fn new() -> Self {
        Self([(0, 0); Self::SLOTS])
    }

    #[inline]
    pub fn observe(&mut self, call: &ApiCall) {
        self.0[call.correlation as usize % Self::SLOTS] = (call.correlation, call.span.end_ns());
    }

    /// When `work` was in its queue for sure. For a call long ago, its start is close enough.
    #[inline]
    pub fn queued_ns(&self, work: &Work) -> Option<i64> {
        let (correlation, end_ns) = self.0[work.origin.correlation as usize % Self::SLOTS];
        let start_ns = work.origin.launch?.time_ns;
        let is_known = correlation != 0 && correlation == work.origin.correlation;
        // A call that outlasts its work was waiting for it, and had queued it long before.
        Some(if is_known && end_ns < work.span.end_ns() { end_ns } else { start_ns })
    }
}
