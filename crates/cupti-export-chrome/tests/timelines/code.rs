//! Source lines on slices, and the rows of host samples.

use std::fs;

use cupti_export_chrome::{Format, RankFiles, TimelineSink};
use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::*;
use serde_json::{Value, json};

use crate::{PROCESS, T, at, check, drawn, kernel, read, row};

const SECOND: i64 = 1_000_000_000;
const TRACK: &str = "thread 5 samples";

/// Each is a stack's parent, and the function, file and line of its innermost frame.
const STACKS: [(u64, &str, &str, u32); 7] = [
    (0, "main", "/job/train.py", 31),
    (1, "Queue.get", "/usr/lib/python3.12/queue.py", 180),
    (1, "Queue.get", "/usr/lib/python3.12/queue.py", 183),
    (1, "collate", "/env/site-packages/torch/collate.py", 9),
    (0, "main", "/job/train.py", 32),
    (5, Frame::BACKWARD, "", 0),
    (0, "Thread.run", "/usr/lib/python3.12/threading.py", 7),
];

fn stack(serial: u64) -> StackId {
    StackId::new(PROCESS, serial)
}

/// `events` after the descriptions of [`STACKS`].
fn with_stacks(events: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut records = Vec::new();
    for (serial, (parent, function, file, line)) in (1..).zip(STACKS) {
        let id = FrameId::new(PROCESS, serial);
        let mut frame = Frame::new(PROCESS, id, Language::Python, function);
        if line > 0 {
            (frame.file, frame.line) = (Some(file.into()), Some(line));
            frame.source = Some(format!("text of {line}").into());
        }
        let mut it = Stack::new(PROCESS, stack(serial), id, (parent > 0).then(|| stack(parent)));
        it.backward = function == Frame::BACKWARD;
        records.extend([frame.into(), it.into()]);
    }
    let mut records = Linker::new().link(Batch::new(records)).records;
    records.extend(events);
    records
}

fn sample(serial: u64, from_ns: i64, to_ns: i64) -> Record {
    HostSample::new(PROCESS, at(from_ns, to_ns), ThreadId(5), stack(serial)).into()
}

fn launched(name: &str, serial: u64, replay: Option<u64>) -> Record {
    let mut kernel = kernel(name, at(0, 1), None);
    (kernel.work.origin.stack, kernel.work.origin.replay_stack) =
        (Some(stack(serial)), replay.map(stack));
    kernel.into()
}

/// The `args` of the slice called `name`, without those that it has with no stack too.
fn code_of(json: &[u8], name: &str) -> Value {
    let event = read::events(json).into_iter().find(|event| event["name"] == name).unwrap();
    let mut args = event["args"].as_object().unwrap().clone();
    args.retain(|key, _| key.contains('.') || ["source line", "samples"].contains(&key.as_str()));
    args.into()
}

#[test]
fn work_and_calls_carry_the_users_line_in_a_stored_and_in_a_live_stream() {
    let mut call = ApiCall::new(PROCESS, at(0, 5), ThreadId(5), "cuLaunchKernel", CallKind::Launch);
    call.stack = Some(stack(4));
    let records = with_stacks([
        call.into(),
        launched("backward node", 6, Some(1)),
        launched("of a library", 7, None),
        launched("of an unknown stack", 99, None),
    ]);
    let live = read::live(&[Batch::new(records.clone())], Format::Chrome);
    for json in [read::ordered(records.clone(), Format::Chrome), live] {
        assert_eq!(
            code_of(&json, "cuLaunchKernel"),
            json!({"code.file.path": "/job/train.py", "code.line.number": 31, "code.function.name": "main"})
        );
        assert_eq!(
            code_of(&json, "backward node"),
            json!({"code.file.path": "/job/train.py", "code.line.number": 32,
                "code.function.name": "main", "source line": "text of 32", "gpu.backward": true,
                "gpu.replay.file.path": "/job/train.py", "gpu.replay.line.number": 31,
                "gpu.replay.function.name": "main"})
        );
        assert_eq!(code_of(&json, "of a library"), json!({}));
        assert_eq!(code_of(&json, "of an unknown stack"), json!({}));
    }
    let location = |name: &str, line| (name.into(), "/job/train.py".into(), line, "main".into());
    assert_eq!(
        read::perfetto_locations(&read::ordered(records, Format::Perfetto)),
        [location("cuLaunchKernel", 31), location("backward node", 32)]
    );
}

