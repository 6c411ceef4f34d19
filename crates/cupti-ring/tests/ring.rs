//! The protocol, through the CPU producer.
#![allow(unexpected_cfgs, reason = "`--cfg loom` builds the model instead")]
#![cfg(not(loom))]

use std::collections::VecDeque;
use std::time::Duration;
use std::{mem, thread};

use cupti_ring::{Config, Consumer, Error, Message, WaitError, WhenFull};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TIMEOUT: Duration = Duration::from_secs(600);
const THREADS: u32 = 4;
const EACH: u32 = 3000;

fn numbered(source: u32) -> Message<'static> {
    Message::new(source, 0, b"a payload with a slot")
}

fn sources(consumer: &mut Consumer) -> Vec<u32> {
    let mut sources = Vec::new();
    consumer.drain(|message| sources.push(message.source));
    sources
}

/// A serial number, then from 0 to 60 bytes that depend on it and on the thread.
fn payload(thread: u32, serial: u32) -> Vec<u8> {
    let filler = (0..serial % 61).map(|index| (thread + serial + index) as u8);
    serial.to_le_bytes().into_iter().chain(filler).collect()
}

/// Runs several senders against one consumer, which checks each thread's bytes and order.
fn storm(config: Config) -> Consumer {
    let (producer, mut consumer) = config.slot_bytes(64).cpu().unwrap();
    for thread in 0..THREADS {
        let producer = producer.clone();
        thread::spawn(move || {
            let payloads: Vec<_> = (0..EACH).map(|serial| payload(thread, serial)).collect();
            let messages: Vec<_> = payloads.iter().map(|it| Message::new(thread, 1, it)).collect();
            messages.chunks(1 + 13 * thread as usize).for_each(|some| _ = producer.send_all(some));
        });
    }
    drop(producer);
    let mut next = [0; THREADS as usize];
    while let Ok(batch) = consumer.wait(TIMEOUT) {
        for message in &batch {
            let serial = u32::from_le_bytes(*message.payload.first_chunk().unwrap());
            assert_eq!(message.payload, payload(message.source, serial));
            assert!(serial >= mem::replace(&mut next[message.source as usize], serial + 1));
        }
    }
    assert!(consumer.is_finished());
    consumer
}

#[test]
fn waiting_senders_deliver_everything_once_and_in_order() {
    let counts = storm(Config::new().capacity(32).when_full(WhenFull::Wait(TIMEOUT))).counts();
    assert_eq!((counts.received, counts.dropped), ((THREADS * EACH).into(), 0));
}

#[test]
fn received_and_dropped_add_up_to_sent() {
    let counts = storm(Config::new().capacity(8).when_full(WhenFull::Drop)).counts();
    assert_eq!(counts.received + counts.dropped, (THREADS * EACH).into());
}

#[test]
fn a_time_out_leaves_no_hole() {
    let config = Config::new().capacity(2).when_full(WhenFull::Wait(Duration::from_millis(5)));
    let (producer, mut consumer) = config.cpu().unwrap();
    assert!(matches!(producer.send_all(&[1, 2, 3].map(numbered)), Err(Error::Full)));
    assert!(matches!(producer.reserve(), Err(Error::Full)));
    assert_eq!(sources(&mut consumer), [1, 2]);
    producer.send(numbered(4)).unwrap();
    assert_eq!(sources(&mut consumer), [4]);
    assert_eq!((consumer.counts().dropped, consumer.counts().skipped), (2, 0));
}

#[test]
fn dropping_the_consumer_releases_a_waiting_sender() {
    let config = Config::new().capacity(1).when_full(WhenFull::Wait(Duration::MAX));
    let (producer, mut consumer) = config.cpu().unwrap();
    let sender = thread::spawn(move || producer.send_all(&[1, 2, 3].map(numbered)));
    assert_eq!(consumer.wait(Duration::MAX).unwrap().len(), 1);
    drop(consumer);
    assert!(matches!(sender.join().unwrap(), Err(Error::Closed)));
}

