//! Several threads reading one ring.
//!
//! A consumer finds a run of published tickets, claims it, reads it in place, and releases it.
//! Threads meet only to claim and to release, once for each batch, and neither step takes a lock.

mod claim;
mod release;

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::claim::{Claim, Claims};
use self::release::Releases;
use crate::batch::{Reader, prefetch_start};
use crate::consumer::{drain_lap, wait_for};
use crate::memory::{Arc, Slots};
use crate::{Batch, Consumer, Counts, Message, WaitError};

/// Enough that the cache misses of a claim are small beside the reading of its messages.
const MAX_BATCH_MESSAGES: usize = 1024;
/// All consumers' batches together cover at most 1 / `RING_PARTS` of the ring. Slots are released
/// in order, so the senders need the rest to keep going while the oldest batch is read.
const RING_PARTS: usize = 4;

impl Consumer {
    /// Splits into `count` consumers that share the unread messages, one for each thread.
    ///
    /// The ring is closed when the last is dropped, so at once if `count` is 0.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use cupti_ring::{Config, Message};
    /// let (producer, consumer) = Config::new().capacity(64).cpu()?;
    /// let readers = consumer.split(4).into_iter().map(|mut consumer| {
    ///     std::thread::spawn(move || {
    ///         let mut sum = 0;
    ///         while let Ok(batch) = consumer.wait(Duration::from_secs(10)) {
    ///             sum += batch.iter().map(|message| message.source).sum::<u32>();
    ///         }
    ///         sum
    ///     })
    /// });
    /// let readers = Vec::from_iter(readers);
    /// (1..=100).try_for_each(|source| producer.send(Message::new(source, 0, &[])))?;
    /// drop(producer);
    /// assert_eq!(readers.into_iter().map(|reader| reader.join().unwrap()).sum::<u32>(), 5050);
    /// # Ok::<(), cupti_ring::Error>(())
    /// ```
    #[must_use = "dropping all the consumers closes the ring"]
    pub fn split(self, count: usize) -> Vec<SharedConsumer> {
        let (shape, next) = (self.memory().shape, self.position().1);
        let share = shape.capacity() as usize / RING_PARTS / count.max(1);
        let group = Arc::new(Group {
            claims: Claims::new(next, self.end()),
            releases: Releases::new(shape, next),
            totals: Totals::default(),
            batch_messages: share.clamp(1, MAX_BATCH_MESSAGES) as u32,
            original: self,
        });
        (0..count).map(|_| SharedConsumer { group: group.clone(), first: next, held: 0 }).collect()
    }
}

/// What the consumers of one ring have in common.
#[derive(Debug)]
struct Group {
    /// The consumer that was split. It no longer reads, but holds the counts from before the split,
    /// and closes the ring when it is dropped.
    original: Consumer,
    claims: Claims,
    releases: Releases,
    totals: Totals,
    batch_messages: u32,
}

/// The counts since the split. Every batch writes them, so they have cache lines of their own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Totals {
    received: AtomicU64,
    skipped: AtomicU64,
    corrupt: AtomicU64,
}

impl Group {
    /// Adds `len` claimed tickets to `total`, and releases them.
    fn finish(&self, first: u32, len: u32, total: &AtomicU64) {
        total.fetch_add(len.into(), Relaxed);
        self.releases.release(self.original.memory(), first, len);
    }
}

/// One of the consumers that [`Consumer::split`] makes. Each message goes to exactly one of them.
///
/// A batch is consecutive messages, and one consumer's batches come in the order of their slots. So
/// each consumer sees a sender's messages in order, with gaps where the others got them.
///
/// It holds no slot but those of its batch, so it may stop reading or be dropped at any time, and
/// the others read the rest. A batch that is kept also keeps all later slots from the senders.
#[derive(Debug)]
pub struct SharedConsumer {
    group: Arc<Group>,
    /// The first ticket of its batch.
    first: u32,
    /// How many tickets it has claimed and not released.
    held: u32,
}

