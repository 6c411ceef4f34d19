//! The checks and benchmarks of `cupti-probe ring`.

mod bare;
mod delivery;
mod endings;
mod kernels;
mod latency;
mod patterns;
mod rates;
mod shared;
mod spans;
mod throughput;

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cupti_ring::{Config, Consumer, Counts, GpuProducer, MessageBatch, WhenFull};

use crate::check::Checks;
use crate::gpu::Gpu;

/// Longer than any healthy wait, even under compute-sanitizer.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many messages the longest checks send; lower it under compute-sanitizer
    #[arg(long, default_value_t = 100_000_000, value_parser = clap::value_parser!(u64).range(1_000_000..))]
    messages: u64,
    /// Slots in the ring of the single consumer's benchmarks; several make a sweep
    #[arg(long, value_name = "SLOTS", value_delimiter = ',', default_value = "16384")]
    capacity: Vec<usize>,
    /// The same for the benchmark of several consumers
    #[arg(
        long,
        value_name = "SLOTS",
        value_delimiter = ',',
        default_value = "4096,16384,65536,262144"
    )]
    shared_capacity: Vec<usize>,
    /// How many consumers share that ring, and how many threads do the bare read
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,2,4,8,12", value_parser = clap::value_parser!(u8).range(1..))]
    consumers: Vec<u8>,
}

pub fn run(args: &Args, gpu: &Gpu, checks: &mut Checks) -> Result<()> {
    let messages = args.messages;
    checks.run("ring exactly once", |check| delivery::exactly_once(gpu, check, messages));
    checks.run("ring drop mode", |check| delivery::drop_mode(gpu, check, messages));
    checks.run("ring host batch", |check| delivery::host_batch(gpu, check));
    checks.run("ring typed errors", |check| delivery::typed_errors(gpu, check));
    checks.run("ring irregular warps", |check| patterns::irregular(gpu, check, false));
    checks.run("ring irregular blocks", |check| patterns::irregular(gpu, check, true));
    checks.run("ring slow consumer", |check| endings::slow_consumer(gpu, check));
    checks.run("ring stalled consumer", |check| endings::stalled_consumer(gpu, check));
    checks.run("ring dropped consumer", |check| endings::dropped_consumer(gpu, check));
    checks.run("ring hung kernel", |check| endings::hung_kernel(gpu, check));
    checks.run("ring shared exactly once", |check| shared::exactly_once(gpu, check, messages));
    checks.run("ring shared drop mode", |check| shared::drop_mode(gpu, check, messages));
    checks.run("ring shared leaving consumers", |check| shared::leaving_consumers(gpu, check));
    checks.run("ring shared stalled consumer", |check| shared::stalled_consumer(gpu, check));
    checks.run("ring spans", |check| spans::run(gpu, check));
    checks.run("ring bench throughput", |check| throughput::run(gpu, check, args));
    checks.run("ring bench latency", |check| latency::run(gpu, check));
    // Last, because a trap ends the process's use of the GPU.
    checks.run("ring trap", |check| endings::trap(gpu, check));
    Ok(())
}

/// A ring whose senders wait longer than any working consumer takes.
fn waiting_config(capacity: usize) -> Config {
    Config::new().capacity(capacity).when_full(WhenFull::Wait(TIMEOUT))
}

fn open(gpu: &Gpu, config: Config) -> Result<(GpuProducer, Consumer)> {
    Ok(config.gpu_in(&gpu.context, &gpu.compiler)?)
}

/// Runs `produce` on this thread, while another passes each batch to `visit` until the ring is
/// finished.
fn exchange<T>(
    (producer, mut consumer): (GpuProducer, Consumer),
    produce: impl FnOnce(GpuProducer) -> Result<T>,
    mut visit: impl FnMut(&MessageBatch<'_>) + Send,
) -> Result<(T, Counts)> {
    thread::scope(|scope| {
        let reader = scope.spawn(move || {
            while let Ok(batch) = consumer.wait(TIMEOUT) {
                visit(&batch);
            }
            consumer.counts()
        });
        let produced = produce(producer)?;
        Ok((produced, reader.join().map_err(|_| anyhow!("the consumer panicked"))?))
    })
}
