//! What the timelines hold, read back from both formats.

mod bounds;
mod code;
mod files;
mod read;
mod tangle;

use cupti_export_chrome::Format;
use cupti_records::*;
use read::Slice;
use serde_json::json;

const PROCESS: ProcessId = ProcessId(9);
const T: i64 = 1_760_000_000_000_000_001;

fn at(from_ns: i64, to_ns: i64) -> Span {
    Span::between(T + from_ns, T + to_ns)
}

fn link(id: i64) -> Option<RangeRef> {
    Some(RangeRef { id: RangeId(id), inferred: false })
}

fn kernel(name: &str, span: Span, range: Option<RangeRef>) -> Kernel {
    let mut work = Work::new(PROCESS, span);
    (work.stream, work.origin.range) = (7, range);
    Kernel::new(work, name)
}

fn range(id: i64, name: &str, span: Span, parent: Option<RangeRef>) -> Range {
    let mut range = Range::new(PROCESS, RangeId(id), span, ThreadId(5), name);
    range.parent = parent;
    range
}

/// The name, times and track of the slices of `category`.
fn drawn(records: Vec<Record>, category: &str) -> Vec<(String, i64, i64, String)> {
    let slices = read::json_slices(&read::ordered(records, Format::Chrome)).into_iter();
    let brief = |it: Slice| {
        let track = it.track.rsplit('/').next().unwrap().to_owned();
        (it.name, it.start_ns - T, it.end_ns - T, track)
    };
    slices.filter(|slice| slice.category == category).map(brief).collect()
}

fn row(name: &str, from_ns: i64, to_ns: i64, track: &str) -> (String, i64, i64, String) {
    (name.to_owned(), from_ns, to_ns, track.to_owned())
}

/// Checks that no slices cross, that every kernel and range is there, and that the formats agree.
fn check(records: &[Record], write: impl Fn(Format) -> Vec<u8>) {
    let mut slices = read::json_slices(&write(Format::Chrome));
    for (index, a) in slices.iter().enumerate() {
        let mut during = slices[index..].iter().take_while(|b| b.start_ns < a.end_ns);
        let crosses =
            |b: &&Slice| b.track == a.track && a.start_ns < b.start_ns && a.end_ns < b.end_ns;
        assert_eq!(during.find(crosses), None, "{a:?}");
    }
    for record in records {
        let (name, span) = match record {
            Record::Kernel(it) => (&it.name, it.work.span),
            Record::Range(it) if it.kind != RangeKind::Mark => (&it.name, it.span),
            _ => continue,
        };
        let is_it =
            |it: &Slice| Span::new(it.start_ns, it.end_ns) == Some(span) && *name == *it.name;
        assert!(slices.iter().any(is_it), "{record:?}");
    }
    for slice in &mut slices {
        slice.track.truncate(slice.track.rfind(" (overlap ").unwrap_or(usize::MAX));
    }
    slices.sort();
    let perfetto = read::perfetto_slices(&write(Format::Perfetto));
    assert_eq!(perfetto.iter().zip(&slices).find(|(a, b)| a != b), None);
    assert_eq!(perfetto.len(), slices.len());
}

#[test]
fn a_tangled_job_is_drawn_whole_from_a_stored_and_from_a_live_stream() {
    for seed in 0..12 {
        let (stored, live) = (tangle::stored(seed), tangle::live(seed));
        check(&stored, |format| read::ordered(stored.clone(), format));
        check(&stored, |format| read::live(&live, format));
    }
}

#[test]
fn records_of_every_kind_with_hostile_names_survive_in_any_order() {
    for seed in 0..4 {
        let (stored, live) = (specimens::stored(seed, 600), specimens::live(seed, 600));
        check(&stored, |format| read::ordered(stored.clone(), format));
        check(&live, |format| read::live(&[Batch::new(live.clone())], format));
    }
}

