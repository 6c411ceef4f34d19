//! The atomic word from which senders take tickets. It mirrors `Window` in `ring_tickets.cuh`.
//!
//! The consumer's position is in host memory, which is slow for a GPU to read. So senders cache it
//! as a *window* of tickets whose slots are known to be free, and read it again only when the
//! window runs out. For example, with `end = 8` and `free = 3`:
//!
//! | step | `free` | result |
//! | --- | --- | --- |
//! | A subtracts 2 | 1 | A has tickets 5 and 6 |
//! | B subtracts 2 | -1 | B has ticket 7. It took `free` below zero, so it must refill the window |
//! | C subtracts 1 | -2 | C has nothing, and waits for the refill |
//! | B finds 4 more free slots | 3 | `end` is 12, and B also has ticket 8. C tries again |

use crate::Error;

/// The tickets that are known to be free: `end - free .. end`.
///
/// A sender takes tickets with one atomic subtraction from `free`. The part of a subtraction that
/// goes below zero yields no tickets, so a sender that gives up leaves no unfilled slot behind. The
/// one sender that takes `free` below zero refills the window.
///
/// From the lowest bit: `end:32 | generation:4 | refusing:1 | closed:1 | free:26`. `free` is
/// signed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window(pub(crate) u64);

/// Why a sender that finds the window empty should drop its message instead of waiting.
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
        let (end, generation) = (self.end().wrapping_add(room), (self.generation() + 1) & 15);
        Self(
            u64::from(end) | u64::from(generation) << 32 | flags | (u64::from(free) * Self::TICKET),
        )
    }

    pub(crate) fn end(self) -> u32 {
        self.0 as u32
    }

    /// Counts refills, modulo 16, so that a sender can tell a new refusal from an old one.
    pub(crate) fn generation(self) -> u32 {
        (self.0 >> 32) as u32 & 15
    }

    /// `None` while `free` is negative, which means that a sender is refilling the window.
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
