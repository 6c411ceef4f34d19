//! A time window of a trace with its events, and how the number of events is limited.

use cupti_records::Name;

use crate::call_tree::Node;

/// A stretch of time, with the events of a few processes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Window {
    /// Why it was chosen.
    pub purpose: Purpose,
    /// When it begins, since the trace's first event.
    pub offset_ns: i64,
    /// How long it lasts. Events that extend beyond it are not cut.
    pub duration_ns: i64,
    /// False for a step of the warm-up, and for a gap that findings leave out.
    pub is_steady: bool,
    /// Each process's streams, and then its threads.
    pub lanes: Vec<Lane>,
    /// Neighbouring GPU work that together takes no longer than this is [merged](EventKind::Merged).
    pub gpu_resolution_ns: i64,
    /// The host's events that are shorter than this are left out.
    pub host_resolution_ns: i64,
    /// How many of the trace's ranks it leaves out.
    pub other_ranks: usize,
    /// Whether some active streams or threads were left out because there were too many.
    pub lacks_lanes: bool,
}

/// What a [`Window`] is to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// The step of median length among its kind, by its index in the `steps` view.
    TypicalStep(usize),
    /// The middle of a trace that has no steps, or all of a short one.
    Middle,
    /// A long gap, by its index in the `gaps` view.
    Gap(usize),
    /// The collective for which a straggler was latest, by its index in the `collectives` view.
    LateCollective(usize),
    /// The last work of a job that hung or stopped making progress, and everything after it.
    End,
}

/// One row of a timeline: the events of one stream, or of one kind on one thread, in order of
/// start.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lane {
    /// Its process, in words.
    pub process: String,
    /// That process's rank.
    pub rank: Option<u32>,
    /// Where in the process it is.
    pub place: Place,
    /// The name of its stream or thread.
    pub name: Option<Name>,
    /// Its events.
    pub events: Vec<Event>,
}

/// Where the events of a [`Lane`] happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Place {
    /// On a device with this ordinal, in the stream with this id.
    Stream(u32, u32),
    /// In the ranges and operators of the thread with this id.
    Ranges(i64),
    /// In the sampled stacks of that thread.
    Stacks(i64),
    /// In that thread's calls into CUDA.
    Calls(i64),
}

/// One bar in a [`Lane`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// What it is.
    pub kind: EventKind,
    /// Its name. Samples have none, and merged work has that of its longest piece.
    pub name: Name,
    /// When it begins, since the trace's first event.
    pub offset_ns: i64,
    /// How long it lasts.
    pub duration_ns: i64,
    /// When GPU work was launched, since the trace's first event.
    pub launch_offset_ns: Option<i64>,
    /// The stack that launched it, made the call or was sampled.
    pub stack: Option<StackRef>,
    /// How many samples, or pieces of merged or unfinished work, it stands for.
    pub count: u64,
    /// A kernel's shape, a copy's size or an operator's input shapes, in words.
    pub size: Option<Name>,
    pub(super) longest_ns: i64,
}

/// What an [`Event`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A kernel that computes, or a whole graph.
    Compute,
    /// A kernel that communicates.
    Communication,
    /// A copy or a set.
    Transfer,
    /// Several short pieces of GPU work, with the short gaps between them.
    Merged,
    /// A stream's work that never finished: the first, from its launch to the window's end.
    Unfinished,
    /// A range.
    Range,
    /// A framework's operator.
    Operator,
    /// A call that waits for the GPU.
    Wait,
    /// Any other call into CUDA.
    Call,
    /// Samples that found a thread in one stack.
    Samples,
}

impl EventKind {
    /// Its name for programs.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Communication => "communication",
            Self::Transfer => "transfer",
            Self::Merged => "merged",
            Self::Unfinished => "unfinished",
            Self::Range => "range",
            Self::Operator => "operator",
            Self::Wait => "wait",
            Self::Call => "call",
            Self::Samples => "samples",
        }
    }
}

/// A stack of a [`Detail`](super::Detail). Equal stacks have equal references.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackRef(pub(super) Node);

impl Event {
    /// When it ends, since the trace's first event.
    pub fn end_offset_ns(&self) -> i64 {
        self.offset_ns.saturating_add(self.duration_ns)
    }

    /// Merges `next` into this event if both together last at most `resolution_ns`. Returns whether
    /// it did.
    fn absorb(&mut self, next: &Self, resolution_ns: i64) -> bool {
        let end_ns = self.end_offset_ns().max(next.end_offset_ns());
        let (offset_ns, duration_ns) = (self.offset_ns, end_ns.saturating_sub(self.offset_ns));
        if duration_ns > resolution_ns {
            return false;
        }
        let longer = if next.longest_ns > self.longest_ns { next } else { &*self };
        let (kind, count) = (EventKind::Merged, self.count + next.count);
        let (launch_offset_ns, size) = (None, None);
        *self =
            Self { kind, offset_ns, duration_ns, count, launch_offset_ns, size, ..longer.clone() };
        true
    }
}

impl Place {
    /// The id of its thread, if it is on the host.
    pub fn thread(self) -> Option<i64> {
        match self {
            Self::Stream(..) => None,
            Self::Ranges(thread) | Self::Stacks(thread) | Self::Calls(thread) => Some(thread),
        }
    }
}

impl Window {
    /// Lowers the resolution until the GPUs and the host each have at most `most` events, or each
    /// stream has only one. Short host events are dropped. Short GPU work is merged instead,
    /// because dropping it would show idle time where there was none.
    pub fn coarsen(&mut self, most: usize) {
        const FINEST_NS: i64 = 1000;
        for on_host in [false, true] {
            let resolution_ns =
                if on_host { &mut self.host_resolution_ns } else { &mut self.gpu_resolution_ns };
            let lanes = self.lanes.iter_mut().filter(|it| it.place.thread().is_some() == on_host);
            let mut lanes = Vec::from_iter(lanes.map(|lane| &mut lane.events));
            loop {
                for events in &mut lanes {
                    match on_host {
                        true => events.retain(|event| event.duration_ns >= *resolution_ns),
                        false if *resolution_ns == 0 => {}
                        false => events.dedup_by(|next, last| last.absorb(next, *resolution_ns)),
                    }
                }
                let count: usize = lanes.iter().map(|events| events.len()).sum();
                if count <= most || *resolution_ns == i64::MAX {
                    break;
                }
                *resolution_ns = resolution_ns.saturating_mul(2).max(FINEST_NS);
            }
        }
    }
}
