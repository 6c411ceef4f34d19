//! Exports hand-made streams to collectors on 127.0.0.1.

mod code;
mod delivery;
mod gauges;
mod health;
mod layer;
mod metrics;
mod ranges;
mod security;
mod spans;

use std::time::{Duration, Instant};

use cupti_export_otlp::test_collector::{Span, TestCollector};
use cupti_export_otlp::{OtlpBuilder, Protocol, Report};
use cupti_records::{Kernel, MemorySource, ProcessId, Range, RangeId, RangeRef, Record, ThreadId};
use cupti_records::{Work, pump};

const PROTOCOLS: [Protocol; 2] = [Protocol::Grpc, Protocol::HttpProtobuf];
const PROCESS: ProcessId = ProcessId(7);
const EPOCH_NS: i64 = 1_790_000_000_000_000_001;

/// The trace's time after `us` microseconds.
fn at(us: i64) -> i64 {
    EPOCH_NS + us * 1000
}

fn time(start_us: i64, length_us: i64) -> cupti_records::Span {
    cupti_records::Span::between(at(start_us), at(start_us + length_us))
}

fn inside(range: i64) -> Option<RangeRef> {
    (range != 0).then_some(RangeRef { id: RangeId(range), inferred: false })
}

/// Work launched in `range`, where 0 is none.
fn work(range: i64, start_us: i64, length_us: i64) -> Work {
    let mut work = Work::new(PROCESS, time(start_us, length_us));
    work.origin.range = inside(range);
    work
}

fn kernel(name: &str, range: i64, start_us: i64, length_us: i64) -> Record {
    Kernel::new(work(range, start_us, length_us), name).into()
}

fn slow_kernels(count: i64) -> Vec<Record> {
    (0..count).map(|index| kernel("slow", 0, index * 200, 100)).collect()
}

fn range(name: &str, id: i64, parent: i64, start_us: i64, length_us: i64) -> Range {
    let mut range = Range::new(PROCESS, RangeId(id), time(start_us, length_us), ThreadId(1), name);
    range.parent = inside(parent);
    range
}

fn collector() -> TestCollector {
    TestCollector::start(Protocol::HttpProtobuf).unwrap()
}

/// Exports `records` in time order. It gives the report, and the error if there is one.
fn export(settings: OtlpBuilder, records: Vec<Record>) -> (Report, Option<String>) {
    let sink = settings.build().unwrap();
    let monitor = sink.monitor();
    let error = pump(MemorySource::new(records), sink).err().map(|error| error.to_string());
    assert_eq!(error.is_none(), monitor.report().is_complete(), "{error:?}");
    (monitor.report(), error)
}

/// The spans that an offline export of `records` delivers.
fn spans_of(adjust: impl FnOnce(OtlpBuilder) -> OtlpBuilder, records: Vec<Record>) -> Vec<Span> {
    let collector = collector();
    assert_eq!(export(adjust(collector.sink().offline(true)), records).1, None);
    collector.spans()
}

fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    let found = Vec::from_iter(spans.iter().filter(|span| span.name == name));
    assert_eq!(found.len(), 1, "{name} among {:?}", names(spans));
    found[0]
}

fn names(spans: &[Span]) -> Vec<&str> {
    let mut names = Vec::from_iter(spans.iter().map(|span| span.name.as_str()));
    names.sort_unstable();
    names
}

fn wait_until(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}
