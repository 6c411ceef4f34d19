//! Works out which GPU each process means by each of its ordinals.
//!
//! Recent exports state this in `TARGET_INFO_CUDA_DEVICE`. Exports from 2024.5 and earlier do not,
//! so `TARGET_INFO_GPU.cuDevice` is used for them.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{Device, DeviceUuid, ProcessId};
use rusqlite::Result;

use super::row::Row;
use crate::builder::TraceBuilder;

#[derive(Default)]
pub struct Devices {
    /// The machine's GPUs by Nsight's id, and the ordinal that Nsight's own process has for each.
    gpus: BTreeMap<i64, (Device, Option<u32>)>,
    /// The ordinals on which each process has work.
    pub used: BTreeSet<(ProcessId, u32)>,
    /// The device behind each ordinal. Exports from 2024.5 and earlier do not say.
    stated: BTreeMap<(ProcessId, u32), Device>,
}

/// A GPU of the machine. Which ordinal a process has for it is in another table.
pub fn gpu(row: &mut Row<'_>) -> Result<()> {
    let mut device = Device::new(ProcessId(0), 0, row.text("name")?.unwrap_or_default());
    device.uuid = uuid(row)?;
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
    let (id, ordinal) = (row.or_zero("id")?, row.id("cuDevice")?);
    row.known.devices.gpus.insert(id, (device, ordinal));
    Ok(())
}

/// A device as a process sees it, which may be a MIG slice of a GPU.
pub fn device(row: &mut Row<'_>) -> Result<()> {
    let Some(process) = row.traced_process()?.map(|process| process.id) else { return Ok(()) };
    let gpu = row.known.devices.gpus.get(&row.or_zero("gpuId")?);
    let Some(mut device) = gpu.map(|(gpu, _)| gpu.clone()) else { return Ok(()) };
    (device.process, device.ordinal) = (process, row.or_zero("cudaId")?);
    let (own_uuid, limits) = (uuid(row)?, &mut device.limits);
    let multiprocessors =
        row.id("numMultiprocessors")?.filter(|it| (1..limits.multiprocessors).contains(it));
    if let Some(multiprocessors) = multiprocessors {
        // The export does not say what share of the memory and the cache a slice has.
        (limits.memory_bytes, limits.memory_bytes_per_second, limits.l2_bytes) = (0, 0, 0);
        limits.multiprocessors = multiprocessors;
        device.uuid = own_uuid.filter(|own| Some(*own) != device.uuid);
    } else {
        device.uuid = own_uuid.or(device.uuid);
    }
    row.known.devices.stated.insert((process, device.ordinal), device);
    Ok(())
}

fn uuid(row: &mut Row<'_>) -> Result<Option<DeviceUuid>> {
    Ok(row.text("uuid")?.and_then(|it| DeviceUuid::parse(it.trim_start_matches("MIG-"))))
}

impl Devices {
    pub fn finish(&mut self, builder: &mut TraceBuilder) {
        let mut devices = std::mem::take(&mut self.stated);
        for &(process, ordinal) in &self.used {
            if let Some(mut device) = self.guess(ordinal) {
                (device.process, device.ordinal) = (process, ordinal);
                devices.entry((process, ordinal)).or_insert(device);
            }
        }
        // Two ordinals of a process are two devices. If they share a UUID, it is that of the
        // physical GPU and not of the MIG slice.
        let mut counts = BTreeMap::<_, u32>::new();
        devices
            .values()
            .for_each(|it| *counts.entry((it.process, it.uuid.map(|it| it.0))).or_default() += 1);
        for mut device in devices.into_values() {
            device.uuid = device.uuid.filter(|uuid| counts[&(device.process, Some(uuid.0))] == 1);
            builder.descriptions.push(device.into());
        }
    }

    /// The GPU behind `ordinal`, in an export that does not say.
    fn guess(&self, ordinal: u32) -> Option<Device> {
        let all = || self.gpus.values();
        let mut numbered = all().filter(|(_, it)| *it == Some(ordinal));
        let (found, is_only) = (numbered.next(), numbered.next().is_none());
        let (first, _) = all().next()?;
        let size = |it: &Device| (it.name.clone(), it.limits.multiprocessors);
        let are_alike = all().all(|(it, _)| size(it) == size(first));
        let mut device =
            found.filter(|_| is_only).map(|(it, _)| it).or(are_alike.then_some(first))?.clone();
        // With `CUDA_VISIBLE_DEVICES`, each of several processes may mean another GPU by it.
        let users = self.used.iter().filter(|(_, it)| *it == ordinal).take(2).count();
        if found.is_none() || !is_only || users > 1 && self.gpus.len() > 1 {
            device.uuid = None;
        }
        Some(device)
    }
}
