//! The columns of what a trace ran on.

use cupti_records::{Context, Device, Metric, Process, Stream, Thread};

use super::Visitor;
use super::common::{self, fields};

pub fn process(it: &mut Process, v: &mut impl Visitor) {
    v.field("process_id", &mut it.id);
    fields!(v, it => host, rank, pid, start_ns, world_size, name, command, tracer, cupti_version);
    v.field("traceparent", &mut it.trace);
    if v.has_version(2) {
        fields!(v, it => source_text, created_ns);
    }
}

pub fn thread(it: &mut Thread, v: &mut impl Visitor) {
    common::process(v, &mut it.process);
    v.field("thread", &mut it.id);
    fields!(v, it => name);
}

pub fn device(it: &mut Device, v: &mut impl Visitor) {
    common::process(v, &mut it.process);
    v.field("device", &mut it.ordinal);
    fields!(v, it => name, uuid);
    v.field("compute_major", &mut it.compute_capability.0);
    v.field("compute_minor", &mut it.compute_capability.1);
    fields!(v, it => driver_version);
    fields!(v, it.limits => multiprocessors, memory_bytes, memory_bytes_per_second, l2_bytes);
    fields!(v, it.limits => clock_khz, threads_per_warp, threads_per_block, warps_per_sm);
    fields!(v, it.limits => blocks_per_sm, registers_per_block, registers_per_sm);
    fields!(v, it.limits => shared_bytes_per_block, shared_bytes_per_sm);
}

pub fn context(it: &mut Context, v: &mut impl Visitor) {
    common::process(v, &mut it.process);
    v.field("context", &mut it.id);
    fields!(v, it => device, null_stream);
    if v.has_version(2) {
        fields!(v, it => multiprocessors);
    }
}

pub fn stream(it: &mut Stream, v: &mut impl Visitor) {
    common::process(v, &mut it.process);
    v.field("stream", &mut it.id);
    fields!(v, it => context, priority, non_blocking, name);
}

pub fn metric(it: &mut Metric, v: &mut impl Visitor) {
    common::process(v, &mut it.process);
    v.field("metric", &mut it.name);
    fields!(v, it => hardware_name, label, unit);
}
