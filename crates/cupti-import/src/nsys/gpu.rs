//! The tables of GPU work and of memory.

use cupti_records::*;
use rusqlite::Result;

use super::row::Row;

fn work(row: &mut Row<'_>) -> Result<Work> {
    let mut work = Work::new(row.process()?, row.span()?);
    (work.device, work.context) = (row.or_zero("deviceId")?, row.or_zero("contextId")?);
    row.known.devices.used.insert((work.process, work.device));
    work.stream = row.or_zero("streamId")?;
    work.origin.correlation = row.unsigned("correlationId")?;
    // CUPTI puts a graph's id in the upper half of its nodes' ids.
    let node = row.unsigned("graphNodeId")?;
    let graph = row.get("graphId")?.unwrap_or((node >> 32) as u32);
    work.graph = (node != 0).then_some(GraphNode { graph, node });
    Ok(work)
}

pub fn kernel(row: &mut Row<'_>) -> Result<()> {
    let (readable, mangled) = (row.text("demangledName")?, row.text("mangledName")?);
    let name = readable.or(mangled.clone()).or(row.text("shortName")?).unwrap_or_default();
    let mut kernel = Kernel::new(work(row)?, name);
    kernel.mangled_name = mangled.filter(|mangled| *mangled != kernel.name);
    let sides =
        |[x, y, z]: [&str; 3]| Result::<_>::Ok([row.or_zero(x)?, row.or_zero(y)?, row.or_zero(z)?]);
    kernel.grid = sides(["gridX", "gridY", "gridZ"])?;
    kernel.block = sides(["blockX", "blockY", "blockZ"])?;
    kernel.cluster = sides(["clusterX", "clusterY", "clusterZ"])?;
    kernel.static_shared_bytes = row.or_zero("staticSharedMemory")?;
    kernel.dynamic_shared_bytes = row.or_zero("dynamicSharedMemory")?;
    kernel.local_bytes = row.or_zero("localMemoryPerThread")?;
    kernel.registers = row.or_zero("registersPerThread")?;
    let percent = row.id("sharedMemoryRequestedPercentage")?.filter(|percent| *percent <= 100);
    kernel.shared_carveout_percent = percent.map(|percent| percent as u8);
    row.push(kernel)
}

pub fn memcpy(row: &mut Row<'_>) -> Result<()> {
    let is_migration = row.or_zero::<i64>("migrationCause")? != 0;
    // CUPTI's kinds, with three of Nsight's own after them for unified memory.
    let direction = match row.or_zero("copyKind")? {
        11 => return migration(row, UnifiedMemoryEvent::HostToDevice),
        12 => return migration(row, UnifiedMemoryEvent::DeviceToHost),
        13 => return migration(row, UnifiedMemoryEvent::DeviceToDevice),
        1 if is_migration => return migration(row, UnifiedMemoryEvent::HostToDevice),
        2 if is_migration => return migration(row, UnifiedMemoryEvent::DeviceToHost),
        8 | 10 if is_migration => return migration(row, UnifiedMemoryEvent::DeviceToDevice),
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        10 => Direction::Peer,
        _ => Direction::Unknown,
    };
    let mut copy = Memcpy::new(work(row)?, direction, row.unsigned("bytes")?);
    (copy.source, copy.destination) = (memory(row, "srcKind")?, memory(row, "dstKind")?);
    let peers = row.id("srcDeviceId")?.zip(row.id("dstDeviceId")?);
    let peers = peers.filter(|_| direction == Direction::Peer);
    copy.peers = peers.map(|(source, destination)| Peers { source, destination });
    row.push(copy)
}

fn migration(row: &mut Row<'_>, event: UnifiedMemoryEvent) -> Result<()> {
    let mut it = UnifiedMemory::new(row.process()?, row.span()?, event);
    (it.bytes, it.address) = (row.unsigned("bytes")?, row.unsigned("virtualAddress")?);
    let device = row.id("deviceId")?;
    if event != UnifiedMemoryEvent::HostToDevice {
        it.source_device = row.id("srcDeviceId")?.or(device);
    }
    if event != UnifiedMemoryEvent::DeviceToHost {
        it.device = row.id("dstDeviceId")?.or(device);
    }
    row.push(it)
}

pub fn host_fault(row: &mut Row<'_>) -> Result<()> {
    let mut it = UnifiedMemory::new(row.process()?, row.span()?, UnifiedMemoryEvent::CpuFault);
    (it.faults, it.address) = (1, row.unsigned("address")?);
    row.builder.push(it.into());
    Ok(())
}

pub fn device_fault(row: &mut Row<'_>) -> Result<()> {
    let mut it = UnifiedMemory::new(row.process()?, row.span()?, UnifiedMemoryEvent::GpuFault);
    (it.faults, it.address) = (row.unsigned("numberOfPageFaults")?, row.unsigned("address")?);
    it.device = row.id("deviceId")?;
    row.push(it)
}

pub fn memset(row: &mut Row<'_>) -> Result<()> {
    let mut set = Memset::new(work(row)?, row.unsigned("bytes")?);
    (set.value, set.memory) = (row.unsigned("value")? as u32, memory(row, "memKind")?);
    row.push(set)
}

pub fn graph_run(row: &mut Row<'_>) -> Result<()> {
    let run = GraphRun::new(work(row)?, row.or_zero("graphId")?);
    row.push(run)
}

pub fn allocation(row: &mut Row<'_>) -> Result<()> {
    let frees = row.get("memoryOperationType")? == Some(1);
    let operation = if frees { MemoryOperation::Free } else { MemoryOperation::Allocate };
    let (process, time_ns) = (row.process()?, row.span()?.start_ns());
    let mut it = Allocation::new(process, time_ns, operation, row.unsigned("bytes")?);
    (it.address, it.memory) = (row.unsigned("address")?, memory(row, "memKind")?);
    (it.device, it.context) = (row.id("deviceId")?.unwrap_or(0), row.id("contextId")?.unwrap_or(0));
    (it.stream, it.origin.correlation) = (row.id("streamId")?, row.unsigned("correlationId")?);
    row.builder.push(it.into());
    Ok(())
}

/// Nsight numbers the kinds of memory differently from CUPTI.
fn memory(row: &Row<'_>, column: &str) -> Result<MemoryKind> {
    use MemoryKind::*;
    let kinds = [Pageable, Pinned, Device, Array, Managed, DeviceStatic, ManagedStatic];
    Ok(row.id(column)?.and_then(|kind| kinds.get(kind as usize).copied()).unwrap_or(Unknown))
}
