//! How fast one consumer and several receive and verify, beside the baselines with no ring. Speeds
//! are only reported: the benchmark fails only on a damaged or missing message.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cupti_ring::Verifier;

use super::rates::{REPEATS, Rates};
use super::shared::Plan;
use super::{Args, TIMEOUT, bare, open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

const SHARED_MESSAGES: u64 = 8_000_000;
const FULL_BYTES: usize = 256;

pub fn run(gpu: &Gpu, check: &mut Check, args: &Args) -> Result<()> {
    let consumers = Vec::from_iter(args.consumers.iter().copied().map(usize::from));
    bare::run(gpu, check, &consumers)?;
    for &capacity in &args.capacity {
        for (length, count) in [(FULL_BYTES, 4_000_000), (32, 10_000_000), (8, 20_000_000)] {
            for (verify, remark) in [(true, ""), (false, ", payloads left unread")] {
                let rates = Rates::measure(count, || single(gpu, capacity, count, length, verify))?;
                check.note(
                    format!("{capacity} slots, {length} bytes{remark}"),
                    rates.of_messages(length),
                );
            }
        }
    }
    for &capacity in &args.shared_capacity {
        let plan =
            |consumers| Plan::new(waiting_config(capacity), consumers, SHARED_MESSAGES, FULL_BYTES);
        for &consumers in &consumers {
            let what = format!("{capacity} slots, {FULL_BYTES} bytes, shared by {consumers}");
            check.note(what, shared(gpu, plan(consumers))?);
        }
        // The upper limit that sending and claiming batches allow, measured without reading payloads.
        if let Some(&most) = consumers.iter().max() {
            let what = format!("{capacity} slots, shared by {most}, payloads left unread");
            check.note(what, shared(gpu, Plan { verify: false, ..plan(most) })?);
        }
    }
    Ok(())
}

/// The time from the launch until the last message is read. Without `verify` only the headers are
/// read, which shows what the senders could deliver.
fn single(gpu: &Gpu, capacity: usize, count: u64, length: usize, verify: bool) -> Result<Duration> {
    let (producer, mut consumer) = open(gpu, waiting_config(capacity))?;
    let (mut verifier, mut left, start) = (Verifier::new(), count, Instant::now());
    producer.self_test(count, length)?;
    while left > 0 {
        let batch = consumer.wait(TIMEOUT)?;
        if verify {
            verifier.check(&batch);
        }
        left -= batch.len() as u64;
    }
    let time = start.elapsed();
    ensure!(!verify || verifier.good() == count, "{} messages were bad", verifier.bad());
    Ok(time)
}

/// The speed, and the mean size of a batch. Batches at their limit mean that consumers are behind.
fn shared(gpu: &Gpu, plan: Plan) -> Result<String> {
    let mut batches = 0;
    let rates = Rates::measure(plan.count, || {
        let outcome = plan.run(gpu)?;
        let (counts, verified) = (outcome.counts, outcome.verified);
        let is_right =
            counts.received == plan.count && (!plan.verify || verified.good == plan.count);
        ensure!(is_right, "of {} messages: {counts:?}, {verified:?}", plan.count);
        batches += outcome.batches;
        Ok(outcome.time)
    })?;
    let mean = plan.count * REPEATS as u64 / batches;
    Ok(format!("{}, batches of {mean}", rates.of_messages(plan.length)))
}
