//! Seeded records of every kind, for the round-trip tests of formats and for benchmarks.
//!
//! The fields are varied one by one, up to the ends of their types, so the records make no sense
//! together: a launch may follow its kernel. Only the decode loops are plausible traces.

mod decode;
mod dice;

pub use decode::{decode_loop, decode_loop_with_stacks};

use std::sync::Arc;

use self::dice::Dice;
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
    let d = &mut Dice::new(seed);
    let processes: [_; 3] = std::array::from_fn(|_| ProcessId::from_bits(d.bits()));
    let mut records = Vec::new();
    for process in processes {
        records.push(self::process(d, process).into());
        (0..2).for_each(|index| records.extend(descriptions(d, process, index)));
        (1..=STACKS).for_each(|serial| records.push(frame(d, process, serial).into()));
        (1..=STACKS).for_each(|serial| records.push(stack(d, process, serial).into()));
    }
    let kinds = Kind::ALL.iter().filter(|kind| wanted(**kind)).cycle();
    let timed = kinds.zip(1..).filter_map(|(kind, serial)| {
        let process = d.pick(&processes);
        timed(d, *kind, process, RangeId::new(process, serial))
    });
    records.extend(timed.take(count));
    records.extend(processes.map(|process| {
        let end = ProcessEnd::new(process, Dice::LAST_NS, d.pick(Ending::ALL));
        ProcessEnd { code: d.maybe(|d| d.u32() as i32), ..end }.into()
    }));
    records
}

fn process(d: &mut Dice, id: ProcessId) -> Process {
    Process {
        id,
        host: d.name(),
        pid: d.u32().into(),
        start_ns: Dice::FIRST_NS - d.below(1000) as i64,
        rank: d.maybe(Dice::u32),
        world_size: d.maybe(Dice::u32),
        name: d.maybe(Dice::name),
        command: d.maybe(Dice::name),
        tracer: d.maybe(Dice::name),
        cupti_version: d.maybe(Dice::u32),
        trace: d.maybe(trace_context),
        source_text: d.flag(),
        created_ns: d.maybe(|d| Dice::FIRST_NS - d.below(1 << 40) as i64),
    }
}

/// How many frames each process has, and how many stacks.
const STACKS: u64 = 6;

fn frame(d: &mut Dice, process: ProcessId, serial: u64) -> Frame {
    Frame {
        process,
        id: FrameId::new(process, serial),
        language: d.pick(Language::ALL),
        function: d.name(),
        file: d.maybe(Dice::name),
        line: d.maybe(Dice::u32),
        function_line: d.maybe(Dice::u32),
        source: d.maybe(Dice::name),
        owner: d.pick(Owner::ALL),
        binary: d.maybe(Dice::name),
        address: d.maybe(Dice::u64),
    }
}

fn stack(d: &mut Dice, process: ProcessId, serial: u64) -> Stack {
    let frame = |d: &mut Dice| FrameId::new(process, 1 + d.below(STACKS));
    Stack {
        process,
        id: StackId::new(process, serial),
        frame: frame(d),
        parent: Some(d.below(serial)).filter(|it| *it > 0).map(|it| StackId::new(process, it)),
        user_frame: d.maybe(frame),
        backward: d.flag(),
    }
}

fn stack_id(d: &mut Dice, process: ProcessId) -> StackId {
    StackId::new(process, 1 + d.below(STACKS))
}

fn descriptions(d: &mut Dice, process: ProcessId, id: u32) -> [Record; 6] {
    let limits = DeviceLimits {
        multiprocessors: d.u32(),
        memory_bytes: d.u64(),
        memory_bytes_per_second: d.u64(),
        l2_bytes: d.u32(),
        clock_khz: d.u32(),
        threads_per_warp: d.u32(),
        threads_per_block: d.u32(),
        warps_per_sm: d.u32(),
        blocks_per_sm: d.u32(),
        registers_per_block: d.u32(),
        registers_per_sm: d.u32(),
        shared_bytes_per_block: d.u32(),
        shared_bytes_per_sm: d.u32(),
    };
    let device = Device {
        process,
        ordinal: id,
        name: d.name(),
        uuid: d.maybe(|d| DeviceUuid(d.bytes())),
        compute_capability: (d.below(13) as u32, d.below(10) as u32),
        driver_version: d.u32(),
        limits,
    };
    let (context, priority, non_blocking) = (d.u32(), d.u32() as i32, d.flag());
    let name = format!("{} {id}", d.name()).into();
    [
        device.into(),
        Thread { process, id: ThreadId(id.into()), name: d.name() }.into(),
        Context {
            process,
            id,
            device: d.u32(),
            null_stream: d.maybe(Dice::u32),
            multiprocessors: None,
        }
        .into(),
        Stream { process, id, context, priority, non_blocking, name: d.maybe(Dice::name) }.into(),
        Metric { process, name, hardware_name: d.name(), label: d.name(), unit: d.name() }.into(),
        Record::from(Communicator {
            process,
            name: format!("{} {id}", d.name()).into(),
            size: d.maybe(Dice::u32),
            rank: d.maybe(Dice::u32),
            device: d.maybe(Dice::u32),
            parent: d.maybe(Dice::name),
            split_key: d.maybe(|d| d.u32() as i32),
        }),
    ]
}

