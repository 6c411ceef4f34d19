//! Every message arrives whole and once, or is counted as dropped.

use std::thread;
use std::time::Instant;

use anyhow::Result;
use cudarc::driver::CudaContext;
use cupti_ring::{Config, Counts, Error, Message, Verifier, WhenFull};

use super::{TIMEOUT, exchange, open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

/// Runs a self-test from a full grid, and verifies it on another thread.
fn self_test(gpu: &Gpu, config: Config, count: u64, length: usize) -> Result<(Verifier, Counts)> {
    let mut verifier = Verifier::new();
    let ((), counts) = exchange(
        open(gpu, config)?,
        |producer| Ok(producer.self_test(count, length)?),
        |batch| verifier.check(batch),
    )?;
    Ok((verifier, counts))
}

pub fn exactly_once(gpu: &Gpu, check: &mut Check, messages: u64) -> Result<()> {
    for (count, length) in [(messages, 8), (messages / 10, 21), (messages / 10, 256)] {
        let (verifier, counts) = self_test(gpu, waiting_config(4096), count, length)?;
        let what = format!("{length}-byte messages through 4096 slots");
        check.equal(format!("{what}, whole and in order"), count, verifier.good());
        let lost = verifier.bad() + counts.dropped + counts.skipped + counts.corrupt;
        check.equal(format!("{what}, bad or lost"), 0, lost);
    }
    Ok(())
}

pub fn drop_mode(gpu: &Gpu, check: &mut Check, messages: u64) -> Result<()> {
    let config = Config::new().capacity(4096).when_full(WhenFull::Drop);
    for (count, length) in [(messages, 8), (messages / 10, 256)] {
        let ((producer, consumer), mut verifier) = (open(gpu, config)?, Verifier::new());
        // Reading starts after the first dropped message, so some are dropped however fast the
        // consumer is.
        producer.self_test(count, length)?;
        let start = Instant::now();
        while consumer.counts().dropped == 0 && start.elapsed() < TIMEOUT {
            thread::yield_now();
        }
        let ((), counts) =
            exchange((producer, consumer), |_| Ok(()), |batch| verifier.check(batch))?;
        check.equal(
            format!("{length} bytes: good + dropped"),
            count,
            verifier.good() + counts.dropped,
        );
        check.equal(format!("{length} bytes: bad"), 0, verifier.bad());
        check.at_least(format!("{length} bytes: dropped"), 1, counts.dropped);
        check.at_least(format!("{length} bytes: received"), 4096, counts.received);
    }
    Ok(())
}

/// Sends one batch with metrics off and, on another stream, one with them on.
pub fn host_batch(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let bytes: Vec<_> = (0..512u32).map(|index| (index * 7) as u8).collect();
    let message = |n: usize| Message::new(!(n as u32), n as u8, &bytes[n % 251..][..n % 257]);
    let messages: Vec<_> = (0..6000).map(message).collect();
    let (first, second) = messages.split_at(2500);

    let (mut expected, mut matching) = (messages.iter(), 0);
    let stream = gpu.context.new_stream()?;
    let ((metrics, on_stream), counts) = exchange(
        open(gpu, waiting_config(64))?,
        |mut producer| {
            producer.send(first)?;
            producer.send(&[])?;
            producer.set_stream(stream.clone())?;
            producer.set_metrics(true);
            producer.send(second)?;
            Ok((producer.synchronize()?, *producer.stream() == stream))
        },
        |batch| matching += batch.iter().filter(|found| expected.next() == Some(found)).count(),
    )?;
    check.equal("received", messages.len() as u64, counts.received);
    check.equal("equal to what was sent, in order", messages.len(), matching);
    check.equal("uses the stream that was set", true, on_stream);
    check.equal("metered messages", second.len() as u64, metrics.messages);
    let bytes = second.iter().map(|message| message.payload.len() as u64).sum();
    check.equal("metered bytes", bytes, metrics.bytes);
    check.equal("metered drops", 0, metrics.dropped);
    check.at_least("metered cycles", 1, metrics.cycles);
    Ok(())
}

pub fn typed_errors(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let mut refuses = |what, error: Option<Error>, is_right: fn(&Error) -> bool| {
        let found = error.as_ref().map_or("no error".into(), Error::to_string);
        check.holds(what, "its own error", found, error.as_ref().is_some_and(is_right));
    };
    let error = Config::new().gpu(4096).err();
    refuses("a bad device", error, |error| matches!(error, Error::NoSuchDevice { .. }));
    let error = Config::new().capacity(1000).gpu(gpu.context.ordinal()).err();
    refuses("a bad capacity", error, |error| matches!(error, Error::Capacity(1000)));

    let (mut producer, mut consumer) = Config::new().gpu(gpu.context.ordinal())?;
    let error = producer.send(&[Message::new(0, 0, &[]), Message::new(0, 0, &[0; 257])]).err();
    refuses("a long payload", error, |error| matches!(error, Error::TooLong { .. }));
    let foreign = CudaContext::new_non_primary(gpu.context.ordinal(), 0)?.default_stream();
    let error = producer.set_stream(foreign).err();
    refuses("a foreign stream", error, |error| matches!(error, Error::ForeignStream));
    producer.synchronize()?;
    check.equal("messages sent all the same", 0, consumer.poll().len());
    Ok(())
}
