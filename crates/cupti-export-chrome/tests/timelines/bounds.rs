//! Endless threads, streams and processes: every record is drawn, on a bounded number of rows.

use std::collections::BTreeSet;

use cupti_export_chrome::Format;
use cupti_records::*;

use crate::read;

fn kernel(process: i64, stream: u32, start_ns: i64) -> Record {
    let mut work = Work::new(ProcessId(process), Span::between(start_ns, start_ns + 5));
    work.stream = stream;
    Kernel::new(work, "k").into()
}

#[test]
fn past_the_bound_threads_and_streams_share_rows_and_lost_names_are_counted() {
    let (process, name) = (ProcessId(1), Name::from("worker"));
    let names = (0..70_000).map(|id| Thread::new(process, ThreadId(id), name.clone()).into());
    let work = (1..=10_000).flat_map(|id: i64| {
        let span = Span::between(10 * id, 10 * id + 1);
        let call = ApiCall::new(process, span, ThreadId(id), "call", CallKind::Launch);
        [call.into(), kernel(1, id as u32, 10 * id + 2)]
    });
    let slices = read::json_slices(&read::ordered(names.chain(work), Format::Chrome));
    let on = |track: &str| slices.iter().filter(|slice| slice.track.ends_with(track)).count();
    assert_eq!((on("all other threads"), on("all other streams")), (1808, 1808));
    assert_eq!(slices.len(), 20_001);
    assert!(slices.iter().any(|slice| slice.name == "Missing records: 32768 (forgotten)"));
}

#[test]
fn the_rows_of_ended_processes_are_used_again_under_new_names() {
    let records = (1..=5000).flat_map(|id| {
        let end = ProcessEnd::new(ProcessId(id), 10 * id + 6, Ending::Exited);
        [Process::new(ProcessId(id), "", id, 1).into(), kernel(id, 7, 10 * id), end.into()]
    });
    let slices = read::json_slices(&read::ordered(records, Format::Chrome));
    let tracks = BTreeSet::from_iter(slices.into_iter().map(|slice| (slice.start_ns, slice.track)));
    assert!(
        tracks.into_iter().eq((1..=5000).map(|id| (10 * id, format!("pid {id}: GPU 0/stream 7"))))
    );
}
