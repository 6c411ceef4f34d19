//! What tracing every node of its graphs costs a program.

use cupti_records::{ApiCall, CallKind, Span, Work};

use crate::host::SLOW_CALL_NS;
use crate::units::{percent, ratio};

/// The cost of tracing gets a note once it reaches this share of the GPUs' time.
const NOTABLE_SHARE: f64 = 0.05;
/// What timing a node adds to its graph's run on the GPU: 0.25 µs on an H100, 0.3 on an H200.
const NODE_COST_NS: i64 = 250;

/// The note for GPUs that ran `nodes` in `span_ns`, and idled for `idle_ns` inside graphs' launches.
pub(crate) fn note_on_cost(idle_ns: i64, nodes: u64, span_ns: i64) -> Option<String> {
    let nodes_ns = NODE_COST_NS.saturating_mul(nodes.try_into().unwrap_or(i64::MAX));
    let share = ratio(idle_ns.saturating_add(nodes_ns), span_ns).min(1.0);
    (nodes > 0 && share >= NOTABLE_SHARE).then(|| {
        format!(
            "Tracing every kernel inside CUDA graphs took about {} of the time. cuscope record \
             --graph-nodes 2% times every graph and samples its kernels, which avoids most of that.",
            percent(share)
        )
    })
}

/// The recent slow graph launch calls of a live stream, in which a call arrives before its work.
#[derive(Debug, Default)]
pub(crate) struct IdleInLaunches {
    /// By correlation id.
    calls: Vec<Option<(u64, Span)>>,
}

impl IdleInLaunches {
    const SLOTS: usize = 1 << 16;

    #[inline]
    pub fn observe_call(&mut self, call: &ApiCall) {
        if call.kind == CallKind::GraphLaunch && call.span.duration_ns() > SLOW_CALL_NS {
            self.calls.resize(Self::SLOTS, None);
            self.calls[call.correlation as usize % Self::SLOTS] =
                Some((call.correlation, call.span));
        }
    }

    /// For a graph's node, the part of its launch call that tracing added.
    #[inline]
    pub fn added_to_launch(&self, work: &Work) -> Option<Span> {
        let correlation = work.graph.map(|_| work.origin.correlation)?;
        let (known, call) = (*self.calls.get(correlation as usize % Self::SLOTS)?)?;
        Span::new(call.start_ns() + SLOW_CALL_NS, call.end_ns()).filter(|_| known == correlation)
    }
}
