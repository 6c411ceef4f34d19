//! Safe wrappers for GPU work whose count, duration or result is known beforehand.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, LaunchConfig};
use cupti_nvrtc::Source;

use crate::gpu::Gpu;

cupti_nvrtc::kernels! {
    /// The kernels of `known.cu`.
    pub struct Kernels = Source::new("known.cu", include_str!("../../../kernels/known.cu"));

    /// Adds one to the `u32` at the address `launches`.
    fn tick(launches: u64);
    /// Runs for `duration_ns`.
    fn spin(duration_ns: u64);
    /// Adds one to each of `count` floats at the address `data`.
    fn increment(data: u64, count: u32);
}

/// One block of one thread.
pub const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

/// The known kernels, a stream for them, and the GPU's own count of ticks.
#[derive(Debug)]
pub struct Known {
    /// The stream that the counter belongs to.
    pub stream: Arc<CudaStream>,
    kernels: Kernels,
    launches: CudaSlice<u32>,
}

impl Known {
    /// Loads the kernels, and sets the count to zero.
    pub fn load(gpu: &Gpu) -> Result<Self> {
        let kernels = Kernels::load(&gpu.compiler, &gpu.context)?;
        let stream = gpu.context.new_stream()?;
        let launches = stream.alloc_zeros(1)?;
        stream.synchronize()?;
        Ok(Self { stream, kernels, launches })
    }

    /// Launches `tick` that many times.
    pub fn tick(&self, stream: &CudaStream, times: usize) -> Result<()> {
        let (launches, _) = self.launches.device_ptr(stream);
        for _ in 0..times {
            // SAFETY: the kernel changes one word, atomically, and `drop` waits for it.
            unsafe { self.kernels.tick(stream, ONE_THREAD, launches) }?;
        }
        Ok(())
    }

    /// How many times `tick` has run, by the GPU's count.
    pub fn ticks(&self) -> Result<usize> {
        self.stream.context().synchronize()?;
        Ok(self.stream.clone_dtoh(&self.launches)?[0] as usize)
    }

    /// Keeps `stream` busy for `duration`.
    pub fn spin(&self, stream: &CudaStream, duration: Duration) -> Result<()> {
        // SAFETY: the kernel touches no memory.
        Ok(unsafe { self.kernels.spin(stream, ONE_THREAD, duration.as_nanos() as u64) }?)
    }

    /// Adds one to every element of `data`, which must belong to [`stream`](Self::stream).
    pub fn increment(&self, data: &mut impl DevicePtrMut<f32>) -> Result<()> {
        let count = u32::try_from(data.len())?;
        let (address, _in_use) = data.device_ptr_mut(&self.stream);
        let shape = LaunchConfig::for_num_elems(count);
        // SAFETY: the kernel stays within `count` elements, which is the length of `data`.
        Ok(unsafe { self.kernels.increment(&self.stream, shape, address, count) }?)
    }
}

impl Drop for Known {
    /// Waits for the GPU, because a check that failed halfway may have left `tick` kernels queued
    /// on its own streams.
    fn drop(&mut self) {
        _ = self.stream.context().synchronize();
    }
}

/// The GPU time of what `work` puts on `stream`, by CUDA events.
pub fn gpu_time(stream: &CudaStream, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let timed = || stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
    let (start, end) = (timed()?, timed()?);
    start.record(stream)?;
    work()?;
    end.record(stream)?;
    Ok(Duration::from_secs_f64(f64::from(start.elapsed_ms(&end)?) / 1e3))
}

/// Makes a graph of what `work` puts on `stream`, without running it.
pub fn graph_of(stream: &Arc<CudaStream>, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let worked = work();
    let graph = stream.end_capture(CUgraphInstantiate_flags(0));
    worked?;
    graph?.context("the graph is empty")
}
