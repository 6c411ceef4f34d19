//! Seeded records of every kind, for the round-trip tests of formats and for benchmarks.
//!
//! The fields are varied one by one, up to the ends of their types, so the records make no sense
//! together: a launch may follow its kernel. Only the decode loops are plausible traces.

mod decode;
mod random;

pub use decode::{decode_loop, decode_loop_with_stacks};

use std::sync::Arc;

use self::random::Random;
use crate::*;

/// Names that break a format, a page, a query or a terminal that does not treat them as text.
pub const HOSTILE_NAMES: &[&str] = &[
    "",
    "say \"hi\" \\ 'there'",
    "line\nbreak\r\ntab\t",
    "nul\0 bell\x07 \x1b[31mred\x7f",
    r"invalid \xff\xfe",
    "ядро 核 🚀 \u{202e}rtl \u{2028}\u{feff}",
    "</script><img src=x onerror=alert(1)>&amp;",
    "=cmd|' /C calc'!A0,;",
    "'); DROP TABLE kernels; --",
    "void at::native::apply<128, 4, Op<float>::{lambda(int)#1}>(int, Op<float>)",
];

/// Records of every kind that a stored trace can hold: descriptions, then `count` timed records in
/// random order, then the end of each process.
pub fn stored(seed: u64, count: usize) -> Vec<Record> {
    specimens(seed, count, |kind| !matches!(kind, Kind::RangeOpened | Kind::RangeEnd))
}

/// Like [`stored`], with the openings and closings of ranges that only live streams have.
pub fn live(seed: u64, count: usize) -> Vec<Record> {
    specimens(seed, count, |_| true)
}

/// Puts records in stream order and breaks every tie, so that two sets of them can be compared.
pub fn sorted(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut records = Vec::from_iter(records);
    records.sort_by(|a, b| {
        a.order().cmp(&b.order()).then_with(|| format!("{a:?}").cmp(&format!("{b:?}")))
    });
    records
}

/// `record` as it would be in a trace without call stacks, or `None` if such a trace would not have
/// it.
pub fn without_stacks(mut record: Record) -> Option<Record> {
    if let Some(origin) = record.origin_mut() {
        (origin.stack, origin.replay_stack) = (None, None);
    }
    match &mut record {
        Record::Frame(_) | Record::Stack(_) | Record::HostSample(_) => return None,
        Record::ApiCall(call) => call.stack = None,
        _ => {}
    }
    Some(record)
}

fn specimens(seed: u64, count: usize, wanted: impl Fn(Kind) -> bool) -> Vec<Record> {
    let rng = &mut Random::new(seed);
    let processes: [_; 3] = std::array::from_fn(|_| ProcessId::from_bits(rng.bits()));
    let mut records = Vec::new();
    for process in processes {
        records.push(self::process(rng, process).into());
        (0..2).for_each(|index| records.extend(descriptions(rng, process, index)));
        (1..=STACKS).for_each(|serial| records.push(frame(rng, process, serial).into()));
        (1..=STACKS).for_each(|serial| records.push(stack(rng, process, serial).into()));
    }
    let kinds = Kind::ALL.iter().filter(|kind| wanted(**kind)).cycle();
    let timed = kinds.zip(1..).filter_map(|(kind, serial)| {
        let process = rng.pick(&processes);
        timed(rng, *kind, process, RangeId::new(process, serial))
    });
    records.extend(timed.take(count));
    records.extend(processes.map(|process| {
        let end = ProcessEnd::new(process, Random::LAST_NS, rng.pick(Ending::ALL));
        ProcessEnd { code: rng.maybe(|rng| rng.u32() as i32), ..end }.into()
    }));
    records
}

fn process(rng: &mut Random, id: ProcessId) -> Process {
    Process {
        id,
        host: rng.name(),
        pid: rng.u32().into(),
        start_ns: Random::FIRST_NS - rng.below(1000) as i64,
        rank: rng.maybe(Random::u32),
        world_size: rng.maybe(Random::u32),
        name: rng.maybe(Random::name),
        command: rng.maybe(Random::name),
        tracer: rng.maybe(Random::name),
        cupti_version: rng.maybe(Random::u32),
        trace: rng.maybe(trace_context),
        source_text: rng.flag(),
        created_ns: rng.maybe(|rng| Random::FIRST_NS - rng.below(1 << 40) as i64),
    }
}

/// How many frames each process has, and how many stacks.
const STACKS: u64 = 6;