/// A record of `kind`, unless that is a description or the end of a process.
fn timed(d: &mut Dice, kind: Kind, process: ProcessId, id: RangeId) -> Option<Record> {
    let span = d.span();
    let time_ns = span.start_ns();
    let (device, context, stream) = (d.u32(), d.u32(), d.u32());
    let graph = d.maybe(|d| GraphNode { graph: d.u32(), node: d.u64() });
    let origin = origin(d, process);
    let weight = if kind != Kind::GraphRun && d.flag() { d.below(400) as f32 / 3.0 } else { 1.0 };
    let work =
        Work { process, span, device, context, stream, graph, origin: origin.clone(), weight };
    let (name, bytes, stream) = (d.name(), d.u64(), d.maybe(Dice::u32));
    Some(match kind {
        Kind::Process | Kind::ProcessEnd | Kind::Thread | Kind::Device => return None,
        Kind::Context | Kind::Stream | Kind::Metric | Kind::Frame | Kind::Stack => return None,
        Kind::Communicator => return None,
        Kind::CollectiveCall => Record::from(CollectiveCall {
            process,
            time_ns,
            operation: name,
            group: d.maybe(Dice::name),
            group_size: d.maybe(Dice::u32),
            group_rank: d.maybe(Dice::u32),
            sequence: d.maybe(Dice::u64),
            bytes,
            peer: d.maybe(Dice::u32),
            root: d.maybe(Dice::u32),
            reduction: d.maybe(Dice::name),
            batch: d.u64(),
            origin,
        }),
        Kind::HostSample => {
            let (thread, stack, count) = (d.thread(), stack_id(d, process), d.u32());
            HostSample { process, span, thread, stack, count }.into()
        }
        Kind::Kernel => kernel(d, work).into(),
        Kind::Memcpy => Record::from(Memcpy {
            work,
            direction: d.pick(Direction::ALL),
            bytes,
            source: d.pick(MemoryKind::ALL),
            destination: d.pick(MemoryKind::ALL),
            peers: d.maybe(|d| Peers { source: d.u32(), destination: d.u32() }),
        }),
        Kind::Memset => {
            Memset { work, bytes, value: d.u32(), memory: d.pick(MemoryKind::ALL) }.into()
        }
        Kind::GraphRun => {
            let sampled_share = d.maybe(|d| d.below(101) as f32 / 100.0);
            GraphRun { work, graph: d.u32(), sampled_share }.into()
        }
        Kind::HealthSample => Record::from(HealthSample {
            process,
            span,
            device,
            uuid: DeviceUuid(d.bytes()),
            sm_clock_mhz: d.maybe(Dice::u32),
            max_sm_clock_mhz: d.maybe(Dice::u32),
            memory_clock_mhz: d.maybe(Dice::u32),
            throttle_reasons: d.maybe(|d| ThrottleReasons(d.u64())),
            watts: d.maybe(Dice::float),
            limit_watts: d.maybe(Dice::float),
            joules: d.maybe(Dice::float),
            celsius: d.maybe(|d| d.u32() as i32),
            memory_used_bytes: d.maybe(Dice::u64),
        }),
        Kind::GpuError => {
            let (uuid, xid) = (DeviceUuid(d.bytes()), d.maybe(Dice::u32));
            GpuError { process, time_ns, device, uuid, xid }.into()
        }
        Kind::DeviceSpan => {
            let (block, sm) = (d.u64(), d.u32());
            DeviceSpan { process, span, label: name, device, stream, block, sm }.into()
        }
        Kind::Allocation => Record::from(Allocation {
            process,
            time_ns,
            operation: d.pick(MemoryOperation::ALL),
            bytes,
            address: d.u64(),
            memory: d.pick(MemoryKind::ALL),
            device,
            context,
            stream,
            origin,
            total_allocated_bytes: d.maybe(Dice::u64),
            total_reserved_bytes: d.maybe(Dice::u64),
        }),
        Kind::UnifiedMemory => Record::from(UnifiedMemory {
            process,
            span,
            event: d.pick(UnifiedMemoryEvent::ALL),
            bytes,
            faults: d.u64(),
            address: d.u64(),
            source_device: d.maybe(Dice::u32),
            device: d.maybe(Dice::u32),
        }),
        Kind::ApiCall => Record::from(ApiCall {
            process,
            span,
            thread: d.thread(),
            api: d.pick(Api::ALL),
            name,
            kind: d.pick(CallKind::ALL),
            correlation: origin.correlation,
            result: d.u32(),
            range: origin.range,
            stack: origin.stack,
        }),
        Kind::Synchronization => {
            let (kind, event) = (d.pick(SyncKind::ALL), d.maybe(Dice::u64));
            Synchronization { process, span, kind, context, stream, event, origin }.into()
        }
        Kind::RangeOpened => {
            Record::RangeOpened(range(d, process, id, Span::between(time_ns, time_ns)))
        }
        Kind::RangeEnd => RangeEnd { process, id, time_ns, attributes: attributes(d) }.into(),
        Kind::Range => range(d, process, id, span).into(),
        Kind::Overhead => Overhead { process, span, name, thread: d.maybe(Dice::thread) }.into(),
        Kind::CounterSample => {
            CounterSample { process, span, device, metric: name, value: d.float() }.into()
        }
        Kind::CounterValue => {
            let (metric, value, index, passes) = (d.name(), d.float(), d.u64(), d.u32());
            CounterValue { process, time_ns, name, metric, value, device, index, passes }.into()
        }
        Kind::StallSample => Record::from(StallSample {
            process,
            time_ns,
            function: name,
            offset: d.u64(),
            reason: d.name(),
            samples: d.u64(),
            device,
            file: d.maybe(Dice::name),
            line: d.maybe(Dice::u32),
        }),
        Kind::Unfinished => {
            let (kind, name, device) = (d.pick(Kind::ALL), d.maybe(Dice::name), d.maybe(Dice::u32));
            Unfinished { process, time_ns, kind, name, device, stream, origin }.into()
        }
        Kind::Loss => {
            let (cause, count, detail) = (d.pick(LossCause::ALL), d.u64(), d.maybe(Dice::name));
            Loss { process, time_ns, cause, count, detail }.into()
        }
        Kind::Other => {
            let data = &d.bytes::<48>()[..d.below(49) as usize];
            OtherActivity::new(process, time_ns, d.u32(), data).into()
        }
    })
}