#[test]
fn unpublished_slots_are_skipped_only_once_the_producer_has_finished() {
    let (producer, mut consumer) = Config::new().capacity(8).cpu().unwrap();
    for source in [1, 2] {
        producer.send(numbered(source)).unwrap();
        mem::forget(producer.reserve().unwrap());
    }
    assert_eq!(sources(&mut consumer), [1]);
    assert_eq!(consumer.wait(Duration::from_millis(1)).unwrap_err(), WaitError::TimedOut);
    drop(producer);
    assert_eq!(sources(&mut consumer), [2]);
    assert_eq!(consumer.wait(TIMEOUT).unwrap_err(), WaitError::Finished);
    assert_eq!(consumer.counts().skipped, 2);
}

#[test]
fn a_reservation_keeps_its_place_or_gives_it_up() {
    let (producer, mut consumer) = Config::new().slot_bytes(32).cpu().unwrap();
    let [first, second, third] = [(); 3].map(|()| producer.reserve().unwrap());
    producer.send(numbered(4)).unwrap();
    drop(second);
    assert!(matches!(third.send(Message::new(3, 0, &[0; 33])), Err(Error::TooLong { .. })));
    assert!(consumer.poll().is_empty());
    first.send(numbered(1)).unwrap();
    assert_eq!(sources(&mut consumer), [1, 4]);
    assert_eq!((consumer.counts().skipped, consumer.counts().dropped), (2, 1));
}

#[test]
fn a_borrowed_batch_is_not_overwritten() {
    let (producer, mut consumer) =
        Config::new().capacity(1).when_full(WhenFull::Drop).cpu().unwrap();
    producer.send(numbered(1)).unwrap();
    let batch = consumer.poll();
    assert!(matches!(producer.send(Message::new(2, 0, &[9; 99])), Err(Error::Full)));
    assert!(batch.iter().eq([numbered(1)]));
}

#[test]
fn bad_sizes_are_typed_errors() {
    for capacity in [0, 3, 1 << 25, usize::MAX] {
        assert!(matches!(Config::new().capacity(capacity).cpu(), Err(Error::Capacity(_))));
    }
    for bytes in [0, 8, 100, 1 << 16] {
        assert!(matches!(Config::new().slot_bytes(bytes).cpu(), Err(Error::SlotBytes(_))));
    }
    let huge = Config::new().capacity(1 << 24).slot_bytes(512);
    assert!(matches!(huge.cpu(), Err(Error::RingBytes(_))));

    let (producer, mut consumer) = Config::new().cpu().unwrap();
    let error = producer.send_all(&[numbered(1), Message::new(2, 0, &[0; 257])]).unwrap_err();
    assert_eq!(error.to_string(), "a payload of 257 bytes is too long: the limit is 256");
    assert!(consumer.poll().is_empty());
}

#[test]
#[cfg(feature = "gpu")]
fn a_missing_gpu_is_a_typed_error() {
    let error = Config::new().gpu(usize::MAX).unwrap_err();
    assert!(matches!(error, Error::NoSuchDevice { .. } | Error::Cuda(_)), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn a_dropping_ring_is_a_bounded_queue(
        capacity_log2 in 0..4u32,
        steps in prop::collection::vec((prop::collection::vec(0..=32usize, 0..6), any::<bool>()), 0..400),
    ) {
        let (capacity, bytes) = (1 << capacity_log2, Vec::from_iter(0..=255u8));
        let config = Config::new().capacity(capacity).slot_bytes(32).when_full(WhenFull::Drop);
        let (producer, mut consumer) = config.cpu().unwrap();
        let (mut queue, mut dropped) = (VecDeque::new(), 0);
        for (step, (lengths, read)) in steps.into_iter().enumerate() {
            let message = |&length| Message::new(!(step as u32), step as u8, &bytes[step % 200..][..length]);
            let messages: Vec<_> = lengths.iter().map(message).collect();
            let fitting = messages.len().min(capacity - queue.len());
            prop_assert_eq!(producer.send_all(&messages).is_ok(), fitting == messages.len());
            queue.extend(messages[..fitting].iter().copied());
            dropped += (messages.len() - fitting) as u64;
            if read {
                prop_assert!(consumer.poll().iter().eq(queue.drain(..)));
            }
        }
        prop_assert_eq!(consumer.counts().dropped, dropped);
    }
}
