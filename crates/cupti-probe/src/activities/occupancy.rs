//! A kernel's dimensions and resources, and the occupancy that follows from them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
};
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cupti_nvrtc::Source;

use super::trace::{Trace, all};
use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::ONE_THREAD;

cupti_nvrtc::kernels! {
    /// The kernels of `shapes.cu`.
    pub struct Kernels = Source::new("shapes.cu", include_str!("../../../../kernels/shapes.cu"));

    /// Few registers and no shared memory.
    fn light(data: u64, rounds: i32) = "hold<1, 0>";
    /// A moderate amount of registers and shared memory.
    fn medium(data: u64, rounds: i32) = "hold<14, 1000>";
    /// Many registers.
    fn heavy(data: u64, rounds: i32) = "hold<30, 0>";
    /// Nearly all registers.
    fn heaviest(data: u64, rounds: i32) = "hold<70, 4096>";
    /// Much shared memory.
    fn sharing(data: u64, rounds: i32) = "hold<4, 40000>";
    /// Runs in clusters of 2 × 2 blocks, on a chip that has them.
    fn clustered();
}

const BLOCK_THREADS: [u32; 9] = [1, 32, 33, 96, 128, 256, 384, 640, 1024];
const DYNAMIC_BYTES: [u32; 7] = [0, 1, 3000, 7168, 20_000, 49_152, 100_000];
/// In percent; -1 is no preference.
const CARVEOUTS: [i32; 7] = [-1, 0, 10, 25, 50, 75, 100];

/// Launches any instance of `hold`, with nothing to do.
fn hold(stream: &CudaStream, function: &CudaFunction, shape: LaunchConfig) -> Result<()> {
    // SAFETY: these are the parameters of `hold`, which touches no memory when it has no rounds.
    unsafe { stream.launch_builder(function).arg(&0u64).arg(&0i32).launch(shape) }?;
    Ok(())
}

/// A record has the launch's dimensions and the function's resources.
pub fn dimensions(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let (kernels, stream) =
        (Kernels::load(&gpu.compiler, &gpu.context)?, gpu.context.new_stream()?);
    let trace = Trace::of(gpu, check, |_| {
        let shape =
            LaunchConfig { grid_dim: (7, 5, 3), block_dim: (16, 4, 2), shared_mem_bytes: 2048 };
        hold(&stream, &kernels.medium, shape)?;
        // SAFETY: the kernel does nothing.
        Ok(unsafe {
            kernels.clustered(&stream, LaunchConfig { grid_dim: (4, 6, 1), ..ONE_THREAD })
        }?)
    })?;

    let recorded = all!(Kernel in trace);
    let [kernel, clustered] = recorded.as_array().context("there are not exactly two kernels")?;
    let function = &kernels.medium;
    check.equal("name", "void hold<14, 1000>(float*, int)", kernel.name.as_str());
    check.equal("grid", [7, 5, 3], kernel.grid);
    check.equal("block", [16, 4, 2], kernel.block);
    check.equal("total threads", 105 * 128, kernel.total_threads());
    check.equal(
        "static shared bytes",
        function.shared_size_bytes()? as u32,
        kernel.static_shared_bytes,
    );
    check.equal("dynamic shared bytes", 2048, kernel.dynamic_shared_bytes);
    check.equal("local bytes", function.local_size_bytes()? as u32, kernel.local_bytes);
    check.equal("registers", function.num_regs()?, kernel.registers.into());
    check.equal("cluster of a plain launch", [0; 3], kernel.cluster);
    let has_clusters = gpu.context.compute_capability()? >= (9, 0);
    check.equal("cluster", if has_clusters { [2, 2, 1] } else { [0; 3] }, clustered.cluster);
    Ok(())
}

/// One launch configuration, and the occupancy that the driver computes for it.
#[derive(Debug)]
struct Case {
    carveout: i32,
    blocks_per_sm: u32,
}

/// Our occupancy equals the driver's for every configuration that can be launched.
pub fn occupancy(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let (kernels, stream) =
        (Kernels::load(&gpu.compiler, &gpu.context)?, gpu.context.new_stream()?);
    let Kernels { light, medium, heavy, heaviest, sharing, .. } = &kernels;
    let mut cases = Vec::new();
    let trace = Trace::of(gpu, check, |_| {
        let functions = [light, medium, heavy, heaviest, sharing];
        functions.iter().try_for_each(|function| launch_all(&stream, function, &mut cases))
    })?;

    let recorded = all!(Kernel in trace);
    check.equal("shapes", cases.len(), recorded.len());
    let (mut limiters, mut wrong) = (BTreeMap::<String, usize>::new(), 0);
    for (case, kernel) in cases.iter().zip(recorded) {
        let found = kernel.occupancy.map(|occupancy| u32::from(occupancy.blocks_per_sm));
        if let Some(occupancy) = kernel.occupancy {
            *limiters.entry(occupancy.limiter.to_string()).or_default() += 1;
        }
        if found != Some(case.blocks_per_sm) {
            wrong += 1;
            if wrong <= 10 {
                let what = format!(
                    "blocks per SM for {} threads, {} registers, {} + {} shared bytes and a \
                     carve-out of {} (recorded as {:?})",
                    kernel.threads_per_block(),
                    kernel.registers,
                    kernel.static_shared_bytes,
                    kernel.dynamic_shared_bytes,
                    case.carveout,
                    kernel.shared_carveout_percent,
                );
                check.equal(what, Some(case.blocks_per_sm), found);
            }
        }
    }
    check.equal("shapes that differ from the driver", 0, wrong);
    check.holds("limiters met", "all four", format!("{limiters:?}"), limiters.len() == 4);
    Ok(())
}

fn launch_all(stream: &CudaStream, function: &CudaFunction, cases: &mut Vec<Case>) -> Result<()> {
    let most_shared =
        stream.context().attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let most_dynamic = most_shared - function.shared_size_bytes()?;
    let most_threads = function.max_threads_per_block()?;
    function.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most_dynamic)?;
    for carveout in CARVEOUTS {
        function.set_attribute(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, carveout)?;
        for threads in BLOCK_THREADS.into_iter().filter(|&it| it <= most_threads as u32) {
            for bytes in DYNAMIC_BYTES.into_iter().filter(|&it| it <= most_dynamic as u32) {
                let blocks_per_sm = function.occupancy_max_active_blocks_per_multiprocessor(
                    threads,
                    bytes as usize,
                    None,
                )?;
                cases.push(Case { carveout, blocks_per_sm });
                let shape = LaunchConfig {
                    block_dim: (threads, 1, 1),
                    shared_mem_bytes: bytes,
                    ..ONE_THREAD
                };
                hold(stream, function, shape)?;
            }
        }
    }
    Ok(())
}
