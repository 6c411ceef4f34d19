//! The source line of a span.

use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::{Batch, Frame, FrameId, HostSample, Language, Owner, Sink, Stack, StackId};

use super::*;

const SOURCE: &str = "loss = model(secret)";

/// The descriptions of a stack that is one line of the user's. Its serial number is the line's.
fn line(file: &str, line: u32, function: &str, backward: bool) -> [Record; 2] {
    let id = FrameId::new(PROCESS, line.into());
    let mut frame = Frame::new(PROCESS, id, Language::Python, function);
    (frame.file, frame.line, frame.owner) = (Some(file.into()), Some(line), Owner::User);
    frame.source = Some(SOURCE.into());
    let mut stack = Stack::new(PROCESS, StackId::new(PROCESS, line.into()), id, None);
    (stack.user_frame, stack.backward) = (Some(id), backward);
    [frame.into(), stack.into()]
}

fn launched(name: &str, line: u64, replay: Option<u64>) -> Record {
    let mut work = work(0, 0, 100);
    work.origin.stack = Some(StackId::new(PROCESS, line));
    work.origin.replay_stack = replay.map(|line| StackId::new(PROCESS, line));
    Kernel::new(work, name).into()
}

fn code_of(span: &Span) -> String {
    let is_code =
        |key: &str| ["code.", "gpu.backward", "gpu.replay."].iter().any(|it| key.starts_with(it));
    let code = span.attributes.iter().filter(|(key, _)| is_code(key));
    Vec::from_iter(code.map(|(key, value)| format!("{key}={value}"))).join(" ")
}

#[test]
fn live_work_has_its_line_but_not_the_text_of_it() {
    let mut records = vec![
        launched("plain", 4, None),
        launched("node", 9, Some(4)),
        launched("unknown", 5, None),
    ];
    records.extend(line("/job/train.py", 4, "main", false));
    records.extend(line("/job/model.py", 9, "Net.forward", true));
    let collector = collector();
    let mut sink = collector.sink().build().unwrap();
    sink.write(&Batch::new(records)).unwrap();
    sink.finish().unwrap();

    let spans = collector.spans();
    assert_eq!(
        code_of(named(&spans, "plain")),
        "code.file.path=/job/train.py code.function.name=main code.line.number=4"
    );
    assert_eq!(
        code_of(named(&spans, "node")),
        "code.file.path=/job/model.py code.function.name=Net.forward code.line.number=9 \
         gpu.backward=true gpu.replay.file.path=/job/train.py gpu.replay.function.name=main \
         gpu.replay.line.number=4"
    );
    assert_eq!(code_of(named(&spans, "unknown")), "");
    for request in collector.requests() {
        assert!(!String::from_utf8_lossy(&request.message).contains(SOURCE));
    }
}

#[test]
fn hostile_files_and_functions_arrive_as_they_are() {
    let names = HOSTILE_NAMES.iter().filter(|name| (1..4096).contains(&name.len()));
    let mut records = Vec::new();
    for (name, number) in names.clone().zip(1..) {
        records.extend(line(name, number, name, false));
        records.push(launched(&number.to_string(), number.into(), None));
    }
    let spans = spans_of(|settings| settings, records);
    for (name, number) in names.zip(1..) {
        let attributes = &named(&spans, &number.to_string()).attributes;
        assert_eq!([&attributes["code.file.path"], &attributes["code.function.name"]], [name; 2]);
    }
}

#[test]
fn host_samples_make_no_spans_and_do_not_move_the_time_of_metrics() {
    let sent = |sample: Option<HostSample>| {
        let mut records = Vec::from(line("train.py", 4, "main", false));
        records.push(launched("work", 4, None));
        records.extend(sample.map(Record::from));
        let collector = collector();
        let mut sink = collector.sink().build().unwrap();
        sink.write(&Batch::new(records)).unwrap();
        sink.finish().unwrap();
        (collector.spans().len(), Vec::from_iter(collector.points().iter().map(|it| it.time_ns)))
    };
    let sample = HostSample::new(PROCESS, time(900, 5000), ThreadId(1), StackId::new(PROCESS, 4));
    assert_eq!(sent(Some(sample)), sent(None));
}
