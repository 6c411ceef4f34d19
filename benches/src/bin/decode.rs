//! How fast a session turns CUPTI's buffers into records, and how fast those are linked.
//!
//! The test double fills the buffers beforehand, so only the flush that decodes them is timed.

use std::time::Duration;

use cupti_double::Gpu;
use cupti_safe::{Activity, Session, SessionBuilder};
use cuscope_benches::{Figure, cpu_time};

const ROUNDS: u64 = 100;
/// As many as one default buffer holds, so that none is delivered before the flush.
const KERNELS: u64 = 35_000;

fn main() -> anyhow::Result<()> {
    let gpu = Gpu::take();
    let raw = Session::builder().activities([Activity::Kernels]).link(false);
    Figure::rate("decoding", ROUNDS * KERNELS, "records", flushing(&gpu, raw)?)
        .at_least(10e6)
        .print();
    let linked = flushing(&gpu, Session::builder())?;
    Figure::rate("decoding and linking", 2 * ROUNDS * KERNELS, "records", linked).print();
    Ok(())
}

/// The CPU time that the flushes take.
fn flushing(gpu: &Gpu, builder: SessionBuilder) -> anyhow::Result<Duration> {
    let names: Vec<_> =
        (0..40).map(|index| format!("kernel_{index}<{}>", "float, ".repeat(30))).collect();
    let session = builder.flush_interval(Duration::from_secs(3600)).start()?;
    let mut total = Duration::ZERO;
    for _ in 0..ROUNDS {
        names.iter().cycle().take(KERNELS as usize).for_each(|name| gpu.launch(name, 7, 1000));
        let before = cpu_time();
        session.flush()?;
        total += cpu_time() - before;
    }
    anyhow::ensure!(session.finish()?.is_complete(), "records were lost");
    Ok(total)
}
