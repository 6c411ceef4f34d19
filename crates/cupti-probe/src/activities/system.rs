//! The descriptions of the process, the device and its streams.

use anyhow::{Context, Result};
use cudarc::driver::result::stream::get_priority_range;
use cudarc::driver::sys::CUdevice_attribute::*;
use cupti_records::{Catalog, DeviceUuid};

use super::trace::Trace;
use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::Known;

/// The descriptions that a kernel's ids refer to must agree with the driver.
pub fn device(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let (context, known) = (&gpu.context, Known::load(gpu)?);
    let (_, urgent) = get_priority_range()?;
    let trace =
        Trace::of(gpu, check, |_| known.tick(&*context.new_stream_with_priority(urgent)?, 1))?;
    let mut catalog = Catalog::new();
    trace.records.iter().for_each(|record| catalog.observe(record));
    let work = &trace.kernels("tick").first().context("the kernel was not recorded")?.work;

    let process = catalog.process(work.process).context("its process is not described")?;
    check.equal("pid", i64::from(std::process::id()), process.pid);
    check.note("CUPTI API version", process.cupti_version.context("no CUPTI version")?);
    let owner = catalog.context(work.process, work.context).map(|context| context.device);
    check.equal("the context's device", Some(context.ordinal() as u32), owner);
    let stream = catalog.stream(work.process, work.stream).map(|it| (it.priority, it.non_blocking));
    check.equal(
        "the stream's priority, and whether it is non-blocking",
        Some((urgent, true)),
        stream,
    );

    let device =
        catalog.device(work.process, work.device).context("its device is not described")?;
    let (major, minor) = context.compute_capability()?;
    let uuid = DeviceUuid(context.uuid()?.bytes.map(|byte| byte as u8));
    check.equal("name", context.name()?.as_str(), device.name.as_str());
    check.equal("UUID", Some(uuid.to_string()), device.uuid.map(|uuid| uuid.to_string()));
    check.equal("compute capability", (major as u32, minor as u32), device.compute_capability);
    check.equal("driver version", cupti_nvrtc::driver_version()?, device.driver_version);

    let limits = &device.limits;
    check.equal("memory bytes", context.total_mem()? as u64, limits.memory_bytes);
    let threads_per_sm = limits.warps_per_sm * limits.threads_per_warp;
    for (what, attribute, found) in [
        ("SMs", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, limits.multiprocessors),
        ("L2 bytes", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, limits.l2_bytes),
        ("threads per SM", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, threads_per_sm),
        ("blocks per SM", CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, limits.blocks_per_sm),
        (
            "registers per SM",
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR,
            limits.registers_per_sm,
        ),
        (
            "shared bytes per SM",
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            limits.shared_bytes_per_sm,
        ),
    ] {
        check.equal(what, context.attribute(attribute)? as u32, found);
    }

    // Memory moves data on both edges of its clock.
    let clock_khz = f64::from(context.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?);
    let bus_bytes =
        f64::from(context.attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8.0;
    let peak = limits.memory_bytes_per_second as f64 / 1e9;
    check.near("peak GB/s", 2.0 * clock_khz * bus_bytes / 1e6, peak, 0.001);
    Ok(())
}
