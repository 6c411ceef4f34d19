//! Tickets, slots and tags: the arithmetic that the host shares with `ring.cuh`.
//!
//! Every message gets a 32-bit sequence number, its *ticket*. The ticket's low bits select a
//! *slot*, and the next 8 bits are its *lap*: how many times the ring has wrapped. A sender
//! publishes a message by storing a *tag*, which includes the lap, in the slot's header. The
//! consumer *releases* tickets in order once it has read them, which frees their slots for the next
//! lap.
//!
//! With 4 slots, ticket 9 is slot 1 in lap 2. A consumer that waits for ticket 9 ignores slot 1
//! while its tag still says lap 1.

use crate::Error;

/// The longest payload that travels in its slot's header.
pub(crate) const SMALL_BYTES: usize = 8;
/// Set beside the released ticket once the consumer is gone.
pub(crate) const CLOSED: u64 = 1 << 32;

const LENGTH_RESERVED: u16 = 0xffff;
const LENGTH_CANCELLED: u16 = 0xfffe;

/// A ring's dimensions. Messages take consecutive 32-bit tickets, whose low bits are the slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) capacity_log2: u32,
    pub(crate) slot_bytes: usize,
}

impl Shape {
    pub(crate) fn new(capacity: usize, slot_bytes: usize) -> Result<Self, Error> {
        // The limit leaves a ticket 8 bits for its lap.
        if !capacity.is_power_of_two() || capacity > 1 << 24 {
            return Err(Error::Capacity(capacity));
        }
        if !slot_bytes.is_power_of_two() || !(16..=1 << 15).contains(&slot_bytes) {
            return Err(Error::SlotBytes(slot_bytes));
        }
        match capacity as u64 * slot_bytes as u64 {
            bytes if bytes > 1 << 32 => Err(Error::RingBytes(bytes)),
            _ => Ok(Self { capacity_log2: capacity.ilog2(), slot_bytes }),
        }
    }

    #[inline]
    pub(crate) fn capacity(self) -> u32 {
        1 << self.capacity_log2
    }

    /// The first ticket is one lap before the 32-bit wraparound. So zeroed memory does not look
    /// like a message of the first lap, and every ring wraps early in its life, where tests
    /// exercise it.
    pub(crate) fn first_ticket(self) -> u32 {
        self.capacity().wrapping_neg()
    }

    #[inline]
    pub(crate) fn slot(self, ticket: u32) -> usize {
        (ticket & (self.capacity() - 1)) as usize
    }

    #[inline]
    fn lap(self, ticket: u32) -> u8 {
        (ticket >> self.capacity_log2) as u8
    }

    pub(crate) fn check_length(self, length: usize) -> Result<(), Error> {
        let limit = self.slot_bytes;
        if length > limit { Err(Error::TooLong { length, limit }) } else { Ok(()) }
    }
}

/// The word that publishes a slot: `source:32 | length:16 | kind:8 | lap:8`, from the lowest bit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tag(pub(crate) u64);

/// What a slot holds for one ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Nothing,
    Reserved,
    Cancelled,
    Message,
    Corrupt,
}

impl Tag {
    pub(crate) const RESERVED: Self = Self::new(0, 0, LENGTH_RESERVED);
    pub(crate) const CANCELLED: Self = Self::new(0, 0, LENGTH_CANCELLED);

    pub(crate) const fn new(source: u32, kind: u8, length: u16) -> Self {
        Self(source as u64 | (length as u64) << 32 | (kind as u64) << 48)
    }

    pub(crate) fn for_ticket(self, shape: Shape, ticket: u32) -> Self {
        Self(self.0 | u64::from(shape.lap(ticket)) << 56)
    }

    #[inline]
    pub(crate) fn source(self) -> u32 {
        self.0 as u32
    }

    #[inline]
    pub(crate) fn length(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline]
    pub(crate) fn kind(self) -> u8 {
        (self.0 >> 48) as u8
    }

    #[inline]
    pub(crate) fn content(self, shape: Shape, ticket: u32) -> Content {
        match self.length() {
            _ if (self.0 >> 56) as u8 != shape.lap(ticket) => Content::Nothing,
            length if usize::from(length) <= shape.slot_bytes => Content::Message,
            LENGTH_RESERVED => Content::Reserved,
            LENGTH_CANCELLED => Content::Cancelled,
            _ => Content::Corrupt,
        }
    }
}
