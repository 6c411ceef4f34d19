//! The fields of each record, in the order in which they are stored.

use cupti_records::*;

use super::{Decoder, Encoder, Series, Wire};
use crate::version::CURRENT;

/// Does not compile unless these are all the fields of the type.
macro_rules! stores_all {
    ($type:ident: $($field:ident)*) => {
        const _: () = assert!(
            lists_all_fields::<$type>(&[$(stringify!($field)),*]),
            concat!("the spool does not store every field of ", stringify!($type)),
        );
    };
}

/// Implements [`Wire`] for a struct. The arguments are its constructor with the fields that the
/// constructor takes, then the other fields, and after a semicolon a field that is stored as a
/// difference.
///
/// A field that version 1 lacked says `since` which version it is stored.
macro_rules! fields {
    ($($type:ident::$new:ident($($argument:ident),*) {
        $($field:ident $(since $version:literal)?),* $(; $delta:ident in $series:ident)?
    })+) => {$(
        stores_all!($type: $($argument)* $($field)* $($delta)?);
        $($(const _: () = assert!($version <= CURRENT, "raise the spool's version");)?)*

        impl Wire for $type {
            #[inline]
            fn put(&self, out: &mut Encoder) {
                $(self.$argument.put(out);)*
                $(self.$field.put(out);)*
                $(out.next_of(Series::$series, self.$delta as i64);)?
            }

            #[inline]
            #[allow(unused_mut, reason = "some constructors take every field")]
            fn get(input: &mut Decoder<'_>) -> Option<Self> {
                $(let $argument = like(|it: &Self| &it.$argument, input)?;)*
                let mut it = Self::$new($($argument),*);
                $(if true $(&& input.version >= $version)? {
                    it.$field = Wire::get(input)?;
                })*
                $(it.$delta = input.next_of(Series::$series)? as u64;)?
                Some(it)
            }
        }
    )+};
}

/// Reads a value of the type that `_field` returns. The closure only fixes the type, which a
/// constructor that takes `impl Into` would leave ambiguous.
#[inline]
fn like<R, T: Wire>(_field: fn(&R) -> &T, input: &mut Decoder<'_>) -> Option<T> {
    T::get(input)
}

fields! {
    Process::new(id, host, pid, start_ns) {
        rank, world_size, name, command, tracer, cupti_version, trace, source_text since 2,
        created_ns since 2
    }
    ProcessEnd::new(process, time_ns, ending) { code }
    Thread::new(process, id, name) {}
    Device::new(process, ordinal, name) { uuid, compute_capability, driver_version, limits }
    DeviceLimits::default() {
        multiprocessors, memory_bytes, memory_bytes_per_second, l2_bytes, clock_khz,
        threads_per_warp, threads_per_block, warps_per_sm, blocks_per_sm, registers_per_block,
        registers_per_sm, shared_bytes_per_block, shared_bytes_per_sm
    }
    Context::new(process, id, device) { null_stream, multiprocessors since 2 }
    Stream::new(process, id, context) { priority, non_blocking, name }

    Origin::default() {
        launch, range, attributes, stack since 2, replay_stack since 2; correlation in Correlation
    }
    Kernel::new(work, name) {
        mangled_name, grid, block, cluster, static_shared_bytes, dynamic_shared_bytes, local_bytes,
        registers, shared_carveout_percent, occupancy, collective
    }
    Occupancy::new(fraction, blocks_per_sm, limiter) {}
    Collective::new(operation) {
        group, group_ranks, group_size, data_type, input_elements, output_elements,
        group_rank since 3, sequence since 3, bytes since 3, peer since 3, root since 3,
        batch since 3
    }
    Communicator::new(process, name) { size, rank, device, parent, split_key }
    CollectiveCall::new(process, time_ns, operation, bytes) {
        group, group_size, group_rank, sequence, peer, root, reduction, batch, origin
    }
    Memcpy::new(work, direction, bytes) { source, destination, peers }
    Memset::new(work, bytes) { value, memory }
    GraphRun::new(work, graph) { sampled_share since 4 }
    DeviceSpan::new(process, span, label) { device, stream, block, sm }

    Allocation::new(process, time_ns, operation, bytes) {
        address, memory, device, context, stream, origin,
        total_allocated_bytes since 5, total_reserved_bytes since 5
    }
    UnifiedMemory::new(process, span, event) { bytes, faults, address, source_device, device }

    ApiCall::new(process, span, thread, name, kind) {
        api, result, range, stack since 2; correlation in Correlation
    }
    Synchronization::new(process, span, kind) { context, stream, event, origin }
    Range::new(process, id, span, thread, name) {
        kind, closed, parent, domain, category, shapes, attributes, trace
    }
    RangeEnd::new(process, id, time_ns) { attributes since 3 }
    Overhead::new(process, span, name) { thread }

    Frame::new(process, id, language, function) {
        file, line, function_line, source, owner, binary, address
    }
    Stack::new(process, id, frame, parent) { user_frame, backward }
    HostSample::new(process, span, thread, stack) { count }

    Metric::new(process, name) { hardware_name, label, unit }
    CounterSample::new(process, span, device, metric, value) {}
    CounterValue::new(process, time_ns, name, metric, value) { device, index, passes }
    StallSample::new(process, time_ns, function, offset, reason, samples) { device, file, line }

    HealthSample::new(process, span, device, uuid) {
        sm_clock_mhz, max_sm_clock_mhz, memory_clock_mhz, throttle_reasons, watts, limit_watts,
        joules, celsius, memory_used_bytes
    }
    GpuError::new(process, time_ns, device, uuid, xid) {}

    Unfinished::new(process, time_ns, kind) { name, device, stream, origin }
    Loss::new(process, time_ns, cause, count) { detail }
}

