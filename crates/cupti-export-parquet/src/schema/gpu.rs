//! The columns of GPU work and of memory.

use cupti_records::*;

use super::Visitor;
use super::collectives::collective;
use super::common::{fields, instant, origin, pair, process, span};

#[inline(always)]
fn work(v: &mut impl Visitor, work: &mut Work) {
    span(v, &mut work.span);
    process(v, &mut work.process);
    fields!(v, work => device, context, stream);
    origin(v, &mut work.origin);
    if v.needs().details || v.needs().origins {
        let graph = work.graph.map(|it| (it.graph, it.node));
        work.graph = pair(v, ["graph_id", "graph_node_id"], graph)
            .map(|(graph, node)| GraphNode { graph, node });
    }
}

#[inline(always)]
fn weight(v: &mut impl Visitor, work: &mut Work) {
    if v.has_version(4) {
        fields!(v, work => weight);
    }
}

#[inline(always)]
pub fn kernel(kernel: &mut Kernel, v: &mut impl Visitor) {
    fields!(v, kernel => name);
    work(v, &mut kernel.work);
    weight(v, &mut kernel.work);
    if v.needs().shapes {
        shape(v, kernel);
    }
    collective(v, &mut kernel.collective);
    if v.needs().details {
        fields!(v, kernel => mangled_name);
    }
}

#[inline(always)]
fn shape(v: &mut impl Visitor, kernel: &mut Kernel) {
    for (names, sides) in [
        (["grid_x", "grid_y", "grid_z"], &mut kernel.grid),
        (["block_x", "block_y", "block_z"], &mut kernel.block),
        (["cluster_x", "cluster_y", "cluster_z"], &mut kernel.cluster),
    ] {
        names.into_iter().zip(sides).for_each(|(name, side)| v.field(name, side));
    }
    v.derived("total_threads", || kernel.total_threads().min(i64::MAX as u64));
    fields!(v, kernel => static_shared_bytes, dynamic_shared_bytes, local_bytes, registers);
    fields!(v, kernel => shared_carveout_percent);

    let sizes = kernel.occupancy.map(|it| (it.fraction, it.blocks_per_sm));
    let sizes = pair(v, ["occupancy", "blocks_per_sm"], sizes);
    let mut limiter = kernel.occupancy.map(|it| it.limiter);
    v.field("occupancy_limiter", &mut limiter);
    kernel.occupancy = (sizes.zip(limiter))
        .map(|((fraction, blocks), limiter)| Occupancy::new(fraction, blocks, limiter));
}

pub fn memcpy(copy: &mut Memcpy, v: &mut impl Visitor) {
    work(v, &mut copy.work);
    weight(v, &mut copy.work);
    fields!(v, copy => direction, bytes);
    v.derived("gb_per_second", || copy.gb_per_second());
    v.field("source_memory", &mut copy.source);
    v.field("destination_memory", &mut copy.destination);
    let peers = copy.peers.map(|peers| (peers.source, peers.destination));
    copy.peers = pair(v, ["source_device", "destination_device"], peers)
        .map(|(source, destination)| Peers { source, destination });
}

pub fn memset(set: &mut Memset, v: &mut impl Visitor) {
    work(v, &mut set.work);
    weight(v, &mut set.work);
    fields!(v, set => bytes, value, memory);
}

pub fn graph_run(run: &mut GraphRun, v: &mut impl Visitor) {
    work(v, &mut run.work);
    fields!(v, run => graph);
    if v.has_version(4) {
        fields!(v, run => sampled_share);
    }
}

pub fn device_span(it: &mut DeviceSpan, v: &mut impl Visitor) {
    v.field("name", &mut it.label);
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => device, stream, block, sm);
}

pub fn allocation(it: &mut Allocation, v: &mut impl Visitor) {
    instant(v, &mut it.time_ns);
    process(v, &mut it.process);
    fields!(v, it => device, context, stream);
    origin(v, &mut it.origin);
    fields!(v, it => operation, bytes, address, memory);
    if v.has_version(5) {
        fields!(v, it => total_allocated_bytes, total_reserved_bytes);
    }
}

pub fn unified_memory(it: &mut UnifiedMemory, v: &mut impl Visitor) {
    span(v, &mut it.span);
    process(v, &mut it.process);
    fields!(v, it => event, bytes, faults, address, source_device, device);
}
