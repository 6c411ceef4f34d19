//! The linker, on streams as live tracers and importers make them.

use cupti_records::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PROCESS: ProcessId = ProcessId(1000);
const MAIN: i64 = 1;
const WORKER: i64 = 2;
const SECOND: i64 = 1_000_000_000;

fn span(start_ns: i64, end_ns: i64) -> Span {
    Span::new(start_ns, end_ns).unwrap()
}

fn range(id: i64, thread: i64, kind: RangeKind, start_ns: i64, end_ns: i64) -> Range {
    let mut range = Range::new(PROCESS, RangeId(id), span(start_ns, end_ns), ThreadId(thread), "r");
    range.kind = kind;
    range
}

fn nested(id: i64, thread: i64, start_ns: i64, end_ns: i64) -> Record {
    range(id, thread, RangeKind::Nested, start_ns, end_ns).into()
}

fn opened(id: i64, thread: i64, time_ns: i64) -> Record {
    Record::RangeOpened(range(id, thread, RangeKind::Nested, time_ns, time_ns))
}

fn ended(id: i64, time_ns: i64) -> Record {
    RangeEnd::new(PROCESS, RangeId(id), time_ns).into()
}

fn call_of(kind: CallKind, correlation: u64, thread: i64, time_ns: i64) -> Record {
    let mut call =
        ApiCall::new(PROCESS, span(time_ns, time_ns + 1), ThreadId(thread), "call", kind);
    call.correlation = correlation;
    call.into()
}

fn call(correlation: u64, thread: i64, time_ns: i64) -> Record {
    call_of(CallKind::Launch, correlation, thread, time_ns)
}

fn kernel(correlation: u64, time_ns: i64) -> Record {
    let mut kernel = Kernel::new(Work::new(PROCESS, span(time_ns, time_ns + 5)), "k");
    kernel.work.origin.correlation = correlation;
    kernel.into()
}

fn link(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut linker = Linker::new();
    let mut linked = linker.link(Batch::new(Vec::from_iter(records))).records;
    linked.extend(linker.finish().records);
    linked
}

/// The range of each piece of GPU work, as (id, inferred).
fn work_ranges(records: &[Record]) -> Vec<Option<(i64, bool)>> {
    let range = |work: &Work| work.origin.range.map(|range| (range.id.0, range.inferred));
    records.iter().filter_map(Record::work).map(range).collect()
}

fn ranges(records: &[Record]) -> Vec<&Range> {
    records
        .iter()
        .filter_map(|it| if let Record::Range(it) = it { Some(it) } else { None })
        .collect()
}

#[test]
fn work_belongs_to_the_range_around_its_launch_not_around_its_run() {
    let linked = link([
        kernel(1, 150),
        nested(1, MAIN, 10, 100),
        nested(2, MAIN, 10, 50),
        call(1, MAIN, 20),
        nested(3, MAIN, 100, 200),
    ]);
    assert_eq!(work_ranges(&linked), [Some((2, false))]);
    let launch = linked[0].origin().unwrap().launch;
    assert_eq!(launch, Some(Launch { time_ns: 20, thread: ThreadId(MAIN) }));
    let parents: Vec<_> = ranges(&linked).iter().map(|it| it.parent.map(|it| it.id.0)).collect();
    assert_eq!(parents, [None, Some(1), None]);
}

#[test]
fn a_graph_launch_links_all_its_kernels() {
    let launch = call_of(CallKind::GraphLaunch, 1, MAIN, 20);
    let linked =
        link([nested(1, MAIN, 10, 30), launch, kernel(1, 40), kernel(1, 50), kernel(1, 60)]);
    assert_eq!(work_ranges(&linked), [Some((1, false)); 3]);
}

#[test]
fn a_launch_from_another_thread_is_inferred_to_be_in_the_one_open_range() {
    let linked = link([opened(1, MAIN, 10), ended(1, 90), call(1, WORKER, 20), kernel(1, 95)]);
    assert_eq!(work_ranges(&linked), [Some((1, true))]);
}

