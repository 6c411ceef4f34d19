//! The activity kinds that decide what CUPTI does to a graph's launch. The [gate](super::gate) says
//! when each may change.

use cupti_sys::{CUpti_ActivityKind as Kind, Cupti, Error, Version};

use super::GRAPH_TRACE;
use crate::hub::buffers;

/// The kinds of a graph's nodes. Kernels are first.
pub(in crate::hub) const NODE_KINDS: [Kind; 4] = [
    Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY2,
    Kind::CUPTI_ACTIVITY_KIND_MEMSET,
];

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
    /// For each of the [`NODE_KINDS`]: whether the session wants it, and whether it is on.
    wanted: [bool; 4],
    on: [bool; 4],
}

impl Switches {
    /// All these kinds must be off. With no `obstacle`, no graph may exist yet, and this turns
    /// `GRAPH_TRACE` on.
    pub(super) fn new(cupti: &'static Cupti, obstacle: Option<&'static str>) -> Self {
        let whole_graphs = obstacle.map_or(WholeGraphs::Possible, WholeGraphs::Impossible);
        let mut switches =
            Self { cupti, whole_graphs, traces_whole: false, wanted: [false; 4], on: [false; 4] };
        switches.trace_whole(true);
        if obstacle.is_none() && !switches.traces_whole {
            switches.whole_graphs = WholeGraphs::Impossible("CUPTI refuses them");
        }
        switches
    }

    /// Whether the [`NODE_KINDS`] may change for one launch. With CUPTI 12.6 to 12.9, a launch with
    /// kernel records turned off for it waits for the GPU, which may be waiting for that thread.
    pub(super) fn can_change_for_launch(&self) -> bool {
        self.cupti.version() >= Version::new(13, 0)
    }

    pub(super) fn take_records_from(&mut self, other: &Self) {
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

    pub(super) fn obstacle(&self) -> Option<&'static str> {
        if let WholeGraphs::Impossible(reason) = self.whole_graphs { Some(reason) } else { None }
    }

    pub(super) fn give_up(&mut self) {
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

    /// No launch or instantiation may be under way. After a failure the mode says how it stands.
    pub(super) fn trace_whole(&mut self, on: bool) {
        let on = on && self.may_trace_whole();
        if self.traces_whole != on && set(self.cupti, GRAPH_TRACE, on).is_ok() {
            self.traces_whole = on;
        }
    }

    /// Like [`Self::trace_whole`], to [`Mode::Nodes`] until [`Self::restore_records`].
    pub(super) fn trace_nodes(&mut self) {
        self.trace_whole(false);
        if !self.on[0] && self.can_change_for_launch() {
            (0..NODE_KINDS.len()).for_each(|index| _ = self.trace(index, true));
        }
    }

    /// The same, to [`Mode::Untraced`].
    pub(super) fn trace_no_kernels(&mut self) {
        self.trace_whole(false);
        if !self.traces_whole {
            let _ = self.trace(0, false);
        }
    }

    /// Has the [`NODE_KINDS`] as the session wants them.
    pub(super) fn restore_records(&mut self) {
        for index in 0..NODE_KINDS.len() {
            if let Err(error) = self.trace(index, self.wanted[index]) {
                buffers::report_failure(&error.to_string());
            }
        }
    }

    /// Turns one of the [`NODE_KINDS`] on or off for the session.
    pub(super) fn want(&mut self, kind: Kind, on: bool) -> Result<(), Error> {
        let Some(index) = NODE_KINDS.iter().position(|it| *it == kind) else { return Ok(()) };
        self.trace(index, on).inspect(|()| self.wanted[index] = on)
    }

    /// CUPTI counts: a kind that is enabled twice is still on after it is disabled once.
    fn trace(&mut self, index: usize, on: bool) -> Result<(), Error> {
        if self.on[index] != on {
            set(self.cupti, NODE_KINDS[index], on)?;
            self.on[index] = on;
        }
        Ok(())
    }
}

fn set(cupti: &Cupti, kind: Kind, on: bool) -> Result<(), Error> {
    // SAFETY: the buffer callbacks are registered, and the gate keeps the rules for `GRAPH_TRACE`.
    unsafe { if on { cupti.cuptiActivityEnable(kind) } else { cupti.cuptiActivityDisable(kind) } }
}
