//! The protocol under loom, which tries the interleavings and the stale reads that the memory model
//! allows, and fails on any race for a payload. `.ci/checks/ring` runs it.
#![allow(unexpected_cfgs, reason = "only `--cfg loom` builds the model")]
#![cfg(loom)]

use std::mem;
use std::time::Duration;

use cupti_ring::{Config, Consumer, CpuProducer, Error, Message, SharedConsumer, WhenFull};
use loom::thread::{self, JoinHandle};

const WAIT: WhenFull = WhenFull::Wait(Duration::MAX);

fn model(capacity: usize, when_full: WhenFull, body: fn(CpuProducer, Consumer)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(move || {
        let config = Config::new().capacity(capacity).slot_bytes(16).when_full(when_full);
        let (producer, consumer) = config.cpu().unwrap();
        body(producer, consumer);
    });
}

/// Sends `values` together from a new thread.
fn send(producer: CpuProducer, values: &'static [u8]) -> JoinHandle<Result<(), Error>> {
    thread::spawn(move || {
        let payloads: Vec<_> = values.iter().map(|&value| [value; 16]).collect();
        producer.send_all(&Vec::from_iter(payloads.iter().map(|it| Message::new(0, it[0], it))))
    })
}

fn value(message: Message<'_>) -> u8 {
    assert_eq!(message.payload, [message.kind; 16]);
    message.kind
}

fn read_to_end(consumer: &mut Consumer) -> Vec<u8> {
    let mut values = Vec::new();
    while let Ok(batch) = consumer.wait(Duration::MAX) {
        values.extend(batch.iter().map(value));
    }
    values
}

#[test]
fn a_slot_is_reused_only_after_it_was_read() {
    model(2, WAIT, |producer, mut consumer| {
        send(producer, &[1, 2, 3, 4, 5]);
        assert_eq!(read_to_end(&mut consumer), [1, 2, 3, 4, 5]);
    });
}

/// The third ticket may go to a sender that never read the consumer's position itself.
#[test]
fn room_that_one_sender_found_is_safe_for_another() {
    model(2, WhenFull::Drop, |producer, mut consumer| {
        producer.send_all(&[Message::new(0, 9, &[9; 16]); 2]).unwrap();
        let senders = [send(producer.clone(), &[1]), send(producer, &[2])];
        assert_eq!(consumer.drain(|message| _ = value(message)), 2);
        let sent = senders.map(|sender| sender.join().unwrap().is_ok());
        let mut values = read_to_end(&mut consumer);
        values.sort();
        assert!(values.into_iter().eq([1, 2].into_iter().filter(|it| sent[usize::from(it - 1)])));
    });
}

#[test]
fn senders_that_give_up_leave_no_hole() {
    model(2, WhenFull::Drop, |producer, mut consumer| {
        let senders = [send(producer.clone(), &[1, 2]), send(producer.clone(), &[3, 4])];
        consumer.drain(|message| _ = value(message));
        senders.into_iter().for_each(|sender| _ = sender.join().unwrap());
        consumer.drain(|message| _ = value(message));
        let counts = consumer.counts();
        assert_eq!((counts.received + counts.dropped, counts.skipped), (4, 0));
        producer.send(Message::new(0, 5, &[5; 16])).unwrap();
        assert!(consumer.poll().iter().map(value).eq([5]));
    });
}

#[test]
fn an_old_refusal_drops_nothing_from_an_empty_ring() {
    model(2, WhenFull::Drop, |producer, mut consumer| {
        producer.send_all(&[Message::new(0, 9, &[9; 16]); 3]).unwrap_err();
        assert_eq!(consumer.poll().len(), 2);
        let senders = [send(producer.clone(), &[1]), send(producer, &[2])];
        senders.into_iter().for_each(|sender| sender.join().unwrap().unwrap());
    });
}

#[test]
fn a_consumer_that_leaves_releases_a_sender() {
    model(1, WAIT, |producer, consumer| {
        let sender = send(producer, &[1, 2]);
        drop(consumer);
        assert!(matches!(sender.join().unwrap(), Err(Error::Closed)));
    });
}