fn frame(rng: &mut Random, process: ProcessId, serial: u64) -> Frame {
    Frame {
        process,
        id: FrameId::new(process, serial),
        language: rng.pick(Language::ALL),
        function: rng.name(),
        file: rng.maybe(Random::name),
        line: rng.maybe(Random::u32),
        function_line: rng.maybe(Random::u32),
        source: rng.maybe(Random::name),
        owner: rng.pick(Owner::ALL),
        binary: rng.maybe(Random::name),
        address: rng.maybe(Random::u64),
    }
}

fn stack(rng: &mut Random, process: ProcessId, serial: u64) -> Stack {
    let frame = |rng: &mut Random| FrameId::new(process, 1 + rng.below(STACKS));
    Stack {
        process,
        id: StackId::new(process, serial),
        frame: frame(rng),
        parent: Some(rng.below(serial)).filter(|it| *it > 0).map(|it| StackId::new(process, it)),
        user_frame: rng.maybe(frame),
        backward: rng.flag(),
    }
}

fn stack_id(rng: &mut Random, process: ProcessId) -> StackId {
    StackId::new(process, 1 + rng.below(STACKS))
}

fn descriptions(rng: &mut Random, process: ProcessId, id: u32) -> [Record; 6] {
    let limits = DeviceLimits {
        multiprocessors: rng.u32(),
        memory_bytes: rng.u64(),
        memory_bytes_per_second: rng.u64(),
        l2_bytes: rng.u32(),
        clock_khz: rng.u32(),
        threads_per_warp: rng.u32(),
        threads_per_block: rng.u32(),
        warps_per_sm: rng.u32(),
        blocks_per_sm: rng.u32(),
        registers_per_block: rng.u32(),
        registers_per_sm: rng.u32(),
        shared_bytes_per_block: rng.u32(),
        shared_bytes_per_sm: rng.u32(),
    };
    let device = Device {
        process,
        ordinal: id,
        name: rng.name(),
        uuid: rng.maybe(|rng| DeviceUuid(rng.bytes())),
        compute_capability: (rng.below(13) as u32, rng.below(10) as u32),
        driver_version: rng.u32(),
        limits,
    };
    let (context, priority, non_blocking) = (rng.u32(), rng.u32() as i32, rng.flag());
    let name = format!("{} {id}", rng.name()).into();
    [
        device.into(),
        Thread { process, id: ThreadId(id.into()), name: rng.name() }.into(),
        Context {
            process,
            id,
            device: rng.u32(),
            null_stream: rng.maybe(Random::u32),
            multiprocessors: None,
        }
        .into(),
        Stream { process, id, context, priority, non_blocking, name: rng.maybe(Random::name) }
            .into(),
        Metric { process, name, hardware_name: rng.name(), label: rng.name(), unit: rng.name() }
            .into(),
        Record::from(Communicator {
            process,
            name: format!("{} {id}", rng.name()).into(),
            size: rng.maybe(Random::u32),
            rank: rng.maybe(Random::u32),
            device: rng.maybe(Random::u32),
            parent: rng.maybe(Random::name),
            split_key: rng.maybe(|rng| rng.u32() as i32),
        }),
    ]
}

