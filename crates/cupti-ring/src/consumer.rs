//! The reading end of a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::batch::Reader;
use crate::layout::{CLOSED, Content, Shape, Tag};
use crate::memory::{Arc, Memory, Slots, back_off};
use crate::{Batch, Error, Message, WaitError};

/// The most messages in a batch: few enough that their headers stay in the L1 cache, and that
/// senders get the slots back soon.
const BATCH_MESSAGES: u32 = 256;

/// What has become of a ring's messages so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Handed out in batches.
    pub received: u64,
    /// Refused by the ring. For a GPU this lags until its producer synchronizes or is dropped.
    pub dropped: u64,
    /// Slots that a sender took and never published, because it trapped or cancelled a reservation.
    pub skipped: u64,
    /// Slots that were passed over because their length was impossible.
    pub corrupt: u64,
}

/// Reads a ring's messages in the order of their slots. Dropping it releases waiting senders.
///
/// Where one thread is too slow, [`split`](Self::split) it.
#[derive(Debug)]
pub struct Consumer {
    memory: Arc<Memory>,
    /// The first unread ticket.
    next: u32,
    /// The ticket after the last one used, known once the producer has finished.
    end: Option<u32>,
    counts: Counts,
}

impl Consumer {
    /// Allocates a ring, and returns the memory for its producer too.
    pub(crate) fn new(shape: Shape) -> Result<(Arc<Memory>, Self), Error> {
        let (memory, next) = (Arc::new(Memory::new(shape)?), shape.first_ticket());
        memory.released().store(next.into(), Relaxed);
        Ok((memory.clone(), Self { memory, next, end: None, counts: Counts::default() }))
    }

    /// The next messages, or an empty batch if none is there.
    #[inline]
    pub fn poll(&mut self) -> Batch<'_> {
        let ready = self.ready();
        // SAFETY: `ready` saw that many tickets published.
        unsafe { Batch::new(Reader::Single(self), ready) }
    }

    /// The next messages, as soon as there is one.
    ///
    /// It spins for 100 µs, and then sleeps for up to 1 ms at a time.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Batch<'_>, WaitError> {
        let ready = wait_for(timeout, || match self.ready() {
            0 if self.is_finished() => None,
            ready => Some(ready),
        })?;
        // SAFETY: `ready` saw that many tickets published.
        Ok(unsafe { Batch::new(Reader::Single(self), ready) })
    }

    /// Visits every message that can be read now, and returns how many there were.
    ///
    /// It stops after about one lap, so it ends even if senders keep up with it.
    pub fn drain(&mut self, mut visit: impl FnMut(Message<'_>)) -> usize {
        drain_lap(self.memory.shape.capacity(), || self.poll().visit(&mut visit))
    }

    /// Whether a read has found the producer finished, and nothing left.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.end == Some(self.next)
    }

    /// What has become of the messages so far.
    pub fn counts(&self) -> Counts {
        Counts { dropped: self.memory.dropped().load(Relaxed), ..self.counts }
    }

    #[inline]
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(crate) fn end(&self) -> Option<u32> {
        self.end
    }

    #[inline]
    pub(crate) fn position(&self) -> (Slots<'_>, u32) {
        (self.memory.slots(), self.next)
    }

    #[inline]
    pub(crate) fn receive(&mut self, count: u32) {
        self.counts.received += u64::from(count);
        self.release(count);
    }

    #[inline]
    fn release(&mut self, count: u32) {
        self.next = self.next.wrapping_add(count);
        self.memory.released().store(self.next.into(), Release);
    }

    /// Passes over slots that will never hold a message, and counts the messages that follow.
    fn ready(&mut self) -> u32 {
        let capacity = self.memory.shape.capacity();
        while !self.is_finished() {
            let (slots, next) = self.position();
            let content = move |ahead| content(slots, next.wrapping_add(ahead));
            match content(0) {
                Content::Message => {
                    let left = self.end.map_or(capacity, |end| end.wrapping_sub(self.next));
                    let most = left.min(BATCH_MESSAGES);
                    let gap = (1..most).find(|&ahead| content(ahead) != Content::Message);
                    return gap.unwrap_or(most);
                }
                Content::Corrupt => self.counts.corrupt += 1,
                Content::Cancelled => self.counts.skipped += 1,
                _ if self.end.is_some() => self.counts.skipped += 1,
                // An empty slot can be skipped only after the producer has finished. Before that, a
                // slow sender may still fill it.
                _ if self.memory.finished.load(Acquire) => {
                    self.end = Some(next.wrapping_add(used_tickets(slots, next)));
                    continue;
                }
                _ => break,
            }
            self.release(1);
        }
        0
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.memory.released().store(u64::from(self.next) | CLOSED, Release);
    }
}

