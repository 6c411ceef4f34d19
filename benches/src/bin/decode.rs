//! How fast a session turns CUPTI's buffers into records, and how fast those are linked.
//!
//! The test double fills the buffers beforehand, so only the flush that decodes them is timed.

use std::time::Duration;

use cupti_double::Gpu;
use cupti_safe::{Activity, Session, SessionBuilder};
use cuscope_benches::{Figure, cpu_time};

const KERNELS: u64 = 3_600_000;
/// The kernels for each flush. They just fill one buffer, so that none is delivered before the flush.
/// The two sizes are the 2 MiB buffer of `cuscope record`, and a session's default of 8 MiB.
const IN_SMALL_BUFFER: u64 = 9_000;
const IN_LARGE_BUFFER: u64 = 36_000;

fn main() -> anyhow::Result<()> {
    let gpu = Gpu::take();
    for (size, count) in [("2 MiB", IN_SMALL_BUFFER), ("8 MiB", IN_LARGE_BUFFER)] {
        let raw = Session::builder().activities([Activity::Kernels]).link(false);
        let time = flushing(&gpu, raw, count)?;
        Figure::rate(format!("decoding, {size} at a time"), KERNELS, "records", time)
            .at_least(10e6)
            .print();
    }
    let linked = flushing(&gpu, Session::builder(), IN_LARGE_BUFFER)?;
    Figure::rate("decoding and linking, 8 MiB at a time", 2 * KERNELS, "records", linked).print();
    Ok(())
}

/// The CPU time that the flushes take.
fn flushing(gpu: &Gpu, builder: SessionBuilder, count: u64) -> anyhow::Result<Duration> {
    let names: Vec<_> =
        (0..40).map(|index| format!("kernel_{index}<{}>", "float, ".repeat(30))).collect();
    let session = builder.flush_interval(Duration::from_secs(3600)).start()?;
    let mut total = Duration::ZERO;
    for _ in 0..KERNELS / count {
        names.iter().cycle().take(count as usize).for_each(|name| gpu.launch(name, 7, 1000));
        let before = cpu_time();
        session.flush()?;
        total += cpu_time() - before;
    }
    anyhow::ensure!(session.finish()?.is_complete(), "records were lost");
    Ok(total)
}
