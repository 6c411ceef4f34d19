//! The latest work of a GPU and the latest slow calls of a process, kept to be played again.

use std::collections::VecDeque;

use cupti_records::Span;

use crate::FindingKind;
use crate::call_tree::Node;
use crate::findings::kernels::MIN_MEMBER_NS;
use crate::units::ratio;

/// The most that one GPU or process keeps, and all of them together.
const MAX_EACH: usize = 1 << 16;
const MAX_ALL: usize = 1 << 19;

/// What sets a piece of work apart in a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    GraphNode,
    /// A small copy to the host, which is there only because the host reads a result.
    Read,
}

/// A kernel, copy, set or whole graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launched {
    /// When it got into its queue, if its launch was traced. Otherwise when it started.
    pub queued_ns: i64,
    pub end_ns: i64,
    /// What it added to its GPU's busy time.
    pub busy_ns: i64,
    /// The part of that which would go if `fixed_by` were mended.
    pub saving_ns: i64,
    pub fixed_by: Option<FindingKind>,
    pub role: Role,
    pub node: Node,
}

impl Launched {
    /// How much of its launch would go if the chains of its line were fused.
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
    /// It blocks, and the idle time that it causes counts towards this finding.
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
    /// The share of one of `processes`.
    pub fn new(processes: usize) -> Self {
        let capacity = (MAX_ALL / processes.max(1)).clamp(256, MAX_EACH);
        Self { items: VecDeque::new(), capacity, dropped: 0 }
    }

    /// Adds an item, and gives its serial number.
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

    /// The oldest item, if there were older ones.
    pub fn first_after_dropped(&self) -> Option<&T> {
        self.items.front().filter(|_| self.dropped > 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter()
    }
}
