//! With several consumers, each message arrives intact at exactly one, even if some stall or leave.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use cupti_ring::{Config, Counts, SharedConsumer, SharedVerifier, Verified, WaitError, WhenFull};

use super::{TIMEOUT, open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

const CONSUMERS: usize = 4;

/// A self-test from a full grid, with a thread for each consumer.
#[derive(Clone, Copy)]
pub struct Plan {
    pub config: Config,
    pub consumers: usize,
    pub count: u64,
    pub length: usize,
    /// Whether payloads are read.
    pub verify: bool,
    /// After how many batches each consumer but the first is dropped.
    pub leave_after: u64,
}

pub struct Outcome {
    pub verified: Verified,
    pub counts: Counts,
    pub batches: u64,
    /// From the launch until the last message was read.
    pub time: Duration,
}

/// What one consumer read.
struct Part {
    verifier: SharedVerifier,
    batches: u64,
    last_read: Instant,
}

impl Plan {
    pub fn new(config: Config, consumers: usize, count: u64, length: usize) -> Self {
        Self { config, consumers, count, length, verify: true, leave_after: u64::MAX }
    }

    pub fn run(self, gpu: &Gpu) -> Result<Outcome> {
        let (producer, consumer) = open(gpu, self.config)?;
        // Dropping the producer waits for the kernel, and then finishes the ring.
        self.exchange(consumer.split(self.consumers), move || {
            Ok(producer.self_test(self.count, self.length)?)
        })
    }

    /// Runs `produce` once all the consumers' threads have started, and waits for them.
    fn exchange(
        self,
        mut consumers: Vec<SharedConsumer>,
        produce: impl FnOnce() -> Result<()>,
    ) -> Result<Outcome> {
        let ready = &Barrier::new(consumers.len() + 1);
        let mut first = consumers.remove(0);
        let (start, parts) = thread::scope(|scope| {
            let mut readers = vec![scope.spawn(|| self.read(&mut first, ready, u64::MAX))];
            for mut other in consumers {
                readers.push(scope.spawn(move || self.read(&mut other, ready, self.leave_after)));
            }
            ready.wait();
            let start = Instant::now();
            produce()?;
            let parts: Result<Vec<_>, _> = readers.into_iter().map(|it| it.join()).collect();
            anyhow::Ok((start, parts.map_err(|_| anyhow!("a consumer panicked"))?))
        })?;
        Ok(Outcome {
            counts: first.counts(),
            batches: parts.iter().map(|part| part.batches).sum(),
            time: parts.iter().map(|part| part.last_read).fold(start, Instant::max) - start,
            verified: SharedVerifier::total(parts.into_iter().map(|part| part.verifier)),
        })
    }

    fn read(self, consumer: &mut SharedConsumer, ready: &Barrier, most_batches: u64) -> Part {
        let mut part =
            Part { verifier: SharedVerifier::new(), batches: 0, last_read: Instant::now() };
        ready.wait();
        while part.batches < most_batches
            && let Ok(batch) = consumer.wait(TIMEOUT)
        {
            if self.verify {
                part.verifier.check(&batch);
            }
            drop(batch);
            (part.batches, part.last_read) = (part.batches + 1, Instant::now());
        }
        part
    }
}

fn delivers_all(gpu: &Gpu, check: &mut Check, what: &str, plan: Plan) -> Result<()> {
    let Outcome { verified, counts, .. } = plan.run(gpu)?;
    check.equal(format!("{what}, whole and different"), plan.count, verified.good);
    check.equal(format!("{what}, received"), plan.count, counts.received);
    let lost = verified.bad + counts.dropped + counts.skipped + counts.corrupt;
    check.equal(format!("{what}, bad or lost"), 0, lost);
    Ok(())
}

pub fn exactly_once(gpu: &Gpu, check: &mut Check, messages: u64) -> Result<()> {
    for (count, length) in [(messages, 8), (messages / 10, 21), (messages / 10, 256)] {
        let what = format!("{length}-byte messages through 4096 slots to {CONSUMERS} consumers");
        delivers_all(gpu, check, &what, Plan::new(waiting_config(4096), CONSUMERS, count, length))?;
    }
    Ok(())
}

pub fn drop_mode(gpu: &Gpu, check: &mut Check, messages: u64) -> Result<()> {
    let config = Config::new().capacity(4096).when_full(WhenFull::Drop);
    let plan = Plan::new(config, CONSUMERS, messages / 10, 256);
    let Outcome { verified, counts, .. } = plan.run(gpu)?;
    check.equal("good + dropped", plan.count, verified.good + counts.dropped);
    check.equal("received", verified.good, counts.received);
    check.equal("bad", 0, verified.bad);
    check.note("dropped", counts.dropped);
    Ok(())
}

pub fn leaving_consumers(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let plan =
        Plan { leave_after: 20, ..Plan::new(waiting_config(1024), CONSUMERS, 1_000_000, 100) };
    delivers_all(gpu, check, "with all consumers but one leaving", plan)
}

/// One consumer keeps the ring's first batch until the kernel has ended.
pub fn stalled_consumer(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let (count, timeout) = (2_000_000, Duration::from_millis(100));
    let config = Config::new().capacity(1024).when_full(WhenFull::Wait(timeout));
    let (producer, consumer) = open(gpu, config)?;
    let [mut stopped, mut other] = consumer.split(2).try_into().ok().context("a wrong split")?;
    let (mut early, mut late) = (SharedVerifier::new(), SharedVerifier::new());

    producer.self_test(count, 64)?;
    let kept = stopped.wait(TIMEOUT)?;
    // If reading here freed any slot, the kernel would send more messages than the ring has slots.
    while other.counts().received + (kept.len() as u64) < 1024 {
        early.check(&other.wait(TIMEOUT)?);
    }
    drop(producer);
    check.equal("the other's next wait", Some(WaitError::Finished), other.wait(TIMEOUT).err());
    late.check(&kept);
    drop(kept);

    let (verified, counts) = (SharedVerifier::total([early, late]), other.counts());
    check.equal("good and bad", (1024, 0), (verified.good, verified.bad));
    check.equal("received and dropped", (1024, count - 1024), (counts.received, counts.dropped));
    Ok(())
}

#[cfg(test)]
mod tests {
    use cupti_ring::Message;

    use super::*;

    #[test]
    fn an_exchange_adds_up_all_consumers_and_finds_a_repeat() {
        let plan = Plan { leave_after: 2, ..Plan::new(waiting_config(64), CONSUMERS, 1000, 8) };
        let (producer, consumer) = plan.config.cpu().unwrap();
        let produce = move || {
            for source in (0..plan.count).chain([7]) {
                producer.send(Message::new(source as u32, 0, &(source << 32).to_le_bytes()))?;
            }
            Ok(())
        };
        let outcome = plan.exchange(consumer.split(plan.consumers), produce).unwrap();
        assert_eq!((outcome.verified.good, outcome.verified.bad), (1000, 1));
        assert_eq!(outcome.counts.received, 1001);
    }
}