/// A record of `kind`, unless that is a description or the end of a process.
fn timed(rng: &mut Random, kind: Kind, process: ProcessId, id: RangeId) -> Option<Record> {
    let span = rng.span();
    let time_ns = span.start_ns();
    let (device, context, stream) = (rng.u32(), rng.u32(), rng.u32());
    let graph = rng.maybe(|rng| GraphNode { graph: rng.u32(), node: rng.u64() });
    let origin = origin(rng, process);
    let weight =
        if kind != Kind::GraphRun && rng.flag() { rng.below(400) as f32 / 3.0 } else { 1.0 };
    let work =
        Work { process, span, device, context, stream, graph, origin: origin.clone(), weight };
    let (name, bytes, stream) = (rng.name(), rng.u64(), rng.maybe(Random::u32));
    Some(match kind {
        Kind::Process | Kind::ProcessEnd | Kind::Thread | Kind::Device => return None,
        Kind::Context | Kind::Stream | Kind::Metric | Kind::Frame | Kind::Stack => return None,
        Kind::Communicator => return None,
        Kind::CollectiveCall => Record::from(CollectiveCall {
            process,
            time_ns,
            operation: name,
            group: rng.maybe(Random::name),
            group_size: rng.maybe(Random::u32),
            group_rank: rng.maybe(Random::u32),
            sequence: rng.maybe(Random::u64),
            bytes,
            peer: rng.maybe(Random::u32),
            root: rng.maybe(Random::u32),
            reduction: rng.maybe(Random::name),
            batch: rng.u64(),
            origin,
        }),
        Kind::HostSample => {
            let (thread, stack, count) = (rng.thread(), stack_id(rng, process), rng.u32());
            HostSample { process, span, thread, stack, count }.into()
        }
        Kind::Kernel => kernel(rng, work).into(),
        Kind::Memcpy => Record::from(Memcpy {
            work,
            direction: rng.pick(Direction::ALL),
            bytes,
            source: rng.pick(MemoryKind::ALL),
            destination: rng.pick(MemoryKind::ALL),
            peers: rng.maybe(|rng| Peers { source: rng.u32(), destination: rng.u32() }),
        }),
        Kind::Memset => {
            Memset { work, bytes, value: rng.u32(), memory: rng.pick(MemoryKind::ALL) }.into()
        }
        Kind::GraphRun => {
            let sampled_share = rng.maybe(|rng| rng.below(101) as f32 / 100.0);
            GraphRun { work, graph: rng.u32(), sampled_share }.into()
        }
        Kind::HealthSample => Record::from(HealthSample {
            process,
            span,
            device,
            uuid: DeviceUuid(rng.bytes()),
            sm_clock_mhz: rng.maybe(Random::u32),
            max_sm_clock_mhz: rng.maybe(Random::u32),
            memory_clock_mhz: rng.maybe(Random::u32),
            throttle_reasons: rng.maybe(|rng| ThrottleReasons(rng.u64())),
            watts: rng.maybe(Random::float),
            limit_watts: rng.maybe(Random::float),
            joules: rng.maybe(Random::float),
            celsius: rng.maybe(|rng| rng.u32() as i32),
            memory_used_bytes: rng.maybe(Random::u64),
        }),
        Kind::GpuError => {
            let (uuid, xid) = (DeviceUuid(rng.bytes()), rng.maybe(Random::u32));
            GpuError { process, time_ns, device, uuid, xid }.into()
        }
        Kind::DeviceSpan => {
            let (block, sm) = (rng.u64(), rng.u32());
            DeviceSpan { process, span, label: name, device, stream, block, sm }.into()
        }
        Kind::Allocation => Record::from(Allocation {
            process,
            time_ns,
            operation: rng.pick(MemoryOperation::ALL),
            bytes,
            address: rng.u64(),
            memory: rng.pick(MemoryKind::ALL),
            device,
            context,
            stream,
            origin,
            total_allocated_bytes: rng.maybe(Random::u64),
            total_reserved_bytes: rng.maybe(Random::u64),
        }),
        Kind::UnifiedMemory => Record::from(UnifiedMemory {
            process,
            span,
            event: rng.pick(UnifiedMemoryEvent::ALL),
            bytes,
            faults: rng.u64(),
            address: rng.u64(),
            source_device: rng.maybe(Random::u32),
            device: rng.maybe(Random::u32),
        }),
        Kind::ApiCall => Record::from(ApiCall {
            process,
            span,
            thread: rng.thread(),
            api: rng.pick(Api::ALL),
            name,
            kind: rng.pick(CallKind::ALL),
            correlation: origin.correlation,
            result: rng.u32(),
            range: origin.range,
            stack: origin.stack,
        }),
        Kind::Synchronization => {
            let (kind, event) = (rng.pick(SyncKind::ALL), rng.maybe(Random::u64));
            Synchronization { process, span, kind, context, stream, event, origin }.into()
        }
        Kind::RangeOpened => {
            Record::RangeOpened(range(rng, process, id, Span::between(time_ns, time_ns)))
        }
        Kind::RangeEnd => RangeEnd { process, id, time_ns, attributes: attributes(rng) }.into(),
        Kind::Range => range(rng, process, id, span).into(),
        Kind::Overhead => {
            Overhead { process, span, name, thread: rng.maybe(Random::thread) }.into()
        }
        Kind::CounterSample => {
            CounterSample { process, span, device, metric: name, value: rng.float() }.into()
        }
        Kind::CounterValue => {
            let (metric, value, index, passes) = (rng.name(), rng.float(), rng.u64(), rng.u32());
            CounterValue { process, time_ns, name, metric, value, device, index, passes }.into()
        }
        Kind::StallSample => Record::from(StallSample {
            process,
            time_ns,
            function: name,
            offset: rng.u64(),
            reason: rng.name(),
            samples: rng.u64(),
            device,
            file: rng.maybe(Random::name),
            line: rng.maybe(Random::u32),
        }),
        Kind::Unfinished => {
            let (kind, name, device) =
                (rng.pick(Kind::ALL), rng.maybe(Random::name), rng.maybe(Random::u32));
            Unfinished { process, time_ns, kind, name, device, stream, origin }.into()
        }
        Kind::Loss => {
            let (cause, count, detail) =
                (rng.pick(LossCause::ALL), rng.u64(), rng.maybe(Random::name));
            Loss { process, time_ns, cause, count, detail }.into()
        }
        Kind::Other => {
            let data = &rng.bytes::<48>()[..rng.below(49) as usize];
            OtherActivity::new(process, time_ns, rng.u32(), data).into()
        }
    })
}

