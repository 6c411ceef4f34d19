//! Events of GPU work and of memory.

use cupti_records::*;

use super::event::{Event, EventContext, id};
use super::host;
use crate::builder::TraceBuilder;
use crate::collectives;
use crate::python::carried;

fn work(event: &Event<'_>, at: EventContext) -> Result<Work, String> {
    let (args, mut work) = (&event.args, Work::new(at.process, at.span));
    work.device = args.get("device")?.unwrap_or_else(|| id(event.pid) as u32);
    work.stream = args.get("stream")?.unwrap_or_else(|| id(event.tid) as u32);
    work.context = args.or_zero("context")?;
    work.origin.correlation = args.or_zero("correlation")?;
    // PyTorch writes zeros for work that is in no graph.
    let node = args.get("graph id")?.zip(args.get("graph node id")?).filter(|ids| *ids != (0, 0));
    work.graph = node.map(|(graph, node)| GraphNode { graph, node });
    // Only our own timelines have it, on the nodes of a sampled graph.
    if node.is_some() {
        work.weight = args.get("weight")?.unwrap_or(1.0);
    }
    Ok(work)
}

pub fn kernel(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
) -> Result<Record, String> {
    let (args, work) = (&event.args, work(event, at)?);
    if args.or_zero("whole graph")? {
        let mut run = GraphRun::new(work, args.or_zero("graph id")?);
        run.sampled_share = args.get("sampled share")?;
        return Ok(run.into());
    }
    let mut kernel = Kernel::new(work, event.name.name(&mut builder.names));
    (kernel.grid, kernel.block) = (args.or_zero("grid")?, args.or_zero("block")?);
    kernel.cluster = args.or_zero("cluster")?;
    kernel.registers = args.or_zero("registers per thread")?;
    kernel.local_bytes = args.or_zero("local memory")?;
    // PyTorch gives only the sum, which then counts as dynamic.
    kernel.static_shared_bytes = args.or_zero("static shared memory")?;
    let shared_bytes: u64 = args.or_zero("shared memory")?;
    let dynamic_bytes = shared_bytes.saturating_sub(kernel.static_shared_bytes.into());
    kernel.dynamic_shared_bytes = dynamic_bytes.try_into().unwrap_or(u32::MAX);
    // PyTorch's own estimate is often a false 0, so linking works the occupancy out again.
    if let Some(limiter) = args.parsed("occupancy limiter", Limiter::from_label) {
        let blocks = args.or_zero("blocks resident per SM")?;
        kernel.occupancy =
            Some(Occupancy::new(args.or_zero("theoretical occupancy")?, blocks, limiter));
    }
    kernel.collective = collectives::describe(&host::collective_details(event, builder));
    Ok(kernel.into())
}

/// The name is like `Memcpy HtoD (Pinned -> Device)`.
pub fn memcpy(event: &Event<'_>, at: EventContext, _: &mut TraceBuilder) -> Result<Record, String> {
    let name = event.name.text();
    let name = String::from_utf8_lossy(&name);
    let direction = name.split(' ').nth(1).map(|it| it.replace('A', "D"));
    let direction = direction.and_then(|it| Direction::from_label(&it));
    let direction = direction.unwrap_or(Direction::Unknown);
    let mut copy = Memcpy::new(work(event, at)?, direction, event.args.or_zero("bytes")?);
    if let Some((source, destination)) = in_brackets(&name).split_once("->") {
        (copy.source, copy.destination) = (memory_kind(source), memory_kind(destination));
    }
    let peers = event.args.get("fromDevice")?.zip(event.args.get("toDevice")?);
    copy.peers = peers.map(|(source, destination)| Peers { source, destination });
    // PyTorch uses different keys for a copy between devices.
    copy.work.device = event.args.get("inDevice")?.unwrap_or(copy.work.device);
    copy.work.context = event.args.get("inContext")?.unwrap_or(copy.work.context);
    Ok(copy.into())
}

/// The name is like `Memset (Device)`.
pub fn memset(event: &Event<'_>, at: EventContext, _: &mut TraceBuilder) -> Result<Record, String> {
    let mut set = Memset::new(work(event, at)?, event.args.or_zero("bytes")?);
    set.value = event.args.or_zero("value")?;
    set.memory = memory_kind(in_brackets(&String::from_utf8_lossy(event.name.raw())));
    Ok(set.into())
}

fn in_brackets(name: &str) -> &str {
    name.split(['(', ')']).nth(1).unwrap_or_default()
}

pub fn memory_kind(text: &str) -> MemoryKind {
    let label = text.trim().to_ascii_lowercase().replace(' ', "_");
    MemoryKind::from_label(&label).unwrap_or(MemoryKind::Unknown)
}

/// Whether it is PyTorch's event for an allocation or a free of GPU memory.
pub fn is_allocation(event: &Event<'_>) -> bool {
    const CUDA: i64 = 1;
    const HIP: i64 = 6;
    event.name.raw() == b"[memory]" && matches!(event.args.get("Device Type"), Ok(Some(CUDA | HIP)))
}

pub fn allocation(
    event: &Event<'_>,
    at: EventContext,
    _: &mut TraceBuilder,
) -> Result<Record, String> {
    let change: i64 = event.args.or_zero("Bytes")?;
    let operation = if change < 0 { MemoryOperation::Free } else { MemoryOperation::Allocate };
    let mut it = Allocation::new(at.process, at.span.start_ns(), operation, change.unsigned_abs());
    (it.address, it.device) = (event.args.or_zero("Addr")?, event.args.or_zero("Device Id")?);
    it.memory = MemoryKind::Device;
    it.total_allocated_bytes = event.args.unless_negative("Total Allocated")?;
    it.total_reserved_bytes = event.args.unless_negative("Total Reserved")?;
    carried::set_allocating_thread(&mut it, event.thread()?);
    Ok(it.into())
}

pub fn device_span(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
) -> Result<Record, String> {
    let args = &event.args;
    let mut it = DeviceSpan::new(at.process, at.span, event.name.name(&mut builder.names));
    (it.device, it.stream) = (args.or_zero("device")?, args.get("span stream")?);
    (it.block, it.sm) = (args.or_zero("block index")?, args.or_zero("sm")?);
    Ok(it.into())
}

pub fn unified_memory(
    event: &Event<'_>,
    at: EventContext,
    _: &mut TraceBuilder,
) -> Result<Record, String> {
    let args = &event.args;
    let what = args.parsed("event", UnifiedMemoryEvent::from_label);
    let mut it = UnifiedMemory::new(at.process, at.span, what.unwrap_or(UnifiedMemoryEvent::Other));
    (it.bytes, it.faults) = (args.or_zero("bytes")?, args.or_zero("faults")?);
    it.address = args.or_zero("address")?;
    Ok(it.into())
}
