//! The names of each record's fields, so that a format can prove that it stores them all.
//!
//! Records are `#[non_exhaustive]`, so no other crate can match on all of a record's fields. This
//! module makes the compiler check that a format stores every field:
//! 1. A new field does not compile until it is listed here.
//! 2. A format checks its own list with [`lists_all_fields`] in a constant, and so does not compile
//!    until it stores the new field.

use crate::*;

/// A record, or a part of one, whose fields are known when compiling.
pub trait Fields {
    /// The name of every field.
    const NAMES: &'static [&'static str];
}

/// Whether `names` holds every field of `T`.
pub const fn lists_all_fields<T: Fields>(names: &[&str]) -> bool {
    const fn holds(names: &[&str], wanted: &str) -> bool {
        match names {
            [] => false,
            [name, rest @ ..] => name.eq_ignore_ascii_case(wanted) || holds(rest, wanted),
        }
    }
    let mut fields = T::NAMES;
    while let [field, rest @ ..] = fields {
        if !holds(names, field) {
            return false;
        }
        fields = rest;
    }
    true
}

macro_rules! fields {
    ($($type:ident { $($field:ident),+ })+) => {$(
        impl Fields for $type {
            const NAMES: &'static [&'static str] = &[$(stringify!($field)),+];
        }

        const _: fn($type) = |$type { $($field: _),+ }| ();
    )+};
}

fields! {
    Process {
        id, host, pid, start_ns, rank, world_size, name, command, tracer, cupti_version, trace,
        source_text, created_ns
    }
    ProcessEnd { process, time_ns, ending, code }
    Thread { process, id, name }
    Device { process, ordinal, name, uuid, compute_capability, driver_version, limits }
    DeviceLimits {
        multiprocessors, memory_bytes, memory_bytes_per_second, l2_bytes, clock_khz,
        threads_per_warp, threads_per_block, warps_per_sm, blocks_per_sm, registers_per_block,
        registers_per_sm, shared_bytes_per_block, shared_bytes_per_sm
    }
    Context { process, id, device, null_stream, multiprocessors }
    Stream { process, id, context, priority, non_blocking, name }
    TraceContext { trace_id, span_id, flags }

    Origin { correlation, launch, range, attributes, stack, replay_stack }
    Work { process, span, device, context, stream, graph, origin, weight }
    Kernel {
        work, name, mangled_name, grid, block, cluster, static_shared_bytes, dynamic_shared_bytes,
        local_bytes, registers, shared_carveout_percent, occupancy, collective
    }
    Occupancy { fraction, blocks_per_sm, limiter }
    Collective {
        operation, group, group_ranks, group_size, data_type, input_elements, output_elements,
        group_rank, sequence, bytes, peer, root, batch
    }
    Communicator { process, name, size, rank, device, parent, split_key }
    CollectiveCall {
        process, time_ns, operation, group, group_size, group_rank, sequence, bytes, peer, root,
        reduction, batch, origin
    }
    Memcpy { work, direction, bytes, source, destination, peers }
    Memset { work, bytes, value, memory }
    GraphRun { work, graph, sampled_share }
    DeviceSpan { process, span, label, device, stream, block, sm }

    Allocation {
        process, time_ns, operation, bytes, address, memory, device, context, stream, origin,
        total_allocated_bytes, total_reserved_bytes
    }
    UnifiedMemory { process, span, event, bytes, faults, address, source_device, device }

    ApiCall { process, span, thread, name, kind, api, result, range, correlation, stack }
    Synchronization { process, span, kind, context, stream, event, origin }
    Range {
        process, id, span, thread, name, kind, closed, parent, domain, category, shapes,
        attributes, trace
    }
    RangeEnd { process, id, time_ns, attributes }
    Overhead { process, span, name, thread }
    OtherActivity { process, time_ns, activity_kind, data }

    Frame {
        process, id, language, function, file, line, function_line, source, owner, binary, address
    }
    Stack { process, id, frame, parent, user_frame, backward }
    HostSample { process, span, thread, stack, count }

    Metric { process, name, hardware_name, label, unit }
    CounterSample { process, span, device, metric, value }
    CounterValue { process, time_ns, name, metric, value, device, index, passes }
    StallSample { process, time_ns, function, offset, reason, samples, device, file, line }

    HealthSample {
        process, span, device, uuid, sm_clock_mhz, max_sm_clock_mhz, memory_clock_mhz,
        throttle_reasons, watts, limit_watts, joules, celsius, memory_used_bytes
    }
    GpuError { process, time_ns, device, uuid, xid }

    Unfinished { process, time_ns, kind, name, device, stream, origin }
    Loss { process, time_ns, cause, count, detail }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_complete_in_any_order_and_not_with_a_field_left_out() {
        assert!(lists_all_fields::<Thread>(&["name", "process", "id"]));
        assert!(!lists_all_fields::<Thread>(&["name", "process", "process"]));
    }
}