#[test]
fn a_range_that_stays_open_for_long_keeps_its_place_on_its_thread() {
    const SECOND: i64 = 1_000_000_000;
    let job = range(1, "job", at(0, 20 * SECOND), None);
    let mut batches = vec![Batch::new(vec![Record::RangeOpened(range(1, "job", at(0, 0), None))])];
    for second in 1..19 {
        let step = range(1 + second, "step", at(second * SECOND, second * SECOND + 5), link(1));
        batches.push(Batch::new(vec![step.into()]).with_watermark(T + second * SECOND + 9));
    }
    batches.push(Batch::new(vec![job.into()]));
    let slices = read::json_slices(&read::live(&batches, Format::Chrome));
    assert_eq!(slices.len(), 19);
    assert!(slices.iter().all(|slice| slice.track.ends_with("/thread 5")), "{slices:?}");
}

#[test]
fn events_have_the_categories_and_keys_of_torch_profiler() {
    let mut call = ApiCall::new(PROCESS, at(0, 5), ThreadId(5), "cuLaunchKernel", CallKind::Launch);
    let mut kernel = kernel("gemm", at(1500, 4001), None);
    (call.correlation, kernel.work.origin.correlation) = (33, 33);
    (kernel.grid, kernel.block, kernel.registers) = ([4, 2, 1], [128, 1, 1], 32);
    kernel.work.origin.attributes.insert("elements", 1024);
    let process = Process::new(PROCESS, "host", 700, T);
    let json = read::ordered([process.into(), call.into(), kernel.into()], Format::Chrome);

    let mut events = read::events(&json);
    assert_eq!(events[0]["ph"], "M");
    events.retain(|event| event["ph"] != "M");
    let (launch, start) = (60_000_000.001, 60_000_001.501);
    let expected = [
        json!({"ph": "X", "cat": "cuda_driver", "name": "cuLaunchKernel", "pid": 700, "tid": 5,
            "ts": launch, "dur": 0.005, "args": {"correlation": 33}}),
        json!({"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": start,
            "dur": 2.501, "args": {"device": 0, "context": 0, "stream": 7, "correlation": 33,
            "grid": [4, 2, 1], "block": [128, 1, 1], "registers per thread": 32,
            "shared memory": 0, "attributes": {"elements": 1024}}}),
        json!({"ph": "s", "cat": "ac2g", "name": "ac2g", "id": 33, "pid": 700, "tid": 5,
            "ts": launch}),
        json!({"ph": "f", "cat": "ac2g", "name": "ac2g", "id": 33, "pid": 0, "tid": 7,
            "ts": start, "bp": "e"}),
    ];
    assert_eq!(events, expected);
}

#[test]
fn ranges_are_projected_through_operators_onto_their_work() {
    let mut operator = range(3, "aten::mm", at(2, 4), link(2));
    operator.kind = RangeKind::Operator;
    let records = vec![
        range(1, "step", at(0, 10), None).into(),
        range(2, "forward", at(1, 5), link(1)).into(),
        operator.into(),
        kernel("a", at(20, 30), link(3)).into(),
        kernel("b", at(35, 40), link(2)).into(),
        kernel("c", at(50, 60), link(1)).into(),
        kernel("d", at(70, 80), None).into(),
    ];
    assert_eq!(
        drawn(records, "gpu_user_annotation"),
        [row("forward", 20, 40, "stream 7 ranges"), row("step", 20, 60, "stream 7 ranges")]
    );
}

#[test]
fn one_block_is_drawn_inside_its_kernel_and_the_others_by_multiprocessor() {
    let inside = |block, span| {
        let mut inside = DeviceSpan::new(PROCESS, span, "load");
        (inside.block, inside.sm) = (block, 3);
        Record::from(inside)
    };
    let records =
        vec![kernel("a", at(0, 9), None).into(), inside(0, at(1, 4)), inside(1, at(2, 3))];
    assert_eq!(
        drawn(records, "device_span"),
        [row("load", 1, 4, "stream 7"), row("load", 2, 3, "SM 3")]
    );
}

#[test]
fn losses_and_unfinished_work_have_a_track() {
    let mut hung = Unfinished::new(PROCESS, T + 2, Kind::Kernel);
    hung.name = Some("spin".into());
    let records = vec![Loss::new(PROCESS, T, LossCause::Dropped, 12).into(), hung.into()];
    let track = "missing from this trace";
    assert_eq!(drawn(records.clone(), "loss"), [row("Missing records: 12 (dropped)", 0, 0, track)]);
    assert_eq!(drawn(records, "unfinished"), [row("Unfinished kernel: spin", 2, 2, track)]);
}

