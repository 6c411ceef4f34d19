//! Messages, borrowed from the slots that they arrived in.

use std::sync::atomic::Ordering::Relaxed;

use crate::layout::{SMALL_BYTES, Tag};
use crate::memory::Slots;
use crate::{Consumer, SharedConsumer};

/// How many messages ahead of the reader payloads are fetched.
const PREFETCH_AHEAD: u32 = 8;

/// A payload, with two numbers that are the sender's to define.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Who sent it.
    pub source: u32,
    /// What it is. Device-side marks and spans use 255.
    pub kind: u8,
    /// Its bytes. A received payload is aligned to 8 bytes, or to 16 if it is longer than 8.
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// A message to send.
    #[inline]
    pub fn new(source: u32, kind: u8, payload: &'a [u8]) -> Self {
        Self { source, kind, payload }
    }

    /// Its tag, once its length is known to fit a slot.
    pub(crate) fn tag(&self) -> Tag {
        Tag::new(self.source, self.kind, self.payload.len() as u16)
    }
}

/// Consecutive messages. Dropping it gives their slots back to the senders, read or not.
#[derive(Debug)]
#[must_use = "dropping a batch discards its messages"]
pub struct Batch<'a> {
    reader: Reader<'a>,
    len: u32,
}

/// The consumer that a batch is from.
#[derive(Debug)]
pub(crate) enum Reader<'a> {
    Single(&'a mut Consumer),
    Shared(&'a mut SharedConsumer),
}

impl<'a> Batch<'a> {
    /// # Safety
    ///
    /// The consumer must have seen the `len` tickets from its position published, and a shared one
    /// must have claimed them.
    #[inline]
    pub(crate) unsafe fn new(reader: Reader<'a>, len: u32) -> Self {
        Self { reader, len }
    }

    /// How many messages it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its messages, oldest first.
    #[inline]
    pub fn iter(&self) -> Messages<'_> {
        let (slots, ticket) = match &self.reader {
            Reader::Single(consumer) => consumer.position(),
            Reader::Shared(consumer) => consumer.position(),
        };
        Messages { slots, ticket, left: self.len }
    }

    /// Visits its messages, and returns how many there were.
    #[inline]
    pub(crate) fn visit(self, visit: impl FnMut(Message<'_>)) -> usize {
        self.iter().for_each(visit);
        self.len()
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.len > 0 {
            match &mut self.reader {
                Reader::Single(consumer) => consumer.receive(self.len),
                Reader::Shared(consumer) => consumer.receive(),
            }
        }
    }
}

impl<'a> IntoIterator for &'a Batch<'_> {
    type Item = Message<'a>;
    type IntoIter = Messages<'a>;

    #[inline]
    fn into_iter(self) -> Messages<'a> {
        self.iter()
    }
}

/// The messages of a [`MessageBatch`](crate::MessageBatch).
#[derive(Clone, Debug)]
pub struct Messages<'a> {
    slots: Slots<'a>,
    ticket: u32,
    left: u32,
}

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    #[inline]
    fn next(&mut self) -> Option<Message<'a>> {
        self.left = self.left.checked_sub(1)?;
        // The consumer acquired this tag when it made the batch.
        let tag = Tag(self.slots.tag(self.ticket).load(Relaxed));
        let length = tag.length().into();
        if length > SMALL_BYTES && self.left >= PREFETCH_AHEAD {
            // A guess that the message ahead is as long as this one.
            self.slots.prefetch(self.ticket.wrapping_add(PREFETCH_AHEAD), length);
        }
        // SAFETY: the ticket is published, and the batch that we borrow has not released it.
        let payload = unsafe { self.slots.read(self.ticket, length) };
        self.ticket = self.ticket.wrapping_add(1);
        Some(Message::new(tag.source(), tag.kind(), payload))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl ExactSizeIterator for Messages<'_> {}

/// Starts to fetch the first payloads of a batch, which [`Messages`] does not fetch ahead. A single
/// consumer needs no such help: the processor fetches what follows its last batch.
#[inline]
pub(crate) fn prefetch_start(slots: Slots<'_>, first: u32, len: u32) {
    let length = Tag(slots.tag(first).load(Relaxed)).length().into();
    for ahead in 0..len.min(PREFETCH_AHEAD) {
        slots.prefetch(first.wrapping_add(ahead), length);
    }
}
