//! Selecting by line and function, saying whose code is whose, and what becomes of host samples.

use std::time::Duration;

use cupti_records::select::Selection;
use cupti_records::*;

const PROCESS: ProcessId = ProcessId(1 << 40);
const START_NS: i64 = 1_000_000;

fn stack(serial: u64) -> Option<StackId> {
    (serial > 0).then(|| StackId::new(PROCESS, serial))
}

fn at(from: i64, to: i64) -> Span {
    Span::between(START_NS + from, START_NS + to)
}

/// Each stack has the frame of its own number.
fn trace() -> Vec<Record> {
    let frames = [
        (1, 0, "/job/train.py", 10, "main"),
        (2, 1, "/job/net/model.py", 5, "Net.forward"),
        (3, 2, "/site-packages/torch/linear.py", 20, "Linear.forward"),
        (4, 0, "/job/pretrain.py", 10, "replay"),
        (5, 0, "/job/train.py", 12, "main"),
    ];
    let mut records = vec![Process::new(PROCESS, "host", 1, START_NS).into()];
    for (serial, parent, file, line, function) in frames {
        let id = FrameId::new(PROCESS, serial);
        let mut frame = Frame::new(PROCESS, id, Language::Python, function);
        (frame.file, frame.line) = (Some(file.into()), Some(line));
        let mut stack = Stack::new(PROCESS, stack(serial).unwrap(), id, stack(parent));
        (frame.owner, stack.user_frame) = (Owner::User, Some(id));
        records.extend([frame.into(), stack.into()]);
    }
    for (name, own, replay) in [("gemm", 3, 0), ("node", 2, 4), ("loss", 1, 0), ("stray", 0, 0)] {
        let mut work = Work::new(PROCESS, at(0, 10));
        (work.origin.stack, work.origin.replay_stack) = (stack(own), stack(replay));
        records.push(Kernel::new(work, name).into());
    }
    let mut sync = ApiCall::new(PROCESS, at(500, 510), ThreadId(1), "sync", CallKind::Sync);
    sync.stack = stack(5);
    records.push(sync.into());
    for step in 0..3 {
        let (id, span) =
            (RangeId::new(PROCESS, step as u64), at(100 * step + 100, 100 * step + 150));
        records.push(Range::new(PROCESS, id, span, ThreadId(1), format!("step {step}")).into());
    }
    let samples = [-40, 60, 160, 260, 360].map(|from| at(from, from + 100));
    records.extend(
        samples.map(|it| HostSample::new(PROCESS, it, ThreadId(1), stack(1).unwrap()).into()),
    );
    records
}

fn select(selection: Selection) -> Result<Vec<Record>, String> {
    let kept = Collector::new();
    pump(selection.apply(MemorySource::new(trace())), kept.clone()).map_err(|it| it.to_string())?;
    Ok(kept.take())
}

fn names(selection: Selection) -> Result<String, String> {
    let name = |record: &Record| match record {
        Record::Kernel(Kernel { name, .. }) | Record::ApiCall(ApiCall { name, .. }) => {
            Some(name.to_string())
        }
        _ => None,
    };
    Ok(Vec::from_iter(select(selection)?.iter().filter_map(name)).join(" "))
}

#[test]
fn a_line_selects_at_any_depth_and_in_a_replay() {
    let line = |file, lines| names(Selection::new().line(file, lines)).unwrap();
    assert_eq!(line("train.py", Some(10..=10)), "gemm node loss");
    assert_eq!(line("./train.py", Some(11..=12)), "sync");
    assert_eq!(line("net/model.py", None), "gemm node");
    assert_eq!(line("/job/pretrain.py", None), "node");
    let both = Selection::new().line("linear.py", None).line("pretrain.py", None);
    assert_eq!(names(both).unwrap(), "gemm node");
}

#[test]
fn a_function_selects_and_combines_with_a_line() {
    let forward = || Selection::new().function(|name| name.ends_with(".forward"));
    assert_eq!(names(forward()).unwrap(), "gemm node");
    assert_eq!(names(forward().line("pretrain.py", None)).unwrap(), "node");
}

#[test]
fn an_empty_selection_by_stack_says_why() {
    let why = |selection| names(selection).unwrap_err();
    assert!(why(Selection::new().line("rain.py", None)).ends_with("no stack holds that line"));
    assert!(why(Selection::new().function(|_| false)).ends_with("a function of that name"));
    assert!(why(Selection::new().user_code(|_| false)).starts_with("no file"));
    let kernel = Kernel::new(Work::new(PROCESS, at(0, 1)), "work").into();
    let source = Selection::new().line("a.py", None).apply(MemorySource::new([kernel]));
    assert!(pump(source, Collector::new()).unwrap_err().to_string().ends_with("no call stacks"));
}

#[test]
fn user_code_reclassifies_owners_and_user_frames() {
    let records = select(Selection::new().user_code(|path| path.ends_with("model.py"))).unwrap();
    assert_eq!(records.len(), trace().len());
    let mut stacks = CallStacks::new();
    records.iter().for_each(|record| stacks.observe(record));
    let line = |serial| stacks.user_frame(stack(serial)?)?.line;
    assert_eq!([1, 2, 3].map(line), [None, Some(5), Some(5)]);
    let owners = stacks.frames(stack(3).unwrap()).map(|frame| frame.owner);
    assert!(owners.eq([Owner::Library, Owner::User, Owner::Library]));
}

fn sample_starts(selection: Selection) -> Vec<i64> {
    let records = select(selection).unwrap();
    assert_eq!(
        records.iter().filter(|it| matches!(it.kind(), Kind::Frame | Kind::Stack)).count(),
        10
    );
    let samples = records.iter().filter(|record| record.kind() == Kind::HostSample);
    samples.filter_map(Record::span).map(|span| span.start_ns() - START_NS).collect()
}

#[test]
fn host_samples_are_selected_by_time_and_do_not_move_the_origin() {
    let [from, until] = [70, 150].map(Duration::from_nanos);
    assert_eq!(sample_starts(Selection::new().until(until)), [-40, 60]);
    let mut source = Selection::new().from(from).apply(MemorySource::new(trace()));
    source.next_batch().unwrap();
    assert_eq!(source.excerpt().unwrap().origin_ns, START_NS);
    assert_eq!(sample_starts(Selection::new().kernel(|name| name == "gemm")).len(), 5);
}

#[test]
fn samples_between_selected_steps_are_kept_and_one_that_reaches_into_them_is_cut() {
    assert_eq!(sample_starts(Selection::new().steps(0..=1)), [100, 160]);
    assert_eq!(sample_starts(Selection::new().steps(2..=2)), [300]);
}
