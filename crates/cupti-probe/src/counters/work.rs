//! The kernels of `counters.cu`, their buffers, and the expected counts for each launch.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream, LaunchConfig};
use cupti_nvrtc::Source;

use crate::gpu::Gpu;

pub const SOURCE: &str = include_str!("../../../../kernels/counters.cu");

/// Large enough that the data in the L2 cache is negligible.
pub const COPY_BYTES: usize = 4 << 30;
pub const COPY_WARPS: usize = COPY_BYTES / 16 / 32;
pub const FMA_INSTRUCTIONS: u64 = LOOP_WARPS * ROUNDS as u64 * 1024;
pub const TENSOR_INSTRUCTIONS: u64 = LOOP_WARPS * ROUNDS as u64 * 64;
/// The mebibytes that each `read` of the interleaved workload takes, in order.
pub const READS_MIB: [usize; 4] = [56, 256, 1024, 384];

const BLOCK: u32 = 256;
const LOOP_BLOCKS: u32 = 4224;
const LOOP_WARPS: u64 = (LOOP_BLOCKS * BLOCK / 32) as u64;
/// Enough for a few milliseconds, so that launch overhead is negligible in the percentages.
const ROUNDS: u32 = 128;

cupti_nvrtc::kernels! {
    /// The kernels of `counters.cu`.
    struct Kernels = Source::new("counters.cu", SOURCE).option("-lineinfo");

    fn copy(from: &CudaSlice<u32>, to: &mut CudaSlice<u32>);
    fn fma_loop(sink: &mut CudaSlice<f32>, factor: f32, rounds: u32);
    fn tensor_loop(sink: &mut CudaSlice<f32>, operand: u32, rounds: u32);
    fn read_0(from: &CudaSlice<u32>, skip: u64, sink: &mut CudaSlice<f32>) = "read<56>";
    fn read_1(from: &CudaSlice<u32>, skip: u64, sink: &mut CudaSlice<f32>) = "read<256>";
    fn read_2(from: &CudaSlice<u32>, skip: u64, sink: &mut CudaSlice<f32>) = "read<1024>";
    fn read_3(from: &CudaSlice<u32>, skip: u64, sink: &mut CudaSlice<f32>) = "read<384>";
    fn idle(ns: u64);
    fn chase(next: &CudaSlice<u32>, mask: u32, steps: u32, sink: &mut CudaSlice<f32>);
}

/// Launches the kernels on a non-blocking stream, as frameworks do.
#[derive(Debug)]
pub struct Work {
    kernels: Kernels,
    stream: Arc<CudaStream>,
    from: CudaSlice<u32>,
    to: CudaSlice<u32>,
    sink: CudaSlice<f32>,
}

impl Work {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let stream = gpu.context.new_stream()?;
        let (from, to) = (stream.alloc_zeros(COPY_BYTES / 4)?, stream.alloc_zeros(COPY_BYTES / 4)?);
        let (kernels, sink) = (Kernels::load(&gpu.compiler, &gpu.context)?, stream.alloc_zeros(1)?);
        stream.synchronize()?;
        Ok(Self { kernels, stream, from, to, sink })
    }

    /// Loads the module again, so that a profiler that started after the first load sees it.
    pub fn reload(&mut self, gpu: &Gpu) -> Result<()> {
        self.kernels = Kernels::load(&gpu.compiler, &gpu.context)?;
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    pub fn copy(&mut self) -> Result<()> {
        // SAFETY: the threads cover `COPY_BYTES`, which is the size of both buffers.
        Ok(unsafe {
            self.kernels.copy(&self.stream, covering(COPY_BYTES), &self.from, &mut self.to)
        }?)
    }

    pub fn fma(&mut self) -> Result<()> {
        let shape = blocks(LOOP_BLOCKS);
        // SAFETY: it touches only the sink's one element.
        Ok(unsafe { self.kernels.fma_loop(&self.stream, shape, &mut self.sink, 0.5, ROUNDS) }?)
    }

    pub fn tensor(&mut self) -> Result<()> {
        let shape = blocks(LOOP_BLOCKS);
        // SAFETY: it touches only the sink's one element.
        Ok(unsafe { self.kernels.tensor_loop(&self.stream, shape, &mut self.sink, 0, ROUNDS) }?)
    }

    pub fn known(&mut self) -> Result<()> {
        self.copy()?;
        self.fma()?;
        self.tensor()
    }

    /// Each read uses its own part of the buffer, which is evicted from the cache before it is read
    /// again.
    pub fn interleaved(&mut self, rounds: u32) -> Result<()> {
        let Self { kernels, stream, from, sink, .. } = self;
        let shape = |index: usize| covering(READS_MIB[index] << 20);
        let skip = |index: usize| (READS_MIB[..index].iter().sum::<usize>() << 20) as u64 / 16;
        for _ in 0..rounds {
            // SAFETY: the four parts add up to less than the buffer.
            unsafe {
                kernels.read_0(stream, shape(0), from, skip(0), sink)?;
                kernels.idle(stream, blocks(132), 20_000)?;
                kernels.read_1(stream, shape(1), from, skip(1), sink)?;
                kernels.read_2(stream, shape(2), from, skip(2), sink)?;
                kernels.idle(stream, blocks(132), 20_000)?;
                kernels.read_3(stream, shape(3), from, skip(3), sink)?;
            }
        }
        Ok(())
    }

    pub fn chase(&mut self) -> Result<()> {
        let mask = self.from.len() as u32 - 1;
        // SAFETY: the buffer's length is a power of two, so the mask keeps each index inside it.
        Ok(unsafe {
            self.kernels.chase(&self.stream, blocks(132), &self.from, mask, 2000, &mut self.sink)
        }?)
    }
}

fn blocks(count: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (count, 1, 1), block_dim: (BLOCK, 1, 1), shared_mem_bytes: 0 }
}

/// A thread for each 16 bytes.
fn covering(bytes: usize) -> LaunchConfig {
    blocks((bytes / 16) as u32 / BLOCK)
}