#[test]
fn a_dead_senders_slot_is_skipped_and_no_message_with_it() {
    model(4, WAIT, |producer, mut consumer| {
        send(producer.clone(), &[1, 2]);
        mem::forget(producer.reserve().unwrap());
        drop(producer);
        assert_eq!(read_to_end(&mut consumer), [1, 2]);
        assert_eq!(consumer.counts().skipped, 1);
    });
}

fn split(consumer: Consumer) -> [SharedConsumer; 2] {
    consumer.split(2).try_into().unwrap()
}

fn poll_values(consumer: &mut SharedConsumer) -> Vec<u8> {
    consumer.poll().iter().map(value).collect()
}

fn read_share(consumer: &mut SharedConsumer) -> Vec<u8> {
    let mut values = Vec::new();
    while let Ok(batch) = consumer.wait(Duration::MAX) {
        values.extend(batch.iter().map(value));
    }
    assert!(values.is_sorted() && consumer.is_finished());
    values
}

fn send_here(producer: &CpuProducer, value: u8) -> Result<(), Error> {
    producer.send(Message::new(0, value, &[value; 16]))
}

/// Either consumer may be the one that releases the other's slot.
#[test]
fn a_slot_is_reused_only_after_its_shared_consumer_read_it() {
    model(2, WhenFull::Drop, |producer, consumer| {
        [1, 2].into_iter().try_for_each(|value| send_here(&producer, value)).unwrap();
        let readers = split(consumer)
            .map(|mut consumer| thread::spawn(move || (poll_values(&mut consumer), consumer)));
        let sent =
            Vec::from_iter([3, 4].into_iter().filter(|&it| send_here(&producer, it).is_ok()));
        let [(first, mut consumer), (second, _)] = readers.map(|reader| reader.join().unwrap());
        assert!(matches!([&first[..], &second[..]], [[1], [2]] | [[2], [1]]));

        let mut rest = Vec::new();
        consumer.drain(|message| rest.push(value(message)));
        assert_eq!(rest, sent);
        // No release was lost, so the whole ring is free.
        [5, 6].into_iter().try_for_each(|value| send_here(&producer, value)).unwrap();
    });
}

#[test]
fn shared_consumers_skip_a_dead_senders_slot_once() {
    model(4, WAIT, |producer, consumer| {
        mem::forget(producer.reserve().unwrap());
        send_here(&producer, 1).unwrap();
        drop(producer);
        let [mut here, mut there] = split(consumer);
        let reader = thread::spawn(move || read_share(&mut there));
        assert_eq!([read_share(&mut here), reader.join().unwrap()].concat(), [1]);
        assert_eq!((here.counts().received, here.counts().skipped), (1, 1));
    });
}

/// The other consumer may take a lap, and the ring finish, between any two steps of the reader.
#[test]
fn a_shared_consumer_that_falls_behind_finds_the_true_end() {
    model(1, WAIT, |producer, consumer| {
        let [mut here, mut there] = split(consumer);
        let reader = thread::spawn(move || poll_values(&mut there));
        send_here(&producer, 1).unwrap();
        let mut values = poll_values(&mut here);
        send_here(&producer, 2).unwrap();
        drop(producer);
        values.extend(reader.join().unwrap());
        values.extend(read_share(&mut here));
        values.sort();
        assert_eq!(values, [1, 2]);
    });
}

/// One consumer may learn of the finish only from the end that the other has set.
#[test]
fn a_late_message_is_not_skipped_by_a_shared_consumer() {
    model(2, WAIT, |producer, consumer| {
        let [mut here, mut there] = split(consumer);
        let reader = thread::spawn(move || poll_values(&mut there));
        mem::forget(producer.reserve().unwrap());
        send_here(&producer, 1).unwrap();
        drop(producer);
        assert_eq!([read_share(&mut here), reader.join().unwrap()].concat(), [1]);
        assert_eq!(here.counts().skipped, 1);
    });
}

#[test]
fn the_last_shared_consumer_to_leave_releases_a_sender() {
    model(1, WAIT, |producer, consumer| {
        let [here, there] = split(consumer);
        thread::spawn(move || drop(there));
        let sender = send(producer, &[1, 2]);
        drop(here);
        assert!(matches!(sender.join().unwrap(), Err(Error::Closed)));
    });
}
