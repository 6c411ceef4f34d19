//! The checks of `cupti-probe counters`.

mod contexts;
mod dram;
mod replay;
mod sampling;
mod stalls;
mod work;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::work::Work;
use crate::check::Checks;
use crate::gpu::Gpu;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Measure nothing, and only run these kernels, for another tool to measure
    #[arg(long, value_enum)]
    workload: Option<Workload>,
    /// Repeat the workload for this long
    #[arg(long, requires = "workload", default_value_t = 0)]
    milliseconds: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Workload {
    /// A copy, an FMA loop and a tensor-core loop
    Known,
    /// Reads of several known sizes, with an idle kernel among them
    Interleaved,
    /// A pointer chase
    Chase,
}

pub fn run(args: &Args, gpu: &Gpu, checks: &mut Checks) -> Result<()> {
    let work = &mut Work::new(gpu)?;
    if let Some(workload) = args.workload {
        checks.run("workload", |check| {
            check.note("rounds", repeat(work, workload, Duration::from_millis(args.milliseconds))?);
            Ok(())
        });
        return Ok(());
    }
    checks.run("kernel replay", |check| replay::kernels(work, check));
    checks.run("presets", |check| replay::roofline(work, check));
    checks.run("user range", |check| replay::user_range(work, check));
    checks.run("nested ranges", |check| replay::nested(work, check));
    checks.run("two collectors", |check| replay::two_collectors(work, check));
    checks.run("replay beside tracing", |check| replay::beside_tracing(work, check));
    checks.run("launch replay", |check| replay::launches(work, check));
    checks.run("sampling", |check| sampling::interleaved(work, check));
    checks.run("DRAM shares", |check| dram::shares(gpu, work, check));
    checks.run("stalls", |check| stalls::chase(gpu, work, check));
    checks.run("destroyed context", |check| contexts::destroyed(gpu, check));
    Ok(())
}

/// Runs a workload at least once, and says how many times.
fn repeat(work: &mut Work, workload: Workload, duration: Duration) -> Result<u64> {
    let (start, mut rounds) = (Instant::now(), 0);
    while rounds == 0 || start.elapsed() < duration {
        match workload {
            Workload::Known => work.known()?,
            Workload::Interleaved => work.interleaved(25)?,
            Workload::Chase => work.chase()?,
        }
        work.wait()?;
        rounds += 1;
    }
    Ok(rounds)
}
