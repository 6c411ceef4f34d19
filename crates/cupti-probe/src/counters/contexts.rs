//! Profilers that outlive their context.

use anyhow::{Result, anyhow};
use cudarc::driver::CudaContext;
use cupti_counters::{Error, ReplayCollector};
use cupti_safe::profiler::PcSampler;

use crate::check::Check;
use crate::gpu::Gpu;

pub fn destroyed(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let ordinal = gpu.context.ordinal();
    // On a thread of its own, so that the other checks' context stays current on this one.
    let errors = std::thread::spawn(move || use_after_destruction(ordinal)).join();
    for (what, error) in errors.map_err(|_| anyhow!("the thread panicked"))?? {
        let found = error.map_or("no error".into(), |error| error.to_string());
        check.holds(what, "an error", &found, found.contains("context was destroyed"));
    }
    Ok(())
}

fn use_after_destruction(ordinal: usize) -> Result<Vec<(&'static str, Option<Error>)>> {
    let mut errors = Vec::new();
    // The second round shows that the first left the counters free.
    for _ in 0..2 {
        let context = CudaContext::new_non_primary(ordinal, 0)?;
        let mut collector = ReplayCollector::new("step", ["dram__bytes_read.sum"])?;
        collector.begin()?;
        drop(context);
        errors.push(("range profiler", collector.end().err()));
    }
    let context = CudaContext::new_non_primary(ordinal, 0)?;
    let mut sampler = PcSampler::start()?;
    drop(context);
    errors.push(("PC sampler", sampler.drain(|_| ()).err()));
    Ok(errors)
}