/// Asks `ready` until it has some messages, and returns how many. `None` means that none will come.
#[inline]
pub(crate) fn wait_for(
    timeout: Duration,
    mut ready: impl FnMut() -> Option<u32>,
) -> Result<u32, WaitError> {
    let mut since = None;
    loop {
        let ready = ready().ok_or(WaitError::Finished)?;
        if ready > 0 {
            return Ok(ready);
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        if waited >= timeout {
            return Err(WaitError::TimedOut);
        }
        back_off(waited);
    }
}

/// Calls `read` until it reads no message, or `capacity` in all, and returns how many it read.
#[inline]
pub(crate) fn drain_lap(capacity: u32, mut read: impl FnMut() -> usize) -> usize {
    let mut count = 0;
    while count < capacity as usize {
        match read() {
            0 => break,
            more => count += more,
        }
    }
    count
}

/// How many tickets of a finished ring lie from `next` to the last one that has a header.
pub(crate) fn used_tickets(slots: Slots<'_>, next: u32) -> u32 {
    let is_used = |&ahead: &u32| content(slots, next.wrapping_add(ahead)) != Content::Nothing;
    (0..slots.shape.capacity()).rfind(is_used).map_or(0, |last| last + 1)
}

/// What a ticket's slot holds. If that is a message, its payload may be read afterwards.
#[inline]
pub(crate) fn content(slots: Slots<'_>, ticket: u32) -> Content {
    Tag(slots.tag(ticket).load(Acquire)).content(slots.shape, ticket)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_corrupt_length_is_counted_and_the_next_message_read() {
        let shape = Shape::new(4, 16).unwrap();
        let (memory, mut consumer) = Consumer::new(shape).unwrap();
        for (ticket, length) in (shape.first_ticket()..).zip([17, 16]) {
            memory
                .slots()
                .tag(ticket)
                .store(Tag::new(7, 0, length).for_ticket(shape, ticket).0, Release);
        }
        assert_eq!(consumer.drain(|message| assert_eq!(message.payload.len(), 16)), 1);
        assert_eq!(consumer.counts().corrupt, 1);
    }

    #[test]
    fn a_length_that_changes_under_a_batch_is_cut_to_the_slot() {
        let shape = Shape::new(1, 16).unwrap();
        let (memory, mut consumer) = Consumer::new(shape).unwrap();
        memory
            .slots()
            .tag(0)
            .store(Tag::new(0, 0, 9).for_ticket(shape, shape.first_ticket()).0, Release);
        let batch = consumer.poll();
        memory.slots().tag(0).store(Tag::new(0, 0, 60_000).0, Release);
        assert_eq!(batch.iter().map(|message| message.payload.len()).sum::<usize>(), 16);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn any_headers_are_read_inside_the_ring_and_to_an_end(
            headers in prop::array::uniform8((
                prop_oneof![0..80u16, 0xfffd..=0xffffu16, any::<u16>()],
                prop_oneof![Just(0xffu8), Just(0), any::<u8>()],
            )),
        ) {
            let (memory, mut consumer) = Consumer::new(Shape::new(8, 64).unwrap()).unwrap();
            for (slot, (length, lap)) in (0..).zip(headers) {
                memory.slots().tag(slot).store(Tag::new(1, 2, length).0 | u64::from(lap) << 56, Release);
            }
            memory.finished.store(true, Release);
            let slots_end = memory.pages.start().wrapping_add(memory.slots_at + 8 * 64);
            while let Ok(batch) = consumer.wait(Duration::ZERO) {
                for Message { payload, .. } in &batch {
                    prop_assert!(payload.len() <= 64 && payload.as_ptr_range().end <= slots_end);
                }
            }
            prop_assert!(consumer.is_finished());
        }
    }
}
