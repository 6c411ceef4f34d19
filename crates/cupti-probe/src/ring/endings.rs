//! When the producer or the consumer of a ring fails, the other side ends cleanly.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cupti_ring::{Config, Message, Verifier, WaitError, WhenFull};

use super::kernels::{CheckKernels, grid};
use super::{TIMEOUT, exchange, open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

/// The index of `Status::Closed`.
const CLOSED: usize = 2;

/// Whether the payload holds the message's source twice. The hanging and trapping kernels send that.
fn is_whole(message: Message<'_>) -> bool {
    message.payload == u64::from(message.source).to_le_bytes().repeat(2)
}

pub fn slow_consumer(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let (count, mut verifier) = (30_000, Verifier::new());
    let (metrics, _) = exchange(
        open(gpu, waiting_config(256))?,
        |mut producer| {
            producer.set_metrics(true);
            producer.self_test(count, 100)?;
            Ok(producer.synchronize()?)
        },
        |batch| {
            // The payload is read after the sleep, to catch a slot that was reused too early.
            thread::sleep(Duration::from_micros(500));
            verifier.check(batch);
        },
    )?;
    check.equal("good and bad", (count, 0), (verifier.good(), verifier.bad()));
    check.equal("dropped", 0, metrics.dropped);
    check.at_least("waits", 1, metrics.waits);
    Ok(())
}

pub fn stalled_consumer(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let (count, timeout) = (2_000_000, Duration::from_millis(100));
    let config = Config::new().capacity(1024).when_full(WhenFull::Wait(timeout));
    let (producer, mut consumer) = open(gpu, config)?;
    let start = Instant::now();
    producer.self_test(count, 64)?;
    producer.synchronize()?;
    check.at_least("the kernel waits", timeout, start.elapsed());
    check.equal("dropped", count - 1024, consumer.counts().dropped);

    for what in ["good messages kept", "good messages once there is room again"] {
        let mut verifier = Verifier::new();
        consumer.drain(|message| verifier.check([message]));
        check.equal(what, 1024, verifier.good());
        producer.self_test(1024, 64)?;
        producer.synchronize()?;
    }
    Ok(())
}

pub fn dropped_consumer(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let kernels = CheckKernels::load(&gpu.compiler, &gpu.context)?;
    let (producer, mut consumer) = open(gpu, waiting_config(1024))?;
    let (stream, limit_ns) = (producer.stream(), TIMEOUT.as_nanos() as u64);
    let mut outcomes = stream.alloc_zeros(4)?;
    let reader = thread::spawn(move || {
        while consumer.counts().received < 10_000 && consumer.wait(TIMEOUT).is_ok() {}
        (consumer.counts().received, Instant::now())
    });
    // SAFETY: the producer lives, and each status has a counter.
    unsafe {
        kernels.until_closed(stream, grid(64, 256), producer.ring(), limit_ns, &mut outcomes)
    }?;
    producer.synchronize()?;
    let (received, left) = reader.join().expect("the reader cannot panic");
    check.at_least("received before leaving", 10_000, received);
    check.note("the kernel ends after", format!("{:.2?}", left.elapsed()));
    check.equal("threads told so", 64 * 256, stream.clone_dtoh(&outcomes)?[CLOSED]);
    Ok(())
}

pub fn hung_kernel(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let kernels = CheckKernels::load(&gpu.compiler, &gpu.context)?;
    let (producer, mut consumer) = open(gpu, waiting_config(1024))?;
    // SAFETY: the producer lives.
    unsafe { kernels.hang(producer.stream(), grid(1, 100), producer.ring(), 400_000_000) }?;
    let end = producer.stream().record_event(None)?;
    let mut whole = 0;
    while consumer.counts().received < 100 {
        whole += consumer.wait(TIMEOUT)?.iter().filter(|&message| is_whole(message)).count();
    }
    check.equal("whole messages", 100, whole);
    check.equal("read while the kernel ran", true, !end.is_complete());

    let (idle, before) = (Duration::from_millis(300), thread_cpu_time());
    check.equal("an idle wait", Some(WaitError::TimedOut), consumer.wait(idle).err());
    check.at_most("its CPU time", idle / 10, thread_cpu_time() - before);
    Ok(())
}

pub fn trap(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let kernels = CheckKernels::load(&gpu.compiler, &gpu.context)?;
    let (producer, mut consumer) = open(gpu, waiting_config(1024))?;
    // SAFETY: the producer lives.
    unsafe { kernels.trap_while_holding(producer.stream(), grid(1, 32), producer.ring()) }?;
    let error = producer.synchronize().err().map(|error| error.to_string());
    check.holds("the producer", "an error", error.as_deref().unwrap_or("none"), error.is_some());

    let mut whole = 0;
    consumer.drain(|message| whole += u32::from(is_whole(message)));
    check.equal("whole messages", 64, whole);
    check.equal("skipped slots", 64, consumer.counts().skipped);
    drop(producer);
    check.equal("the next wait", Some(WaitError::Finished), consumer.wait(TIMEOUT).err());
    Ok(())
}

fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live struct.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
