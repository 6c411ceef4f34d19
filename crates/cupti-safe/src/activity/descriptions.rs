//! Turns CUPTI's structs for devices, contexts and streams into records.

use cupti_records::{Context, Device, DeviceUuid, Name, ProcessId, Stream};
use cupti_sys::{
    CUpti_ActivityContext, CUpti_ActivityContext3, CUpti_ActivityDevice4, CUpti_ActivityStream,
    CUpti_ActivityStreamFlag, Version,
};

use super::layout::Plain;

/// `None` if the bytes are too few.
pub(super) fn context(process: ProcessId, version: Version, bytes: &[u8]) -> Option<Context> {
    let raw = CUpti_ActivityContext::read(bytes)?;
    let mut context = Context::new(process, raw.contextId, raw.deviceId);
    context.null_stream = Some(raw.nullStreamId.into());
    // 12.4 has green contexts, but padding in place of their size.
    context.multiprocessors = CUpti_ActivityContext3::read(bytes)
        .filter(|raw| version >= Version::new(12, 5) && raw.isGreenContext != 0)
        .map(|raw| raw.numMultiprocessors.into())
        .filter(|count| *count > 0);
    Some(context)
}

pub(super) fn stream(process: ProcessId, raw: &CUpti_ActivityStream) -> Stream {
    let mut stream = Stream::new(process, raw.streamId, raw.contextId);
    stream.priority = raw.priority.cast_signed();
    stream.non_blocking =
        { raw.flag } == CUpti_ActivityStreamFlag::CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING;
    stream
}

pub(super) fn device(
    process: ProcessId,
    driver_version: u32,
    name: Name,
    raw: &CUpti_ActivityDevice4,
) -> Device {
    let mut device = Device::new(process, raw.id, name);
    // A MIG instance is a device of its own to CUDA, and to whoever samples it.
    let uuid = if raw.isMigEnabled != 0 { raw.migUuid } else { raw.uuid };
    device.uuid = Some(DeviceUuid(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
    device.compute_capability = (raw.computeCapabilityMajor, raw.computeCapabilityMinor);
    device.driver_version = driver_version;
    let limits = &mut device.limits;
    limits.multiprocessors = raw.numMultiprocessors;
    limits.memory_bytes = raw.globalMemorySize;
    limits.memory_bytes_per_second = raw.globalMemoryBandwidth.saturating_mul(1000);
    limits.l2_bytes = raw.l2CacheSize;
    limits.clock_khz = raw.coreClockRate;
    limits.threads_per_warp = raw.numThreadsPerWarp;
    limits.threads_per_block = raw.maxThreadsPerBlock;
    limits.warps_per_sm = raw.maxWarpsPerMultiprocessor;
    limits.blocks_per_sm = raw.maxBlocksPerMultiprocessor;
    limits.registers_per_block = raw.maxRegistersPerBlock;
    limits.registers_per_sm = raw.maxRegistersPerMultiprocessor;
    limits.shared_bytes_per_block = raw.maxSharedMemoryPerBlock;
    limits.shared_bytes_per_sm = raw.maxSharedMemoryPerMultiprocessor;
    device
}
