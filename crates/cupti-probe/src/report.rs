//! The probe's report: what the basic operations cost on this machine, and whether they work.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cudarc::driver::sys::CUmemPool_attribute;
use cudarc::driver::{CudaContext, result};
use cupti_nvrtc::Architecture;
use serde::Serialize;

use crate::gpu::Gpu;
use crate::known::{Kernels, Known, gpu_time};

const ELEMENTS: usize = 1 << 20;
const LAUNCHES: u32 = 1000;

#[derive(Debug, Serialize)]
struct Report {
    device: String,
    compute_capability: String,
    driver_version: u32,
    nvrtc_version: String,
    compile_cold_ns: u128,
    compile_cached_ns: u128,
    cache_hits: u64,
    cache_misses: u64,
    cache_entries: usize,
    pool_allocation_cold_ns: u128,
    pool_allocation_warm_ns: u128,
    pinned_allocation_ns: u128,
    event_creation_ns: u128,
    elements: usize,
    launches: u32,
    enqueue_per_launch_ns: u128,
    gpu_per_launch_ns: u128,
    device_to_host_ns: u128,
    pool_reserved_bytes: Option<u64>,
    pool_used_bytes: Option<u64>,
    data_valid: bool,
}

/// Measures and prints the report, and fails if the data came back wrong.
pub fn run(gpu: &Gpu, json: bool) -> Result<()> {
    let report = Report::measure(gpu)?;
    let text = if json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{}", text.trim_end())?;
    ensure!(report.data_valid, "the data that came back from the GPU is wrong");
    Ok(())
}

fn timed<T, E>(operation: impl FnOnce() -> Result<T, E>) -> Result<(T, u128), E> {
    let start = Instant::now();
    operation().map(|value| (value, start.elapsed().as_nanos()))
}

impl Report {
    fn measure(gpu: &Gpu) -> Result<Self> {
        let Gpu { context, compiler } = gpu;
        let (source, target) = (Kernels::source(), Architecture::of(context)?);
        let (_, compile_cold_ns) = timed(|| compiler.compile(&source, target))?;
        let (_, compile_cached_ns) = timed(|| compiler.compile(&source, target))?;
        let cache = compiler.stats();

        // Time these allocations before anything else has used the memory pool. The first block is
        // freed without a synchronization, because a synchronization would let the pool shrink.
        let stream = context.new_stream()?;
        // SAFETY: the memory is never read.
        let allocate = || unsafe { stream.alloc::<f32>(ELEMENTS) };
        let pool_allocation_cold_ns = timed(allocate)?.1;
        let pool_allocation_warm_ns = timed(allocate)?.1;
        // SAFETY: the copy below fills it before it is read.
        let pinned = || unsafe { context.alloc_pinned_with_flags::<f32>(ELEMENTS, 0) };
        let (mut host, pinned_allocation_ns) = timed(pinned)?;
        let (_, event_creation_ns) = timed(|| context.new_event(None))?;

        // Every value stays a whole number under 2^24, so the sums are exact.
        let start: Vec<f32> = (0..ELEMENTS).map(|index| index as f32).collect();
        let known = Known::load(gpu)?;
        let mut data = known.stream.clone_htod(&start)?;
        known.increment(&mut data)?;
        known.stream.synchronize()?;
        let mut enqueue_ns = 0;
        let launching = gpu_time(&known.stream, || {
            enqueue_ns = timed(|| (0..LAUNCHES).try_for_each(|_| known.increment(&mut data)))?.1;
            Ok(())
        })?;
        let copying =
            gpu_time(&known.stream, || Ok(known.stream.memcpy_dtoh(&data, &mut host)?))?;
        let expected = start.iter().map(|value| value + (LAUNCHES + 1) as f32);

        let dotted = |(major, minor): (&dyn Display, &dyn Display)| format!("{major}.{minor}");
        let (capability, nvrtc) = (context.compute_capability()?, compiler.version());
        Ok(Self {
            device: context.name()?,
            compute_capability: dotted((&capability.0, &capability.1)),
            driver_version: cupti_nvrtc::driver_version()?,
            nvrtc_version: dotted((&nvrtc.0, &nvrtc.1)),
            compile_cold_ns,
            compile_cached_ns,
            cache_hits: cache.hits,
            cache_misses: cache.misses,
            cache_entries: cache.entries,
            pool_allocation_cold_ns,
            pool_allocation_warm_ns,
            pinned_allocation_ns,
            event_creation_ns,
            elements: ELEMENTS,
            launches: LAUNCHES,
            enqueue_per_launch_ns: enqueue_ns / u128::from(LAUNCHES),
            gpu_per_launch_ns: (launching / LAUNCHES).as_nanos(),
            device_to_host_ns: copying.as_nanos(),
            pool_reserved_bytes: pool_bytes(
                context,
                CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
            )?,
            pool_used_bytes: pool_bytes(
                context,
                CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            )?,
            data_valid: host.as_slice()?.iter().copied().eq(expected),
        })
    }
}

/// One of the byte counts of the device's pool, if it has pools.
fn pool_bytes(context: &CudaContext, count: CUmemPool_attribute) -> Result<Option<u64>> {
    if !context.has_async_alloc() {
        return Ok(None);
    }
    let mut bytes = 0u64;
    // SAFETY: the device is open, and the pool's byte counts are 64 bits wide.
    unsafe {
        let pool = result::device::get_mem_pool(context.cu_device())?;
        result::mem_pool::get_attribute(pool, count, (&raw mut bytes).cast())?;
    }
    Ok(Some(bytes))
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |ns: u128| format!("{:.2?}", Duration::from_nanos(ns as u64));
        let size = |bytes: Option<u64>| {
            bytes
                .map_or("no pool".into(), |it| format!("{:.1} MiB", it as f64 / f64::from(1 << 20)))
        };
        let Self { cache_hits, cache_misses, cache_entries, launches, elements, .. } = self;
        let driver = self.driver_version;
        let rows = [
            ("device", self.device.clone()),
            ("compute capability", self.compute_capability.clone()),
            ("driver", format!("CUDA {}.{}", driver / 1000, driver % 1000 / 10)),
            ("NVRTC", self.nvrtc_version.clone()),
            ("compile, cold", time(self.compile_cold_ns)),
            ("compile, cached", time(self.compile_cached_ns)),
            ("cache", format!("hits {cache_hits}, misses {cache_misses}, entries {cache_entries}")),
            ("pool allocation, cold", time(self.pool_allocation_cold_ns)),
            ("pool allocation, warm", time(self.pool_allocation_warm_ns)),
            ("pinned allocation", time(self.pinned_allocation_ns)),
            ("event creation", time(self.event_creation_ns)),
            ("work", format!("{launches} launches on {elements} floats")),
            ("enqueue per launch", time(self.enqueue_per_launch_ns)),
            ("GPU time per launch", time(self.gpu_per_launch_ns)),
            ("device to host", time(self.device_to_host_ns)),
            ("pool reserved", size(self.pool_reserved_bytes)),
            ("pool used", size(self.pool_used_bytes)),
            ("data", if self.data_valid { "valid" } else { "WRONG" }.into()),
        ];
        rows.iter().try_for_each(|(label, value)| writeln!(f, "{label:<24}{value}"))
    }
}