#[test]
fn samples_of_one_line_share_a_slice_with_its_functions_inside() {
    let records = with_stacks([
        kernel("first", at(0, 1), None).into(),
        sample(2, 0, 10),
        sample(3, 10, 20),
        sample(1, 20, 30),
        sample(4, 30, 40),
        sample(5, 40, 50),
        sample(5, 60, 70),
        sample(7, 70, 80),
    ]);
    assert_eq!(
        drawn(records.clone(), "sampled_line"),
        [
            row("train.py:31 main", 0, 40, TRACK),
            row("train.py:32 main", 40, 50, TRACK),
            row("train.py:32 main", 60, 70, TRACK),
        ]
    );
    assert_eq!(
        drawn(records.clone(), "sampled_function"),
        [
            row("Queue.get", 0, 20, TRACK),
            row("collate", 30, 40, TRACK),
            row("Thread.run", 70, 80, TRACK)
        ]
    );
    assert_eq!(
        code_of(&read::ordered(records.clone(), Format::Chrome), "Queue.get"),
        json!({"code.file.path": "/usr/lib/python3.12/queue.py", "code.function.name": "Queue.get", "samples": 2})
    );
    check(&records, |format| read::ordered(records.clone(), format));
    check(&records, |format| read::live(&[Batch::new(records.clone())], format));
}

#[test]
fn a_line_that_goes_through_functions_without_end_is_drawn_in_pieces() {
    let samples = (0..3000).map(|index| sample(3 + index as u64 % 2, index, index + 1));
    let records = with_stacks(samples);
    let ends = Vec::from_iter(drawn(records.clone(), "sampled_line").into_iter().map(|it| it.2));
    assert_eq!(ends, [1024, 2048, 3000]);
    assert_eq!(drawn(records, "sampled_function").len(), 3000);
}

#[test]
fn samples_do_not_move_the_start_of_a_timeline() {
    let first = Record::from(kernel("first", at(0, 1), None));
    let early = [sample(5, -90 * SECOND, -SECOND), sample(1, -SECOND, 7)];
    let records = with_stacks(early.into_iter().chain([first.clone()]));
    assert_eq!(drawn(records.clone(), "sampled_line"), [row("train.py:31 main", 0, 7, TRACK)]);

    let base =
        |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap()["baseTimeNanoseconds"].clone();
    let folder = tempfile::tempdir().unwrap();
    let files = RankFiles::create(folder.path(), Format::Chrome).unwrap().ordered(true);
    pump(MemorySource::new(records.clone()), files).unwrap();
    let expected = base(&read::ordered([first], Format::Chrome));
    assert_eq!(base(&read::ordered(records, Format::Chrome)), expected);
    assert_eq!(base(&fs::read(folder.path().join("rank-0.json")).unwrap()), expected);
}

#[test]
fn a_part_of_a_trace_can_start_with_its_samples() {
    let records = with_stacks([sample(5, -SECOND, 7), kernel("first", at(0, 1), None).into()]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let sink = TimelineSink::new(file.reopen().unwrap(), Format::Chrome).keep_early_samples(true);
    pump(MemorySource::new(records), sink).unwrap();
    assert_eq!(read::json_slices(&fs::read(file).unwrap())[0].start_ns, T - SECOND);
}

#[test]
fn hostile_files_and_functions_stay_text() {
    for name in HOSTILE_NAMES.iter().filter(|name| !name.is_empty()) {
        let mut records = with_stacks([launched("work", 1, None), sample(1, 0, 5)]);
        let Record::Frame(frame) = &mut records[0] else { panic!("a frame comes first") };
        (frame.file, frame.source) = (Some((*name).into()), Some((*name).into()));
        frame.function = (*name).into();
        assert_eq!(
            code_of(&read::ordered(records.clone(), Format::Chrome), "work"),
            json!({"code.file.path": name, "code.line.number": 31, "code.function.name": name, "source line": name})
        );
        check(&records, |format| read::ordered(records.clone(), format));
    }
}
