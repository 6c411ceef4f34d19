//! A small heat simulation that uses each kind of CUDA work. The demo and the captures record it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, LaunchConfig, UnifiedSlice};
use cupti_nvrtc::Source;
use cupti_safe::{Activity, Session, SessionBuilder};

use crate::gpu::Gpu;
use crate::known::graph_of;

const STEPS: u32 = 8;
const SIDE: u32 = 4096;
const CELLS: u32 = SIDE * SIDE;
const SOURCES: u32 = 1 << 20;
const PICTURE: u32 = 1 << 16;

cupti_nvrtc::kernels! {
    /// The kernels of `heat.cu`.
    pub struct Kernels = Source::new("heat.cu", include_str!("../../../kernels/heat.cu"));

    /// One round of diffusion on a plate of `side` × `side` cells.
    fn diffuse(from: &CudaSlice<f32>, to: &mut CudaSlice<f32>, side: u32) = "heat::diffuse";
    /// Adds the sources to the plate.
    fn warm(plate: &mut CudaSlice<f32>, cells: u32, sources: &CudaSlice<f32>, count: u32) = "heat::warm";
    /// Adds the plate to `sum`, in blocks of 256 threads.
    fn total(plate: &CudaSlice<f32>, cells: u32, sum: &mut CudaSlice<f32>) = "heat::total<256>";
    /// Copies `count` cells to `picture`.
    fn snapshot(plate: &CudaSlice<f32>, picture: &mut UnifiedSlice<f32>, count: u32) = "heat::snapshot";
}

/// A session that records all that the workload does.
pub fn session() -> SessionBuilder {
    Session::builder().enable(Activity::UnifiedMemory)
}

/// The state of the simulation on the device.
struct Plate {
    kernels: Kernels,
    cells: CudaSlice<f32>,
    spare: CudaSlice<f32>,
    sources: CudaSlice<f32>,
    sum: CudaSlice<f32>,
}

/// Runs the simulation to its end, under ranges of `session`.
pub fn run(gpu: &Gpu, session: &Session) -> Result<()> {
    let setup = session.range("setup");
    let (compute, upload) = (gpu.context.new_stream()?, gpu.context.new_stream()?);
    let mut plate = Plate {
        kernels: Kernels::load(&gpu.compiler, &gpu.context)?,
        cells: compute.alloc_zeros(CELLS as usize)?,
        spare: compute.alloc_zeros(CELLS as usize)?,
        sources: upload.alloc_zeros(SOURCES as usize)?,
        sum: compute.alloc_zeros(1)?,
    };
    // SAFETY: it is filled on the next line.
    let mut sources = unsafe { gpu.context.alloc_pinned_with_flags(SOURCES as usize, 0) }?;
    sources.as_mut_slice()?.fill(1.0f32);
    let uploaded = gpu.context.new_event(None)?;
    let diffusion = graph_of(&compute, || (0..3).try_for_each(|_| plate.diffuse(&compute)))?;
    gpu.context.synchronize()?;
    drop(setup);

    for step in 1..=STEPS {
        let _step = session.build_range("step").attribute("step", step).enter();
        {
            let _warm = session.build_range("warm").attribute("elements", SOURCES).enter();
            upload.memcpy_htod(&sources, &mut plate.sources)?;
            uploaded.record(&upload)?;
            compute.wait(&uploaded)?;
            plate.warm(&compute)?;
        }
        {
            let _diffuse = session.build_range("diffuse").attribute("elements", CELLS).enter();
            diffusion.launch()?;
        }
        let _measure = session.range("measure");
        let mean = plate.total(&compute)? / CELLS as f32;
        ensure!((mean - step as f32).abs() < 0.01, "step {step} left a mean heat of {mean}");
    }

    let _snapshot = session.range("snapshot");
    compute.memcpy_dtod(&plate.cells, &mut plate.spare)?;
    let corner = plate.snapshot(&compute)?;
    ensure!(corner == STEPS as f32, "the snapshot shows a heat of {corner}");
    drop(plate);
    Ok(gpu.context.synchronize()?)
}

impl Plate {
    fn warm(&mut self, stream: &CudaStream) -> Result<()> {
        let shape = LaunchConfig::for_num_elems(CELLS);
        // SAFETY: the counts are the lengths of the two buffers.
        Ok(unsafe {
            self.kernels.warm(stream, shape, &mut self.cells, CELLS, &self.sources, SOURCES)
        }?)
    }

    /// Two rounds, so that the result is back in `cells`.
    fn diffuse(&mut self, stream: &CudaStream) -> Result<()> {
        let shape = LaunchConfig {
            grid_dim: (SIDE / 32, SIDE / 8, 1),
            block_dim: (32, 8, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: both buffers hold `SIDE` × `SIDE` cells.
        unsafe {
            self.kernels.diffuse(stream, shape, &self.cells, &mut self.spare, SIDE)?;
            self.kernels.diffuse(stream, shape, &self.spare, &mut self.cells, SIDE)?;
        }
        Ok(())
    }

    fn total(&mut self, stream: &Arc<CudaStream>) -> Result<f32> {
        stream.memset_zeros(&mut self.sum)?;
        let shape =
            LaunchConfig { grid_dim: (1024, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the blocks have the template's 256 threads, and the plate has `CELLS` cells.
        unsafe { self.kernels.total(stream, shape, &self.cells, CELLS, &mut self.sum) }?;
        stream.synchronize()?;
        Ok(stream.clone_dtoh(&self.sum)?[0])
    }

    /// The first cell, by way of unified memory.
    fn snapshot(&self, stream: &CudaStream) -> Result<f32> {
        // SAFETY: it is filled on the next line.
        let mut picture = unsafe { stream.context().alloc_unified(PICTURE as usize, true) }?;
        picture.as_mut_slice()?.fill(0.0);
        let shape = LaunchConfig::for_num_elems(PICTURE);
        // SAFETY: both buffers hold at least `PICTURE` cells.
        unsafe { self.kernels.snapshot(stream, shape, &self.cells, &mut picture, PICTURE) }?;
        stream.record_event(None)?.synchronize()?;
        Ok(picture.as_slice()?[0])
    }
}