#[test]
fn nothing_is_inferred_between_two_candidates() {
    let work = || [call(1, WORKER, 20), kernel(1, 95)];
    let two_threads = [nested(1, MAIN, 10, 90), nested(2, 3, 10, 90)];
    assert_eq!(work_ranges(&link(two_threads.into_iter().chain(work()))), [None]);
    let two_requests = [1, 2].map(|id| range(id, MAIN, RangeKind::Detached, 10 + id, 90).into());
    assert_eq!(work_ranges(&link(two_requests.into_iter().chain(work()))), [None]);
}

#[test]
fn operators_on_framework_threads_are_children_of_the_programs_range() {
    let operator = |id, thread| range(id, thread, RangeKind::Operator, 20 + id, 80).into();
    let linked =
        link([nested(1, MAIN, 10, 90), operator(2, WORKER), operator(3, 3), nested(4, 4, 85, 86)]);
    let inferred = Some(RangeRef { id: RangeId(1), inferred: true });
    let parents: Vec<_> = ranges(&linked).iter().map(|range| range.parent).collect();
    assert_eq!(parents, [None, inferred, inferred, None]);
}

#[test]
fn work_inherits_the_attributes_of_every_range_around_it() {
    let mut outer = range(1, MAIN, RangeKind::Nested, 10, 90);
    outer.attributes = Attributes::from_iter([("step", 4), ("elements", 1)]);
    let mut inner = range(2, MAIN, RangeKind::Nested, 20, 80);
    inner.attributes.insert("elements", 2);
    let linked = link([outer.into(), inner.into(), call(1, MAIN, 30), kernel(1, 40)]);
    let expected = Attributes::from_iter([("step", 4), ("elements", 2)]);
    assert_eq!(linked[3].origin().unwrap().attributes, expected);
}

#[test]
fn an_operators_arguments_are_not_inherited() {
    let mut operator = range(1, MAIN, RangeKind::Operator, 10, 90);
    operator.attributes = Attributes::from_iter([(Range::INPUT_TYPES, "[float]"), ("group", "0")]);
    let linked = link([operator.clone().into(), call(1, MAIN, 30), kernel(1, 40)]);
    assert_eq!(ranges(&linked)[0].attributes, operator.attributes);
    assert_eq!(linked[2].origin().unwrap().attributes, Attributes::from_iter([("group", "0")]));
}

#[test]
fn work_waits_for_a_call_that_has_not_returned_but_not_for_ever() {
    let mut linker = Linker::new();
    let early = linker.link(Batch::new(vec![kernel(1, 50), kernel(2, 60)]).with_watermark(100));
    assert_eq!(early, Batch::default());
    let joined = linker.link(Batch::new(vec![call(1, MAIN, 40)]).with_watermark(200));
    assert!(joined.records[0].origin().unwrap().launch.is_some());
    let late = linker.link(Batch::default().with_watermark(2 * SECOND));
    let mut summary = Summary::new();
    summary.write(&late).unwrap();
    assert_eq!((summary.unlinked(), late.watermark_ns), (1, Some(2 * SECOND)));
}

#[test]
fn a_range_that_never_closes_lasts_until_its_process_ends() {
    let end = ProcessEnd::new(PROCESS, 500, Ending::Signalled);
    let linked = link([opened(1, MAIN, 10), end.clone().into()]);
    assert_eq!(linked.last(), Some(&end.into()));
    let [range] = ranges(&linked)[..] else { panic!("{linked:?}") };
    assert_eq!((range.span, range.closed), (span(10, 500), false));
}

#[test]
fn a_range_still_closes_when_the_clock_is_set_back_inside_it() {
    let linked = link([opened(1, MAIN, 900), ended(1, 100), call(1, MAIN, 950), kernel(1, 960)]);
    assert!(ranges(&linked)[0].closed);
    assert_eq!(work_ranges(&linked), [None]);
}

