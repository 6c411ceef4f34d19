//! Gives each ticket to exactly one of a ring's consumers.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::consumer::{content, used_tickets};
use crate::layout::Content;
use crate::memory::{AtomicU64, Memory, Slots};

/// How many headers are prefetched and scanned before checking whether another consumer has claimed
/// them.
const SCAN_STEP: u32 = 64;
const END_UNKNOWN: u64 = u64::MAX;

/// Tickets that one consumer now owns, and has to release.
#[derive(Clone, Copy, Debug)]
pub(super) enum Claim {
    Messages { first: u32, len: u32 },
    Skipped(u32),
    Corrupt(u32),
}

/// How far tickets have been claimed.
///
/// A consumer reads headers first, and then claims only what it saw published. So it never owns a
/// ticket that it would have to wait for. Tickets are widened to 64 bits here, so that a consumer
/// that was suspended between the two steps cannot meet the same number again.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Claims {
    /// The first unclaimed ticket.
    next: AtomicU64,
    /// The ticket after the last one used. It is set once, before any unpublished slot is skipped.
    /// Otherwise a consumer could come round to such a slot again, and its header of zeros would
    /// look like an empty message of the second lap.
    end: AtomicU64,
}

impl Claims {
    pub(super) fn new(next: u32, end: Option<u32>) -> Self {
        let widen = |end: u32| u64::from(next) + u64::from(end.wrapping_sub(next));
        let end = end.map_or(END_UNKNOWN, widen);
        Self { next: AtomicU64::new(next.into()), end: AtomicU64::new(end) }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.next.load(Relaxed) >= self.end.load(Relaxed)
    }

    /// Claims up to `most` messages, or one slot that will never hold a message.
    pub(super) fn claim(&self, memory: &Memory, most: u32) -> Option<Claim> {
        let slots = memory.slots();
        loop {
            let next = self.next.load(Acquire);
            let end = self.end.load(Acquire);
            if next >= end {
                return None;
            }
            let first = next as u32;
            let (claim, len) = match content(slots, first) {
                Content::Message => {
                    let most = (end - next).min(most.into()) as u32;
                    let Some(len) = self.count_messages(slots, next, most) else { continue };
                    (Claim::Messages { first, len }, len)
                }
                Content::Corrupt => (Claim::Corrupt(first), 1),
                Content::Cancelled => (Claim::Skipped(first), 1),
                _ if end != END_UNKNOWN => (Claim::Skipped(first), 1),
                // An empty slot can be skipped only after the producer has finished. Before that, a
                // slow sender may still fill it.
                _ if memory.finished.load(Acquire) => {
                    self.find_end(slots);
                    continue;
                }
                // Others have read the slot meanwhile, and a sender may have used it again.
                _ if self.next.load(Relaxed) != next => continue,
                _ => return None,
            };
            if self.next.compare_exchange(next, next + u64::from(len), Release, Relaxed).is_ok() {
                return Some(claim);
            }
        }
    }

    /// The length of the run of messages that starts with the one at `next`, or `None` if another
    /// consumer has claimed that one.
    fn count_messages(&self, slots: Slots<'_>, next: u64, most: u32) -> Option<u32> {
        let (first, mut len) = (next as u32, 1);
        loop {
            let stop = most.min(len + SCAN_STEP);
            slots.prefetch_headers(first.wrapping_add(stop), SCAN_STEP.min(most - stop));
            let is_gap =
                |&ahead: &u32| content(slots, first.wrapping_add(ahead)) != Content::Message;
            len = (len..stop).find(is_gap).unwrap_or(stop);
            if len < stop || len == most {
                return Some(len);
            }
            if self.next.load(Relaxed) != next {
                return None;
            }
        }
    }

    /// Sets `end`, unless another consumer has. The caller has seen the ring finished.
    #[cold]
    fn find_end(&self, slots: Slots<'_>) {
        // The caller's value is from before the finish, and may be laps behind the last message.
        let next = self.next.load(Acquire);
        let end = next + u64::from(used_tickets(slots, next as u32));
        _ = self.end.compare_exchange(END_UNKNOWN, end, Release, Relaxed);
    }
}