impl SharedConsumer {
    /// The next messages that no other consumer has, or an empty batch if there are none.
    #[inline]
    pub fn poll(&mut self) -> Batch<'_> {
        let claimed = self.claim();
        // SAFETY: `claim` saw that many tickets published, and made them this consumer's.
        unsafe { Batch::new(Reader::Shared(self), claimed) }
    }

    /// The next messages that no other consumer has, as soon as there is one.
    ///
    /// It spins for 100 µs, and then sleeps for up to 1 ms at a time.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Batch<'_>, WaitError> {
        let claimed = wait_for(timeout, || match self.claim() {
            0 if self.is_finished() => None,
            claimed => Some(claimed),
        })?;
        // SAFETY: `claim` saw that many tickets published, and made them this consumer's.
        Ok(unsafe { Batch::new(Reader::Shared(self), claimed) })
    }

    /// Visits every message that it can get now, and returns how many there were.
    ///
    /// It stops after about a ring's worth, so it ends even if senders keep up with it.
    pub fn drain(&mut self, mut visit: impl FnMut(Message<'_>)) -> usize {
        drain_lap(self.group.original.memory().shape.capacity(), || self.poll().visit(&mut visit))
    }

    /// Whether a read has found the producer finished, and nothing is left to hand out. Other
    /// consumers may still be reading their last batches.
    pub fn is_finished(&self) -> bool {
        self.group.claims.is_finished()
    }

    /// What has become of the whole ring's messages so far, whichever consumer got them.
    ///
    /// A batch is counted when it is dropped, so these are exact once all consumers have stopped.
    pub fn counts(&self) -> Counts {
        let (mut counts, totals) = (self.group.original.counts(), &self.group.totals);
        counts.received += totals.received.load(Relaxed);
        counts.skipped += totals.skipped.load(Relaxed);
        counts.corrupt += totals.corrupt.load(Relaxed);
        counts
    }

    #[inline]
    pub(crate) fn position(&self) -> (Slots<'_>, u32) {
        (self.group.original.memory().slots(), self.first)
    }

    /// Counts and releases the batch that it holds, if any.
    pub(crate) fn receive(&mut self) {
        let (group, held) = (&*self.group, mem::take(&mut self.held));
        if held > 0 {
            group.finish(self.first, held, &group.totals.received);
        }
    }

    /// Passes over slots that will never hold a message, and claims the messages that follow.
    fn claim(&mut self) -> u32 {
        // Releases the previous batch, in case it was leaked instead of dropped.
        self.receive();
        let group = &*self.group;
        let memory = group.original.memory();
        loop {
            match group.claims.claim(memory, group.batch_messages) {
                None => return 0,
                Some(Claim::Skipped(ticket)) => group.finish(ticket, 1, &group.totals.skipped),
                Some(Claim::Corrupt(ticket)) => group.finish(ticket, 1, &group.totals.corrupt),
                Some(Claim::Messages { first, len }) => {
                    prefetch_start(memory.slots(), first, len);
                    (self.first, self.held) = (first, len);
                    return len;
                }
            }
        }
    }
}

impl Drop for SharedConsumer {
    fn drop(&mut self) {
        self.receive();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::Ordering::Release;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::layout::{Shape, Tag};

    /// A finished ring of 16 slots. A header is a length and a lap, or was never written.
    fn finished_ring(headers: &[Option<(u16, u8)>]) -> Consumer {
        let (memory, consumer) = Consumer::new(Shape::new(16, 64).unwrap()).unwrap();
        for (slot, header) in (0..).zip(headers) {
            if let &Some((length, lap)) = header {
                let tag = Tag::new(slot, 0, length).0 | u64::from(lap) << 56;
                memory.slots().tag(slot).store(tag, Release);
            }
        }
        memory.finished.store(true, Release);
        consumer
    }

    /// The sources that two consumers get by turns, and their counts.
    fn read_by_turns(consumer: Consumer) -> (Vec<u32>, Counts) {
        let (mut consumers, mut sources) = (consumer.split(2), Vec::new());
        for turn in 0.. {
            let Ok(batch) = consumers[turn % 2].wait(Duration::ZERO) else { break };
            sources.extend(batch.iter().map(|message| message.source));
        }
        assert!(consumers.iter().all(SharedConsumer::is_finished));
        (sources, consumers[1].counts())
    }

    /// A header of zeros is also that of an empty message in the second lap.
    #[test]
    fn a_slot_that_a_trap_left_unwritten_is_not_read_a_lap_later() {
        let headers = [None, Some((8, 0xff)), None, Some((65, 0xff)), Some((8, 0xff))];
        let expected = Counts { received: 2, dropped: 0, skipped: 2, corrupt: 1 };
        assert_eq!(read_by_turns(finished_ring(&headers)), (vec![1, 4], expected));

        let mut consumer = finished_ring(&headers);
        assert_eq!(consumer.poll().len(), 1);
        assert_eq!(read_by_turns(consumer), (vec![4], expected));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn any_headers_are_read_as_a_single_consumer_reads_them(
            headers in prop::array::uniform16(prop::option::weighted(0.9, (
                prop_oneof![3 => 0..80u16, 1 => 0xfffd..=0xffffu16],
                prop_oneof![6 => Just(0xffu8), 1 => any::<u8>()],
            ))),
        ) {
            let (mut single, mut sources) = (finished_ring(&headers), Vec::new());
            while let Ok(batch) = single.wait(Duration::ZERO) {
                sources.extend(batch.iter().map(|message| message.source));
            }
            prop_assert_eq!(read_by_turns(finished_ring(&headers)), (sources, single.counts()));
        }
    }
}
