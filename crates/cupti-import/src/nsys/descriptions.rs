//! The tables that describe the session, its processes and their devices.

use cupti_records::{Context, Device, DeviceUuid, ProcessId, Record, Stream, Thread};
use rusqlite::Result;

use super::row::Row;

pub fn session(row: &mut Row<'_>) -> Result<()> {
    row.known.session_ns = row.get("utcEpochNs")?;
    row.harvest.base_ns = row.known.session_ns;
    Ok(())
}

pub fn system(row: &mut Row<'_>) -> Result<()> {
    if row.text("name")?.is_some_and(|name| name == "Hostname") {
        row.known.host = row.text("value")?.unwrap_or_default();
    }
    Ok(())
}

/// A GPU of the machine. Which ordinal a process has for it is in another table.
pub fn gpu(row: &mut Row<'_>) -> Result<()> {
    let mut device = Device::new(ProcessId(0), 0, row.text("name")?.unwrap_or_default());
    device.uuid = row.text("uuid")?.and_then(|uuid| DeviceUuid::parse(&uuid));
    device.compute_capability = (row.or_zero("computeMajor")?, row.or_zero("computeMinor")?);
    let limits = &mut device.limits;
    limits.multiprocessors = row.or_zero("smCount")?;
    limits.memory_bytes = row.unsigned("totalMemory")?;
    limits.memory_bytes_per_second = row.unsigned("memoryBandwidth")?;
    limits.l2_bytes = row.or_zero("l2CacheSize")?;
    limits.clock_khz = (row.unsigned("clockRate")? / 1000) as u32;
    limits.threads_per_warp = row.or_zero("threadsPerWarp")?;
    limits.threads_per_block = row.or_zero("maxThreadsPerBlock")?;
    limits.warps_per_sm = row.or_zero("maxWarpsPerSm")?;
    limits.blocks_per_sm = row.or_zero("maxBlocksPerSm")?;
    limits.registers_per_block = row.or_zero("maxRegistersPerBlock")?;
    limits.registers_per_sm = row.or_zero("maxRegistersPerSm")?;
    limits.shared_bytes_per_block = row.or_zero("maxShmemPerBlock")?;
    limits.shared_bytes_per_sm = row.or_zero("maxShmemPerSm")?;
    let id = row.or_zero("id")?;
    row.known.gpus.insert(id, device);
    Ok(())
}

pub fn process(row: &mut Row<'_>) -> Result<()> {
    let name = row.text("name")?;
    row.traced_process()?.into_iter().for_each(|process| process.name = name.clone());
    Ok(())
}

pub fn thread(row: &mut Row<'_>) -> Result<()> {
    describe(row, |row, process| {
        let id = row.thread()?;
        Ok(row.text("nameId")?.map(|name| Thread::new(process, id, name).into()))
    })
}

pub fn device(row: &mut Row<'_>) -> Result<()> {
    describe(row, |row, process| {
        let Some(mut device) = row.known.gpus.get(&row.or_zero("gpuId")?).cloned() else {
            return Ok(None);
        };
        (device.process, device.ordinal) = (process, row.or_zero("cudaId")?);
        Ok(Some(device.into()))
    })
}

pub fn context(row: &mut Row<'_>) -> Result<()> {
    describe(row, |row, process| {
        let mut it = Context::new(process, row.or_zero("contextId")?, row.or_zero("deviceId")?);
        it.null_stream = row.id("nullStreamId")?;
        Ok(Some(it.into()))
    })
}

pub fn stream(row: &mut Row<'_>) -> Result<()> {
    /// `CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING`.
    const NON_BLOCKING: i64 = 2;
    describe(row, |row, process| {
        let mut it = Stream::new(process, row.or_zero("streamId")?, row.or_zero("contextId")?);
        it.priority = row.unsigned("priority")? as i32;
        it.non_blocking = row.get("flag")? == Some(NON_BLOCKING);
        Ok(Some(it.into()))
    })
}

/// Adds what `make` makes of a row that belongs to a traced process.
fn describe(
    row: &mut Row<'_>,
    make: impl FnOnce(&mut Row<'_>, ProcessId) -> Result<Option<Record>>,
) -> Result<()> {
    if let Some(process) = row.traced_process()?.map(|process| process.id) {
        let record = make(row, process)?;
        row.harvest.descriptions.extend(record);
    }
    Ok(())
}