#[test]
fn a_loss_with_no_count_is_not_called_zero_records() {
    for (cause, title) in [
        (LossCause::MissingEnd, "The trace breaks off here"),
        (LossCause::Unavailable, "Tracing was unavailable"),
        (LossCause::Untraced, "Some GPU work may be missing"),
        (LossCause::Unverified, "Completeness is unknown"),
        (LossCause::MissingFile, "Files are missing"),
    ] {
        let records = vec![Loss::new(PROCESS, T, cause, 0).into()];
        assert_eq!(drawn(records, "loss"), [row(title, 0, 0, "missing from this trace")]);
    }
}

#[test]
fn counters_go_with_their_gpu_and_fall_to_zero_between_samples() {
    let sampler = ProcessId(1);
    let device = |process, ordinal| {
        let mut device = Device::new(process, ordinal, "H100");
        device.uuid = Some(DeviceUuid([1; 16]));
        Record::from(device)
    };
    let memory = |ns, operation, bytes| Allocation::new(PROCESS, T + ns, operation, bytes).into();
    let mut metric = Metric::new(sampler, "read");
    metric.unit = "bytes".into();
    let sample = |span, bytes| CounterSample::new(sampler, span, 3, "read".into(), bytes).into();
    let records = [
        device(PROCESS, 0),
        device(sampler, 3),
        metric.into(),
        memory(0, MemoryOperation::Allocate, 100),
        memory(1, MemoryOperation::Free, 40),
        sample(at(10, 20), 50.0),
        sample(at(20, 30), 70.0),
        sample(at(90, 100), 20.0),
    ];
    let mut counters = read::events(&read::ordered(records, Format::Chrome));
    counters.retain(|event| event["ph"] == "C" && event["pid"] == 0);
    let values = |name: &str| -> Vec<_> {
        let events = counters.iter().filter(|event| event["name"] == name);
        events.map(|event| event["args"]["value"].as_f64().unwrap()).collect()
    };
    assert_eq!(values("memory in use"), [100.0, 60.0]);
    assert_eq!(values("read (GB/s)"), [5.0, 7.0, 0.0, 2.0, 0.0]);
}

#[test]
fn more_names_than_are_remembered_keep_their_text() {
    let name = |index| format!("{index}{}", "x".repeat(100_000));
    let kernels = (0..200).map(|index| kernel(&name(index % 100), at(index, index + 1), None));
    let records: Vec<Record> = kernels.map(Record::from).collect();
    check(&records, |format| read::ordered(records.clone(), format));
}

#[test]
fn an_empty_trace_is_a_valid_file() {
    check(&[], |format| read::ordered([], format));
}

#[test]
fn health_is_drawn_under_its_gpu_from_the_first_event_on() {
    let card = DeviceUuid([1; 16]);
    let sample = |span, mhz, reasons| {
        let mut it = HealthSample::new(PROCESS, span, 0, card);
        (it.sm_clock_mhz, it.throttle_reasons) = (Some(mhz), Some(ThrottleReasons(reasons)));
        Record::from(it)
    };
    let records = vec![
        sample(at(-20, -10), 345, 1),
        sample(at(-10, 10), 1980, 0),
        kernel("gemm", at(0, 90), None).into(),
        sample(at(10, 20), 1980, 0),
        sample(at(20, 30), 900, 0x20),
        sample(at(50, 60), 1400, 0),
        GpuError::new(PROCESS, T + 55, 0, card, Some(79)).into(),
    ];
    let mut counters = read::events(&read::ordered(records.clone(), Format::Chrome));
    counters.retain(|event| event["ph"] == "C" && event["pid"] == 0);
    let values = |name: &str| -> Vec<_> {
        let events = counters.iter().filter(|event| event["name"] == name);
        events.map(|event| event["args"]["value"].as_f64().unwrap()).collect()
    };
    assert_eq!(values("SM clock (MHz)"), [1980.0, 900.0, 0.0, 1400.0, 0.0]);
    assert_eq!(values("throttled: thermal"), [1.0, 0.0, 0.0, 0.0]);
    assert_eq!(counters.len(), 9);
    check(&records, |format| read::ordered(records.clone(), format));
    assert_eq!(drawn(records, "gpu_health"), [row("Xid 79", 55, 55, "GPU errors")]);
}
