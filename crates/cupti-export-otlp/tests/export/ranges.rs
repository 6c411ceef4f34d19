//! Parents, and the totals that a range's span carries.

use cupti_export_otlp::OtlpSink;
use cupti_records::{ApiCall, Batch, CallKind, Ending, Kind, Process, ProcessEnd, RangeKind};
use cupti_records::{Sink, TraceContext, Unfinished};

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SECOND_US: i64 = 1_000_000;

fn caller(span: u64, flags: u8) -> Option<TraceContext> {
    TraceContext::parse(&format!("00-{TRACE}-{span:016x}-{flags:02x}"))
}

fn totals(span: &Span) -> [&str; 2] {
    ["gpu.range.kernel_count", "gpu.range.kernel_time_ns"].map(|key| &*span.attributes[key])
}

/// A launch in `range`, and the kernel that it causes.
fn launch(range: i64, at_us: i64, start_us: i64) -> [Record; 2] {
    let mut call = ApiCall::new(PROCESS, time(at_us, 1), ThreadId(1), "launch", CallKind::Launch);
    let mut kernel = Kernel::new(work(range, start_us, 5), "short");
    (call.range, call.correlation) = (inside(range), at_us as u64);
    kernel.work.origin.correlation = call.correlation;
    [call.into(), kernel.into()]
}

/// Writes a live batch, and sends the spans that are ready.
fn write(sink: &mut OtlpSink, watermark_us: i64, records: Vec<Record>) {
    sink.write(&Batch::new(records).with_watermark(at(watermark_us))).unwrap();
    sink.flush().unwrap();
}

#[test]
fn work_is_a_child_of_its_range_and_counts_in_all_around_it() {
    let records = vec![
        range("step", 1, 0, 0, 50).into(),
        range("forward", 2, 1, 1, 20).into(),
        kernel("slow", 2, 100, 300),
        kernel("short", 2, 400, 5),
        kernel("short", 1, 410, 7),
        range("next", 3, 0, 60, 50).into(),
    ];
    let spans = spans_of(|it| it, records);
    assert_eq!(names(&spans), ["forward", "next", "slow", "step"]);
    let [step, forward, slow, next] =
        ["step", "forward", "slow", "next"].map(|it| named(&spans, it));
    assert_eq!([&slow.parent_id, &forward.parent_id, &step.parent_id], [&forward.id, &step.id, ""]);
    assert_eq!(slow.trace_id, step.trace_id);
    assert_ne!(next.trace_id, step.trace_id);
    assert_eq!([step, forward, next].map(totals), [["3", "312000"], ["2", "305000"], ["0", "0"]]);
    assert_eq!((step.start_ns, step.end_ns), (at(0), at(50)));
    assert_eq!(step.attributes["gpu.range.work_start_ns"], at(100).to_string());
    assert_eq!(step.attributes["gpu.range.work_end_ns"], at(417).to_string());
}

#[test]
fn the_nearest_trace_context_is_the_parent() {
    let mut process = Process::new(PROCESS, "host", 1, at(0));
    let (mut request, mut ignored) = (range("request", 2, 1, 1, 5), range("ignored", 3, 1, 9, 5));
    (request.trace, ignored.trace) = (caller(0xb, 1), caller(0xc, 0));
    let records = |process: &Process| {
        let ranges = [range("main", 1, 0, 0, 50), request.clone(), ignored.clone()];
        let kernels = [kernel("in", 2, 9, 100), kernel("no", 3, 9, 100), kernel("out", 0, 9, 100)];
        Vec::from_iter(
            ranges.map(Record::from).into_iter().chain(kernels).chain([process.clone().into()]),
        )
    };
    let variable = [("TRACEPARENT", caller(0xe, 1).unwrap().to_string())];
    for (recorded, root) in [(None, "000000000000000e"), (caller(0xa, 1), "000000000000000a")] {
        process.trace = recorded;
        let spans = spans_of(|it| it.environment(variable.clone()), records(&process));
        assert_eq!(names(&spans), ["in", "main", "out", "request"]);
        assert!(spans.iter().all(|span| span.trace_id == TRACE));
        let parents = ["main", "out", "request", "in"].map(|it| &*named(&spans, it).parent_id);
        assert_eq!(parents, [root, root, "000000000000000b", &named(&spans, "request").id]);
        assert_eq!(totals(named(&spans, "main"))[0], "2");
    }
}