#[test]
fn a_source_with_no_watermarks_is_not_held_whole() {
    let mut linker = Linker::new();
    let pair = |id: u64| [call(id, MAIN, id as i64 * 10), kernel(id, id as i64 * 10 + 2)];
    let out = linker.link(Batch::new((1..=140_000).flat_map(pair).collect()));
    assert!(!out.records.is_empty());
    assert!(out.records.iter().filter_map(Record::work).all(|work| work.origin.launch.is_some()));
}

#[test]
fn symbols_are_demangled_and_kept_and_other_names_are_left_alone() {
    let named = |name| Kernel::new(Work::new(PROCESS, span(1, 2)), name).into();
    let names: Vec<_> = link(["_Z4tickPi", "triton_add", "_Znonsense"].map(named))
        .into_iter()
        .map(|record| match record {
            Record::Kernel(kernel) => (kernel.name, kernel.mangled_name),
            other => panic!("{other:?}"),
        })
        .collect();
    let expected = [("tick(int*)", Some("_Z4tickPi")), ("triton_add", None), ("_Znonsense", None)];
    assert_eq!(names, expected.map(|(name, symbol)| (Name::new(name), symbol.map(Name::new))));
}

#[test]
fn a_symbol_nested_without_end_stays_mangled() {
    let symbol = format!("_Z1f{}i", "P".repeat(100_000));
    let linked = link([Kernel::new(Work::new(PROCESS, span(1, 2)), symbol.as_str()).into()]);
    assert!(matches!(&linked[0], Record::Kernel(kernel) if kernel.name == *symbol));
}

#[test]
fn a_traceparent_moves_out_of_the_ranges_name() {
    let parent = "00-000102030405060708090a0b0c0d0e0f-00000000000000ff-01";
    for (text, name) in [
        (format!("decode traceparent={parent}"), "decode"),
        (format!("traceparent: {parent}, décode"), "décode"),
        (parent.to_owned(), "traceparent"),
    ] {
        let linked = link([Range::new(PROCESS, RangeId(1), span(1, 2), ThreadId(1), text).into()]);
        let range = ranges(&linked)[0];
        assert_eq!((range.name.as_str(), range.trace), (name, TraceContext::parse(parent)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    /// Three threads push, pop and launch. However the stream is cut into batches, with each
    /// thread's records together, every kernel gets the range that a plain stack gives it.
    #[test]
    fn batching_does_not_change_the_links(steps in prop::collection::vec((0..3usize, 0..4u8), 1..200)) {
        let mut stacks: [Vec<i64>; 3] = Default::default();
        let mut queues: [Vec<Record>; 4] = Default::default();
        let (mut linker, mut linked, mut expected) = (Linker::new(), Vec::new(), Vec::new());
        for (index, (thread, action)) in steps.into_iter().chain([(0, 3)]).enumerate() {
            let now = 10 * (index as i64 + 1);
            match action {
                0 => {
                    stacks[thread].push(now);
                    queues[thread + 1].push(opened(now, thread as i64, now));
                }
                1 => queues[thread + 1].extend(stacks[thread].pop().map(|id| ended(id, now))),
                2 => {
                    let tops: Vec<_> = stacks.iter().filter_map(|stack| stack.last()).collect();
                    let inferred = (tops.len() == 1).then(|| (*tops[0], true));
                    expected.push(stacks[thread].last().map(|id| (*id, false)).or(inferred));
                    queues[thread + 1].push(call(now as u64, thread as i64, now));
                    queues[0].push(kernel(now as u64, now + 2));
                }
                _ => {
                    let records = queues.iter_mut().flat_map(std::mem::take).collect();
                    linked.extend(linker.link(Batch::new(records).with_watermark(now)).records);
                }
            }
        }
        prop_assert_eq!(work_ranges(&linked), expected);
        prop_assert_eq!(linker.finish().records.len(), stacks.iter().map(Vec::len).sum::<usize>());
    }
}