fn kernel(d: &mut Dice, work: Work) -> Kernel {
    let collective = |d: &mut Dice| Collective {
        operation: d.name(),
        group: d.maybe(Dice::name),
        group_ranks: d.maybe(Dice::name),
        group_size: d.maybe(Dice::u32),
        data_type: d.maybe(Dice::name),
        input_elements: d.maybe(Dice::u64),
        output_elements: d.maybe(Dice::u64),
        group_rank: d.maybe(Dice::u32),
        sequence: d.maybe(Dice::u64),
        bytes: d.maybe(Dice::u64),
        peer: d.maybe(Dice::u32),
        root: d.maybe(Dice::u32),
        batch: d.maybe(Dice::u64),
    };
    let occupancy = |d: &mut Dice| {
        Occupancy::new(d.below(49) as f32 / 48.0, d.u32() as u16, d.pick(Limiter::ALL))
    };
    Kernel {
        work,
        name: d.name(),
        mangled_name: d.maybe(Dice::name),
        grid: [d.u32(), d.u32(), d.u32()],
        block: [d.u32(), d.u32(), d.u32()],
        cluster: [d.u32(), d.u32(), d.u32()],
        static_shared_bytes: d.u32(),
        dynamic_shared_bytes: d.u32(),
        local_bytes: d.u32(),
        registers: d.u32() as u16,
        shared_carveout_percent: d.maybe(|d| d.below(101) as u8),
        occupancy: d.maybe(occupancy),
        collective: d.maybe(collective).map(Arc::new),
    }
}

fn range(d: &mut Dice, process: ProcessId, id: RangeId, span: Span) -> Range {
    Range {
        process,
        id,
        span,
        thread: d.thread(),
        name: d.name(),
        kind: d.pick(RangeKind::ALL),
        closed: d.flag(),
        parent: d.maybe(|d| range_ref(d, process)),
        domain: d.maybe(Dice::name),
        category: d.maybe(Dice::name),
        shapes: d.maybe(Dice::name),
        attributes: attributes(d),
        trace: d.maybe(trace_context),
    }
}

fn origin(d: &mut Dice, process: ProcessId) -> Origin {
    Origin {
        correlation: d.u64(),
        launch: d.maybe(|d| Launch { time_ns: d.span().start_ns(), thread: d.thread() }),
        range: d.maybe(|d| range_ref(d, process)),
        attributes: attributes(d),
        stack: d.maybe(|d| stack_id(d, process)),
        replay_stack: d.maybe(|d| stack_id(d, process)),
    }
}

fn range_ref(d: &mut Dice, process: ProcessId) -> RangeRef {
    RangeRef { id: RangeId::new(process, d.below(1000)), inferred: d.flag() }
}

fn attributes(d: &mut Dice) -> Attributes {
    let count = d.below(6).saturating_sub(2);
    let entry = |_| {
        let value = match d.below(4) {
            0 => Value::Int(d.u64() as i64),
            1 => Value::Float(d.float()),
            2 => Value::Bool(d.flag()),
            _ => Value::Text(d.name()),
        };
        (d.name(), value)
    };
    (0..count).map(entry).collect()
}

fn trace_context(d: &mut Dice) -> TraceContext {
    TraceContext { trace_id: d.bytes(), span_id: d.bytes(), flags: d.bits() as u8 }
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