#[test]
fn an_operator_needs_enough_gpu_time() {
    let operator = |name, id| {
        let mut range = range(name, id, 0, id, 1);
        range.kind = RangeKind::Operator;
        Record::from(range)
    };
    let mut records = vec![operator("view", 1), operator("add", 2), operator("many", 3)];
    records.extend([kernel("k", 2, 10, 60), kernel("k", 3, 80, 60), kernel("k", 3, 150, 60)]);
    assert_eq!(names(&spans_of(|it| it, records.clone())), ["many"]);
    assert_eq!(spans_of(|it| it.trace_all(true), records).len(), 6);
}

#[test]
fn a_live_range_is_sent_once_its_kernels_arrive_without_waiting_for_finish() {
    let collector = collector();
    let mut sink = collector.sink().build().unwrap();
    let ([first_call, first], [second_call, second]) =
        (launch(2, 3, 9), launch(2, 4, 20 * SECOND_US));
    let (step, forward) = (range("step", 1, 0, 0, 8), range("forward", 2, 1, 1, 6));
    let opened = [range("step", 1, 0, 0, 0), range("forward", 2, 1, 1, 0)].map(Record::RangeOpened);
    write(&mut sink, 2, opened.into());
    write(&mut sink, 10, vec![first_call, second_call, forward.into(), step.into()]);
    write(&mut sink, SECOND_US, vec![first]);
    (2..=20).for_each(|second| write(&mut sink, second * SECOND_US, vec![]));
    write(&mut sink, 21 * SECOND_US, vec![second]);
    // This one was launched by a call that was not traced.
    write(&mut sink, 22 * SECOND_US, vec![kernel("short", 2, 21 * SECOND_US, 5)]);
    write(&mut sink, 25 * SECOND_US, vec![]);
    wait_until(|| collector.spans().len() == 2);
    assert!(collector.spans().iter().all(|span| totals(span) == ["3", "15000"]));
}

#[test]
fn a_launch_whose_work_never_arrives_holds_its_range_for_a_minute() {
    let collector = collector();
    let mut sink = collector.sink().build().unwrap();
    let [call, _] = launch(1, 3, 9);
    write(&mut sink, 10, vec![range("capture", 1, 0, 0, 8).into(), call]);
    write(&mut sink, 61 * SECOND_US, vec![]);
    wait_until(|| names(&collector.spans()) == ["capture"]);
}

#[test]
fn the_open_ranges_of_a_process_are_sent_when_it_ends() {
    let collector = collector();
    let mut sink = collector.sink().build().unwrap();
    let mut hung = Unfinished::new(PROCESS, at(90), Kind::Kernel);
    hung.origin.range = inside(1);
    let end = ProcessEnd::new(PROCESS, at(99), Ending::Signalled);
    let opened = Record::RangeOpened(range("stuck", 1, 0, 0, 0));
    write(&mut sink, 100, vec![opened, hung.into(), end.into()]);
    wait_until(|| !collector.spans().is_empty());
    let span = &collector.spans()[0];
    assert_eq!((span.end_ns, &*span.attributes["gpu.range.closed"]), (at(99), "false"));
    assert_eq!(span.attributes["gpu.range.unfinished_count"], "1");
}

#[test]
fn too_many_ranges_are_sent_early_except_one_that_waits_for_work() {
    let collector = collector();
    let mut sink = collector.sink().offline(true).build().unwrap();
    let [call, kernel] = launch(1, 3, 200_000);
    write(
        &mut sink,
        10,
        vec![range("waits", 1, 0, 0, 8).into(), call, range("old", 2, 0, 9, 1).into()],
    );
    for batch in 1..=110 {
        let crowd = (batch * 1000..batch * 1000 + 1000).map(|id| {
            let mut mark = range("mark", id, 0, id, 0);
            mark.kind = RangeKind::Mark;
            Record::from(mark)
        });
        write(&mut sink, batch * 1000 + 1000, crowd.collect());
    }
    wait_until(|| names(&collector.spans()) == ["old"]);
    write(&mut sink, 200_010, vec![kernel]);
    sink.finish().unwrap();
    assert_eq!(totals(named(&collector.spans(), "waits")), ["1", "5000"]);
}
