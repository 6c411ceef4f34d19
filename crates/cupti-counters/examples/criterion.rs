//! Times a kernel with criterion, and then asks the counters why it takes that long.
//!
//! ```text
//! cargo run --release -p cupti-counters --example criterion -- --bench
//! ```
//!
//! Replay takes far longer than the kernel, so it stays outside the timing loop.
#![allow(unsafe_code, reason = "it launches a kernel")]

use anyhow::Result;
use criterion::{Criterion, Throughput};
use cupti_counters::{Error, ReplayCollector};
use cupti_nvrtc::cudarc::driver::{CudaSlice, LaunchConfig};
use cupti_nvrtc::{Compiler, Source};

const ELEMENTS: u32 = 1 << 26;
const SCALE: &str = "
    __global__ void scale(float* data, float factor) {
        data[blockIdx.x * blockDim.x + threadIdx.x] *= factor;
    }";

cupti_nvrtc::kernels! {
    /// The kernel under test.
    struct Kernels = Source::new("scale.cu", SCALE);

    fn scale(data: &mut CudaSlice<f32>, factor: f32);
}

fn main() -> Result<()> {
    let context = cupti_nvrtc::open_device(0)?;
    let kernels = Kernels::load(&Compiler::new()?, &context)?;
    let stream = context.default_stream();
    let mut data = stream.alloc_zeros::<f32>(ELEMENTS as usize)?;
    let mut scale = || -> Result<()> {
        // SAFETY: the elements fill whole blocks, so there is exactly one thread for each.
        unsafe { kernels.scale(&stream, LaunchConfig::for_num_elems(ELEMENTS), &mut data, 2.0) }?;
        Ok(stream.synchronize()?)
    };

    let mut criterion = Criterion::default().configure_from_args();
    criterion
        .benchmark_group("gpu")
        .throughput(Throughput::Bytes(8 * u64::from(ELEMENTS)))
        .bench_function("scale", |timer| timer.iter(|| scale().expect("the kernel runs")));

    // A machine that keeps its counters to itself still gets its timings.
    match diagnose(scale).map_err(anyhow::Error::downcast::<Error>) {
        Ok(()) => {}
        Err(Ok(error)) => println!("{} ({}): {error}", error.label(), error.machine_name()),
        Err(Err(other)) => return Err(other),
    }
    criterion.final_summary();
    Ok(())
}

fn diagnose(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut collector = ReplayCollector::builder("scale").per_kernel().build()?;
    for kernel in collector.measure(|_| work())? {
        for (metric, value) in kernel.readings() {
            println!("{:24}{:24}{value:6.1} {}", metric.name, metric.label, metric.unit);
        }
    }
    Ok(())
}
