//! Several consumers of one ring, through the CPU producer.
#![allow(unexpected_cfgs, reason = "`--cfg loom` builds the model instead")]
#![cfg(not(loom))]

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;
use std::{mem, thread};

use cupti_ring::{
    Config, Counts, CpuProducer, Error, Message, MessageBatch, SharedConsumer, WaitError, WhenFull,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TIMEOUT: Duration = Duration::from_secs(600);
const SENDERS: u32 = 3;
const EACH: u32 = 3000;

/// A ring that drops when it is full.
fn ring<const N: usize>(capacity: usize) -> (CpuProducer, [SharedConsumer; N]) {
    let config = Config::new().capacity(capacity).slot_bytes(16).when_full(WhenFull::Drop);
    let (producer, consumer) = config.cpu().unwrap();
    (producer, consumer.split(N).try_into().unwrap())
}

/// Sends a message from each of `sources`, and returns how many fitted.
fn send(producer: &CpuProducer, sources: Range<u32>) -> usize {
    let fits = |&source: &u32| producer.send(Message::new(source, 0, &[source as u8; 16])).is_ok();
    sources.filter(fits).count()
}

fn source(message: Message<'_>) -> u32 {
    assert_eq!(message.payload, [message.source as u8; 16]);
    message.source
}

fn sources(batch: &MessageBatch<'_>) -> Vec<u32> {
    batch.iter().map(source).collect()
}

fn drain(consumer: &mut SharedConsumer) -> Vec<u32> {
    let mut sources = Vec::new();
    consumer.drain(|message| sources.push(source(message)));
    sources
}

/// A serial number, then from 0 to 60 bytes that depend on it and on the sender.
fn payload(sender: u32, serial: u32) -> Vec<u8> {
    let filler = (0..serial % 61).map(|index| (sender + serial + index) as u8);
    serial.to_le_bytes().into_iter().chain(filler).collect()
}

/// Checks the bytes and order of up to `batches` batches, and returns their senders and serials.
fn read(consumer: &mut SharedConsumer, batches: usize) -> Vec<(u32, u32)> {
    let (mut seen, mut next) = (Vec::new(), [0; SENDERS as usize]);
    for _ in 0..batches {
        let Ok(batch) = consumer.wait(TIMEOUT) else { break };
        for message in &batch {
            let serial = u32::from_le_bytes(*message.payload.first_chunk().unwrap());
            assert_eq!(message.payload, payload(message.source, serial));
            assert!(serial >= mem::replace(&mut next[message.source as usize], serial + 1));
            seen.push((message.source, serial));
        }
    }
    seen
}

/// Runs several senders against four consumers, one of which leaves early.
fn exchange(config: Config) -> Counts {
    let (producer, consumer) = config.slot_bytes(64).cpu().unwrap();
    let [mut first, mut second, mut third, mut leaver] = consumer.split(4).try_into().unwrap();
    for sender in 0..SENDERS {
        let producer = producer.clone();
        thread::spawn(move || {
            let payloads: Vec<_> = (0..EACH).map(|serial| payload(sender, serial)).collect();
            let messages: Vec<_> = payloads.iter().map(|it| Message::new(sender, 1, it)).collect();
            messages.chunks(1 + 90 * sender as usize).for_each(|some| _ = producer.send_all(some));
        });
    }
    drop(producer);
    let seen = thread::scope(|scope| {
        let leaver = scope.spawn(move || read(&mut leaver, 3));
        let readers = [&mut first, &mut second, &mut third]
            .map(|consumer| scope.spawn(|| read(consumer, usize::MAX)));
        Vec::from_iter(readers.into_iter().chain([leaver]).flat_map(|it| it.join().unwrap()))
    });
    assert!(first.is_finished());
    assert_eq!(HashSet::<_>::from_iter(&seen).len(), seen.len());
    assert_eq!(first.counts().received, seen.len() as u64);
    first.counts()
}

#[test]
fn each_message_goes_to_one_consumer_and_each_consumer_reads_in_order() {
    for capacity in [32, 4096] {
        let counts = exchange(Config::new().capacity(capacity).when_full(WhenFull::Wait(TIMEOUT)));
        assert_eq!((counts.received, counts.dropped), ((SENDERS * EACH).into(), 0));
    }
}

#[test]
fn received_and_dropped_add_up_to_sent() {
    let counts = exchange(Config::new().capacity(32).when_full(WhenFull::Drop));
    assert_eq!(counts.received + counts.dropped, (SENDERS * EACH).into());
}

#[test]
fn a_long_batch_ends_at_its_limit_or_at_the_first_unpublished_slot() {
    for published in [1, 64, 65, 66, 129, 1023, 1024, 1025] {
        let (producer, [mut consumer, _]) = ring(1 << 14);
        send(&producer, 0..published);
        let _unpublished = producer.reserve().unwrap();
        send(&producer, 0..100);
        assert_eq!(sources(&consumer.poll()), Vec::from_iter(0..published.min(1024)));
    }
}

#[test]
fn a_kept_batch_costs_senders_their_time_out_and_stops_no_other_consumer() {
    let config = Config::new().capacity(8).when_full(WhenFull::Wait(Duration::from_millis(1)));
    let (producer, consumer) = config.cpu().unwrap();
    let [mut stopped, mut other] = consumer.split(2).try_into().unwrap();
    send(&producer, 0..8);
    let kept = stopped.poll();
    assert_eq!(drain(&mut other), Vec::from_iter(1..8));
    assert_eq!(send(&producer, 8..10), 0);
    assert_eq!(other.wait(Duration::ZERO).unwrap_err(), WaitError::TimedOut);
    drop(producer);
    assert_eq!(other.wait(TIMEOUT).unwrap_err(), WaitError::Finished);
    assert_eq!(sources(&kept), [0]);
    drop(kept);
    assert_eq!((other.counts().received, other.counts().dropped), (8, 2));
}

#[test]
fn a_consumer_that_panics_gives_its_batch_back() {
    let (producer, [mut failing, mut other]) = ring(16);
    send(&producer, 0..16);
    thread::spawn(move || failing.drain(|_| panic!("a bad handler"))).join().unwrap_err();
    assert_eq!(drain(&mut other), Vec::from_iter(2..16));
    assert_eq!(send(&producer, 0..17), 16);
    assert_eq!(other.counts().received, 16);
}

#[test]
fn a_leaked_batch_is_released_by_the_next_read_or_with_its_consumer() {
    let (producer, [mut leaking, mut other]) = ring(2);
    send(&producer, 0..2);
    mem::forget(leaking.poll());
    assert_eq!(send(&producer, 2..4), 0);
    mem::forget(leaking.poll());
    assert_eq!(send(&producer, 4..6), 1);
    drop(leaking);
    assert_eq!(send(&producer, 6..8), 1);
    assert_eq!(drain(&mut other), [4, 6]);
}

#[test]
fn the_ring_closes_with_its_last_consumer() {
    let is_closed = |producer: &CpuProducer| {
        matches!(producer.send_all(&[Message::new(0, 0, &[]); 3]), Err(Error::Closed))
    };
    let (producer, [first, second]) = ring(1);
    drop(first);
    assert!(!is_closed(&producer));
    drop(second);
    assert!(is_closed(&producer));

    let (producer, []) = ring(1);
    assert!(is_closed(&producer));
}

#[test]
fn cancelled_slots_are_skipped_at_once_and_unpublished_ones_after_the_finish() {
    let (producer, [mut first, mut second]) = ring(8);
    drop(producer.reserve().unwrap());
    for source in [1, 2] {
        send(&producer, source..source + 1);
        mem::forget(producer.reserve().unwrap());
    }
    assert_eq!((drain(&mut first), drain(&mut second)), (vec![1], vec![]));
    assert_eq!(second.counts().skipped, 1);
    drop(producer);
    assert_eq!(drain(&mut second), [2]);
    assert_eq!(first.wait(TIMEOUT).unwrap_err(), WaitError::Finished);
    assert_eq!(first.counts().skipped, 3);
}

#[test]
fn a_split_goes_on_from_where_the_consumer_was() {
    let (producer, mut consumer) =
        Config::new().capacity(4).when_full(WhenFull::Drop).cpu().unwrap();
    send(&producer, 0..3);
    assert_eq!(consumer.poll().len(), 3);
    send(&producer, 3..5);
    let mut shared = consumer.split(2).remove(0);
    assert_eq!(drain(&mut shared), [3, 4]);
    assert_eq!(send(&producer, 5..10), 4);
    assert_eq!((shared.counts().received, shared.counts().dropped), (5, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    /// In each round four consumers take a batch, and drop them in some order between sends.
    #[test]
    fn senders_get_back_exactly_the_slots_before_the_oldest_batch(
        capacity_log2 in 0..7u32,
        rounds in prop::collection::vec(prop::array::uniform4((0..4usize, 0..12u32)), 0..60),
    ) {
        let capacity = 1 << capacity_log2;
        let (producer, mut consumers) = ring::<4>(capacity);
        let (mut sent, mut claimed) = (0, 0);
        for round in rounds {
            let mut held = VecDeque::new();
            for consumer in &mut consumers {
                let len = (sent - claimed).min((capacity as u32 / 16).max(1));
                held.push_back((claimed..claimed + len, consumer.poll()));
                claimed += len;
            }
            for (choice, offered) in round {
                let (expected, batch) = held.remove(choice % held.len()).unwrap();
                prop_assert_eq!(sources(&batch), Vec::from_iter(expected));
                drop(batch);
                let released = held.front().map_or(claimed, |(oldest, _)| oldest.start);
                let fitting = offered.min(released + capacity as u32 - sent);
                prop_assert_eq!(send(&producer, sent..sent + offered), fitting as usize);
                sent += fitting;
            }
        }
        prop_assert_eq!(consumers[0].counts().received, u64::from(claimed));
    }
}
