//! Tracks what the CPU threads of one process were doing, to explain why its GPUs were idle.

mod open_ranges;
mod samples;
mod waits;

use std::mem;

use cupti_records::{ApiCall, CallKind, Work};

pub(crate) use self::open_ranges::OpenRanges;
pub(crate) use self::samples::{SampleHistory, Samples};
pub(crate) use self::waits::{QUEUE_DEPTH, Waits, is_read};

/// How long a launch call usually takes.
const USUAL_CALL_NS: i64 = 5_000;
/// Calls that take at least this long are examined one by one. Shorter calls, of which there is one
/// for each kernel, need not be read at all.
pub(crate) const SLOW_CALL_NS: i64 = 20_000;

/// When the last few slow calls returned, by correlation id.
#[derive(Debug)]
pub(crate) struct SlowCalls {
    ends: [(u64, i64); Self::SLOTS],
    /// The correlation ids of the last few graph launches, and of the last kernel's launch.
    graphs: [u64; Self::SLOTS],
    last_kernel: u64,
}

impl SlowCalls {
    const SLOTS: usize = 64;

    pub fn new() -> Self {
        Self { ends: [(0, 0); Self::SLOTS], graphs: [0; Self::SLOTS], last_kernel: 0 }
    }

    #[inline]
    pub fn observe(&mut self, call: &ApiCall) {
        if call.span.duration_ns() >= SLOW_CALL_NS {
            self.ends[call.correlation as usize % Self::SLOTS] =
                (call.correlation, call.span.end_ns());
        }
        if call.kind == CallKind::GraphLaunch {
            self.graphs[call.correlation as usize % Self::SLOTS] = call.correlation;
        }
    }

    /// Whether `work` is a node of a graph. Some tracers do not mark nodes. A node is then
    /// recognized by its launch: that call is a graph launch, or the previous kernel has the same
    /// correlation id.
    #[inline]
    pub fn is_graph_node(&mut self, work: &Work, is_kernel: bool) -> bool {
        let correlation = work.origin.correlation;
        let is_shared =
            is_kernel && mem::replace(&mut self.last_kernel, correlation) == correlation;
        let is_graph_launch = self.graphs[correlation as usize % Self::SLOTS] == correlation;
        work.graph.is_some() || (correlation != 0 && (is_shared || is_graph_launch))
    }

    /// When `work` entered its stream's queue, or `None` if its launch was not traced.
    #[inline]
    pub fn queued_ns(&self, work: &Work, is_graph_node: bool) -> Option<i64> {
        let (correlation, end_ns) = self.ends[work.origin.correlation as usize % Self::SLOTS];
        let start_ns = work.origin.launch?.time_ns;
        let is_slow = correlation != 0 && correlation == work.origin.correlation;
        // A slow call queued its work when it returned. The exception is a call that returned after
        // its work had ended: it queued the work early and then waited for it. That exception does
        // not hold for graphs, whose first nodes may run while the call still prepares the others.
        Some(if is_slow && (end_ns < work.span.end_ns() || is_graph_node) {
            end_ns
        } else {
            start_ns.saturating_add(USUAL_CALL_NS)
        })
    }
}