stores_all!(Work: process span device context stream graph origin weight);

/// One byte of flags says whether `graph` and the weight follow, so a weight of 1 takes no room.
/// Before version 4 that byte was the `Option` tag of `graph`, which equals the first flag.
impl Wire for Work {
    #[inline]
    fn put(&self, out: &mut Encoder) {
        (self.process, self.span).put(out);
        [self.device, self.context, self.stream].put(out);
        let has_weight = self.weight != 1.0;
        (u8::from(self.graph.is_some()) | u8::from(has_weight) << 1).put(out);
        if let Some(graph) = &self.graph {
            graph.put(out);
        }
        if has_weight {
            self.weight.put(out);
        }
        self.origin.put(out);
    }

    #[inline]
    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        let mut it = Self::new(Wire::get(input)?, Wire::get(input)?);
        [it.device, it.context, it.stream] = Wire::get(input)?;
        let present = u8::get(input)?;
        if present & 1 != 0 {
            it.graph = Some(Wire::get(input)?);
        }
        if present & 2 != 0 {
            it.weight = Wire::get(input)?;
        }
        it.origin = Wire::get(input)?;
        Some(it)
    }
}

stores_all!(TraceContext: trace_id span_id flags);

impl Wire for TraceContext {
    fn put(&self, out: &mut Encoder) {
        (self.trace_id, (self.span_id, self.flags)).put(out);
    }

    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        Self::new(Wire::get(input)?, Wire::get(input)?, Wire::get(input)?)
    }
}

stores_all!(OtherActivity: process time_ns activity_kind data);

impl Wire for OtherActivity {
    fn put(&self, out: &mut Encoder) {
        (self.process, (self.time_ns, self.activity_kind)).put(out);
        self.data.put(out);
    }

    fn get(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self::new(Wire::get(input)?, Wire::get(input)?, Wire::get(input)?, input.slice()?))
    }
}

macro_rules! variants {
    ($($variant:ident)+) => {
        const _: () = assert!(
            [$(Kind::$variant),+].len() == Kind::ALL.len(),
            "the spool does not store every kind of record",
        );

        impl Wire for Record {
            #[inline]
            fn put(&self, out: &mut Encoder) {
                match self {
                    $(Self::$variant(record) => {
                        Kind::$variant.put(out);
                        record.put(out);
                    })+
                    _ => unreachable!("every kind is listed"),
                }
            }

            #[inline]
            fn get(input: &mut Decoder<'_>) -> Option<Self> {
                match Kind::get(input)? {
                    $(Kind::$variant => Wire::get(input).map(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

variants! {
    Process ProcessEnd Thread Device Context Stream Kernel Memcpy Memset GraphRun DeviceSpan
    Allocation UnifiedMemory ApiCall Synchronization RangeOpened RangeEnd Range Overhead Metric
    CounterSample CounterValue StallSample Unfinished Loss Other Frame Stack HostSample
    Communicator CollectiveCall HealthSample GpuError
}
