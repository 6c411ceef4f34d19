//! Turns on and off the activity kinds that decide how CUPTI traces a graph launch.
//! [`ModeLock`](super::mode_lock::ModeLock) decides when each may change.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cupti_sys::{CUpti_ActivityKind as Kind, Cupti, Error, Version};

use super::GRAPH_TRACE;
use crate::GraphNodes;
use crate::hub::buffers;

/// The kinds of a graph's nodes. Kernels are first.
pub(in crate::hub) const NODE_KINDS: [Kind; 4] = [
    Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY2,
    Kind::CUPTI_ACTIVITY_KIND_MEMSET,
];

/// Whether an earlier session had to leave `GRAPH_TRACE` on. Launches have not been tracked since
/// then, so no moment is known to be safe for turning it off.
static IS_LEFT_ON: AtomicBool = AtomicBool::new(false);

/// How CUPTI treats a graph that is launched now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// One record for the run. The graph stays as it is.
    Whole,
    /// A record for each node. CUPTI adds its timing code to the graph's kernels.
    Nodes,
    /// No record of a kernel. CUPTI takes the slow part of its timing code out again.
    Untraced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WholeGraphs {
    Possible,
    /// `GRAPH_TRACE` must not go on again, for this reason.
    Impossible(&'static str),
    Ended,
}

#[derive(Clone, Debug)]
pub(super) struct Switches {
    cupti: &'static Cupti,
    whole_graphs: WholeGraphs,
    traces_whole: bool,
    /// Set when launches may be in progress that did not enter the mode lock. The mode must not
    /// change then.
    is_frozen: bool,
    /// For each of the [`NODE_KINDS`]: whether the session wants it, and whether it is on.
    wanted: [bool; 4],
    on: [bool; 4],
}

impl Switches {
    /// All these kinds must be off. With no `unsupported_reason`, no graph may exist yet, and this turns
    /// `GRAPH_TRACE` on.
    pub(super) fn new(cupti: &'static Cupti, unsupported_reason: Option<&'static str>) -> Self {
        let whole_graphs =
            unsupported_reason.map_or(WholeGraphs::Possible, WholeGraphs::Impossible);
        // Only the test double's driver can start a second time, and nothing is left of the first.
        let is_left_on = IS_LEFT_ON.fetch_and(unsupported_reason.is_some(), Relaxed);
        let (traces_whole, is_frozen) = (is_left_on, is_left_on && unsupported_reason.is_some());
        let (wanted, on) = Default::default();
        let mut switches = Self { cupti, whole_graphs, traces_whole, is_frozen, wanted, on };
        switches.trace_whole(true);
        if unsupported_reason.is_none() && !switches.traces_whole {
            switches.whole_graphs = WholeGraphs::Impossible("CUPTI refuses them");
        }
        switches
    }

    /// Whether the [`NODE_KINDS`] may change for one launch. With CUPTI 12.6 to 12.9, a launch with
    /// kernel records turned off for it waits for the GPU, which may be waiting for that thread.
    pub(super) fn can_change_for_launch(&self) -> bool {
        self.cupti.version() >= Version::new(13, 0)
    }

    pub(super) fn copy_node_kinds_from(&mut self, other: &Self) {
        (self.wanted, self.on) = (other.wanted, other.on);
    }

    pub(super) fn mode(&self) -> Mode {
        match (self.traces_whole, self.on[0]) {
            (true, _) => Mode::Whole,
            (false, true) => Mode::Nodes,
            (false, false) => Mode::Untraced,
        }
    }

    pub(super) fn may_trace_whole(&self) -> bool {
        self.whole_graphs == WholeGraphs::Possible
    }

    /// Whether the mode can no longer change between whole graphs and the others.
    pub(super) fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// If `share` cannot be honored, a message that says why and what is traced instead.
    pub(super) fn fallback_message(&self, share: GraphNodes) -> Option<String> {
        match self.whole_graphs {
            WholeGraphs::Impossible(_) if self.is_frozen && self.traces_whole => {
                let text =
                    "the nodes of graphs: a session ended during a launch, so graphs stay whole";
                (share != GraphNodes::NONE).then(|| text.into())
            }
            WholeGraphs::Impossible(reason) if share != GraphNodes::ALL => {
                Some(format!("{}{reason}, so all their nodes are traced", GraphNodes::REFUSED))
            }
            _ => None,
        }
    }

    /// Fixes the mode permanently, because launches no longer enter the mode lock.
    pub(super) fn freeze(&mut self) {
        self.is_frozen = true;
        IS_LEFT_ON.store(self.traces_whole, Relaxed);
    }

    pub(super) fn disable_whole_graphs(&mut self) {
        if self.may_trace_whole() {
            let reason = "one thread made a graph while another launched one";
            self.whole_graphs = WholeGraphs::Impossible(reason);
        }
    }

    pub(super) fn end(&mut self) {
        if self.may_trace_whole() {
            self.whole_graphs = WholeGraphs::Ended;
        }
    }

    /// Turns `GRAPH_TRACE` on or off. No launch or instantiation may be in progress. If CUPTI
    /// refuses, [`Self::mode`] still gives the true state.
    pub(super) fn trace_whole(&mut self, on: bool) {
        let on = on && self.may_trace_whole();
        if !self.is_frozen && self.traces_whole != on && set(self.cupti, GRAPH_TRACE, on).is_ok() {
            self.traces_whole = on;
        }
    }

    /// Like [`Self::trace_whole`], to [`Mode::Nodes`] until [`Self::restore_records`].
    pub(super) fn trace_nodes(&mut self) {
        self.trace_whole(false);
        if !self.is_frozen && !self.on[0] && self.can_change_for_launch() {
            (0..NODE_KINDS.len()).for_each(|index| _ = self.trace(index, true));
        }
    }

    /// The same, to [`Mode::Untraced`].
    pub(super) fn trace_no_kernels(&mut self) {
        self.trace_whole(false);
        if !self.is_frozen && !self.traces_whole {
            let _ = self.trace(0, false);
        }
    }

    /// Sets the [`NODE_KINDS`] back to what the session asked for.
    pub(super) fn restore_records(&mut self) {
        for index in 0..NODE_KINDS.len() {
            if let Err(error) = self.trace(index, self.wanted[index]) {
                buffers::report_failure(&error.to_string());
            }
        }
    }

    /// Turns one of the [`NODE_KINDS`] on or off for the session: now, or at the next
    /// [`Self::restore_records`].
    pub(super) fn set_kind_enabled(
        &mut self,
        kind: Kind,
        on: bool,
        is_deferred: bool,
    ) -> Result<(), Error> {
        let Some(index) = NODE_KINDS.iter().position(|it| *it == kind) else { return Ok(()) };
        if !is_deferred {
            self.trace(index, on)?;
        }
        self.wanted[index] = on;
        Ok(())
    }

    /// Calls CUPTI only on a change, because CUPTI counts enables: a kind that was enabled twice is
    /// still on after it is disabled once.
    fn trace(&mut self, index: usize, on: bool) -> Result<(), Error> {
        if self.on[index] != on {
            set(self.cupti, NODE_KINDS[index], on)?;
            self.on[index] = on;
        }
        Ok(())
    }
}

fn set(cupti: &Cupti, kind: Kind, on: bool) -> Result<(), Error> {
    // SAFETY: the buffer callbacks are registered, and the mode lock enforces the rules for
    // `GRAPH_TRACE`.
    unsafe { if on { cupti.cuptiActivityEnable(kind) } else { cupti.cuptiActivityDisable(kind) } }
}