fn kernel(rng: &mut Random, work: Work) -> Kernel {
    let collective = |rng: &mut Random| Collective {
        operation: rng.name(),
        group: rng.maybe(Random::name),
        group_ranks: rng.maybe(Random::name),
        group_size: rng.maybe(Random::u32),
        data_type: rng.maybe(Random::name),
        input_elements: rng.maybe(Random::u64),
        output_elements: rng.maybe(Random::u64),
        group_rank: rng.maybe(Random::u32),
        sequence: rng.maybe(Random::u64),
        bytes: rng.maybe(Random::u64),
        peer: rng.maybe(Random::u32),
        root: rng.maybe(Random::u32),
        batch: rng.maybe(Random::u64),
    };
    let occupancy = |rng: &mut Random| {
        Occupancy::new(rng.below(49) as f32 / 48.0, rng.u32() as u16, rng.pick(Limiter::ALL))
    };
    Kernel {
        work,
        name: rng.name(),
        mangled_name: rng.maybe(Random::name),
        grid: [rng.u32(), rng.u32(), rng.u32()],
        block: [rng.u32(), rng.u32(), rng.u32()],
        cluster: [rng.u32(), rng.u32(), rng.u32()],
        static_shared_bytes: rng.u32(),
        dynamic_shared_bytes: rng.u32(),
        local_bytes: rng.u32(),
        registers: rng.u32() as u16,
        shared_carveout_percent: rng.maybe(|rng| rng.below(101) as u8),
        occupancy: rng.maybe(occupancy),
        collective: rng.maybe(collective).map(Arc::new),
    }
}

fn range(rng: &mut Random, process: ProcessId, id: RangeId, span: Span) -> Range {
    Range {
        process,
        id,
        span,
        thread: rng.thread(),
        name: rng.name(),
        kind: rng.pick(RangeKind::ALL),
        closed: rng.flag(),
        parent: rng.maybe(|rng| range_ref(rng, process)),
        domain: rng.maybe(Random::name),
        category: rng.maybe(Random::name),
        shapes: rng.maybe(Random::name),
        attributes: attributes(rng),
        trace: rng.maybe(trace_context),
    }
}

fn origin(rng: &mut Random, process: ProcessId) -> Origin {
    Origin {
        correlation: rng.u64(),
        launch: rng.maybe(|rng| Launch { time_ns: rng.span().start_ns(), thread: rng.thread() }),
        range: rng.maybe(|rng| range_ref(rng, process)),
        attributes: attributes(rng),
        stack: rng.maybe(|rng| stack_id(rng, process)),
        replay_stack: rng.maybe(|rng| stack_id(rng, process)),
    }
}

fn range_ref(rng: &mut Random, process: ProcessId) -> RangeRef {
    RangeRef { id: RangeId::new(process, rng.below(1000)), inferred: rng.flag() }
}

fn attributes(rng: &mut Random) -> Attributes {
    let count = rng.below(6).saturating_sub(2);
    let entry = |_| {
        let value = match rng.below(4) {
            0 => Value::Int(rng.u64() as i64),
            1 => Value::Float(rng.float()),
            2 => Value::Bool(rng.flag()),
            _ => Value::Text(rng.name()),
        };
        (rng.name(), value)
    };
    (0..count).map(entry).collect()
}

fn trace_context(rng: &mut Random) -> TraceContext {
    TraceContext { trace_id: rng.bytes(), span_id: rng.bytes(), flags: rng.bits() as u8 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_occurs_and_a_seed_repeats() {
        let records = live(1, 40);
        for kind in Kind::ALL {
            assert!(records.iter().any(|record| record.kind() == *kind), "{kind}");
        }
        assert_eq!(records, live(1, 40));
        assert_ne!(records, live(2, 40));
    }

    #[test]
    fn the_decode_loop_is_ordered() {
        assert!(decode_loop(1).take(2000).is_sorted_by_key(|record| record.order()));
    }
}
