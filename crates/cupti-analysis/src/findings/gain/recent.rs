//! Keeps a GPU's latest work and a process's latest slow calls, as the input of a replay.

use std::collections::VecDeque;

use cupti_records::Span;

use crate::FindingKind;
use crate::call_tree::Node;
use crate::findings::kernels::MIN_MEMBER_NS;
use crate::units::ratio;

/// The most items that one GPU or process keeps, and that all of them keep together.
const MAX_EACH: usize = 1 << 16;
const MAX_ALL: usize = 1 << 19;

/// The kinds of work that a replay treats differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    GraphNode,
    /// A small copy to the host, which exists only because the host reads a result.
    Read,
}

/// A kernel, copy, set or whole graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launched {
    /// When it entered its queue or, if its launch was not traced, when it started.
    pub queued_ns: i64,
    pub end_ns: i64,
    /// What it added to its GPU's busy time.
    pub busy_ns: i64,
    /// The part of `busy_ns` that is saved if the finding `fixed_by` is fixed.
    pub saving_ns: i64,
    pub fixed_by: Option<FindingKind>,
    pub role: Role,
    pub node: Node,
}

impl Launched {
    /// The share of its launch's host time that is saved if its line's kernels are fused.
    pub(super) fn fused_share(&self) -> f64 {
        match self.fixed_by {
            Some(FindingKind::Unfused) => ratio(self.saving_ns, self.busy_ns),
            None if self.busy_ns < MIN_MEMBER_NS => 1.0,
            _ => 0.0,
        }
    }
}

/// Why a call took long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlowReason {
    /// The call blocks, and the idle time that it causes counts under this finding.
    Blocks(FindingKind),
    /// A launch, which waits if the queue is full.
    Launch,
    GraphLaunch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlowCall {
    pub span: Span,
    pub reason: SlowReason,
    pub node: Node,
}

/// The last items of a sequence, each with a serial number.
#[derive(Debug)]
pub(crate) struct Recent<T> {
    items: VecDeque<T>,
    capacity: usize,
    dropped: u64,
}

impl<T> Recent<T> {
    /// Has room for one process's share of the items, in a trace with this many `processes`.
    pub fn new(processes: usize) -> Self {
        let capacity = (MAX_ALL / processes.max(1)).clamp(256, MAX_EACH);
        Self { items: VecDeque::new(), capacity, dropped: 0 }
    }

    /// Adds an item, and returns its serial number.
    #[inline]
    pub fn push(&mut self, item: T) -> u64 {
        if self.items.len() == self.capacity {
            self.items.pop_front();
            self.dropped += 1;
        }
        self.items.push_back(item);
        self.dropped + self.items.len() as u64 - 1
    }

    #[inline]
    pub fn get_mut(&mut self, serial: u64) -> Option<&mut T> {
        self.items.get_mut(serial.checked_sub(self.dropped)? as usize)
    }

    /// The oldest item that is kept, but only if older ones have been dropped.
    pub fn first_after_dropped(&self) -> Option<&T> {
        self.items.front().filter(|_| self.dropped > 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }
}
