//! The word from which senders take tickets: `Window` of `ring.cuh`.

use crate::Error;

/// The tickets that are known to be free: `end - free .. end`.
///
/// One subtraction takes some. What it takes below zero is no ticket at all, so a sender that
/// gives up leaves no hole. The one sender that takes `free` below zero opens the next window.
///
/// From the lowest bit: `end:32 | looks:4 | refusing:1 | closed:1 | free:26`, the last signed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window(pub(crate) u64);

/// Why senders that find a window spent should not wait for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Closed,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => Self::Full,
            Refusal::Closed => Self::Closed,
        }
    }
}

impl Window {
    /// What taking one ticket subtracts.
    pub(crate) const TICKET: u64 = 1 << 38;
    const REFUSING: u64 = 1 << 36;
    const CLOSED: u64 = 1 << 37;

    /// The whole first lap, which ends at ticket 0.
    pub(crate) fn first(capacity: u32) -> Self {
        Self(u64::from(capacity) * Self::TICKET)
    }

    /// The window after this one, which reaches `room` tickets further and has `free` left.
    pub(crate) fn next(self, room: u32, free: u32, refusal: Option<Refusal>) -> Self {
        let flags = match refusal {
            None => 0,
            Some(Refusal::Full) => Self::REFUSING,
            Some(Refusal::Closed) => Self::CLOSED,
        };
        let (end, looks) = (self.end().wrapping_add(room), (self.looks() + 1) & 15);
        Self(u64::from(end) | u64::from(looks) << 32 | flags | (u64::from(free) * Self::TICKET))
    }

    pub(crate) fn end(self) -> u32 {
        self.0 as u32
    }

    /// Counts the windows, so that a sender can tell a fresh refusal from an old one.
    pub(crate) fn looks(self) -> u32 {
        (self.0 >> 32) as u32 & 15
    }

    /// `None` while it is overdrawn, and so about to be replaced.
    pub(crate) fn free(self) -> Option<u32> {
        u32::try_from(self.0 as i64 >> Self::TICKET.ilog2()).ok()
    }

    pub(crate) fn refusal(self) -> Option<Refusal> {
        if self.0 & Self::CLOSED != 0 {
            Some(Refusal::Closed)
        } else {
            (self.0 & Self::REFUSING != 0).then_some(Refusal::Full)
        }
    }
}
