//! What is written is read back: all of it, in order, and no more than is asked for.

mod common;

use common::*;
use cupti_export_parquet::ParquetSink;
use cupti_records::specimens::{decode_loop, stored};
use cupti_records::*;
use tempfile::tempdir;

#[test]
fn every_field_of_every_kind_survives() {
    for (seed, count) in [(1, 0), (2, 17), (3, 40), (4, 700), (5, 9000)] {
        let (folder, records) = (tempdir().unwrap(), stored(seed, count));
        write(folder.path(), &records);
        assert_same(read(folder.path()), records);
    }
}

#[test]
fn a_long_trace_is_read_in_order_despite_late_records() {
    let records: Vec<_> = decode_loop(1).take(200_000).collect();
    let mut shuffled = records.clone();
    shuffled[2..].chunks_mut(3000).for_each(<[_]>::reverse);
    shuffled[100..].rotate_left(50);
    let folder = tempdir().unwrap();
    write(folder.path(), &shuffled);
    assert!(read(folder.path()) == records);
    assert_eq!(files(folder.path(), "kernels").len(), 2, "only the far too late need another file");
}

#[test]
fn a_kernel_and_its_launch_take_under_ten_bytes() {
    let (folder, records) = (tempdir().unwrap(), Vec::from_iter(decode_loop(2).take(120_000)));
    write(folder.path(), &records);
    let paths = ["kernels", "api_calls"].into_iter().flat_map(|table| files(folder.path(), table));
    let bytes: u64 = paths.map(|path| path.metadata().unwrap().len()).sum();
    assert!(bytes < 10 * 60_000, "{bytes}");
}

#[test]
fn a_dataset_is_read_in_order_when_more_files_overlap_than_can_be_open() {
    let folder = tempdir().unwrap();
    let records: Vec<_> = decode_loop(3).take(3000).collect();
    let mut sink = ParquetSink::create(folder.path()).unwrap();
    for part in 0..140 {
        feed(&mut sink, &Vec::from_iter(records.iter().skip(part).step_by(140).cloned()));
        sink.flush().unwrap();
    }
    sink.finish().unwrap();
    assert!(files(folder.path(), "kernels").len() > 128);
    assert_same(read(folder.path()), records);
}

#[test]
fn writers_share_a_folder() {
    let folder = tempdir().unwrap();
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let folder = folder.path();
            scope.spawn(move || write(folder, &stored(seed, 300)));
        }
    });
    assert_same(read(folder.path()), (0..3).flat_map(|seed| stored(seed, 300)));
}

#[test]
fn only_what_is_needed_is_read() {
    let (folder, records) = (tempdir().unwrap(), stored(6, 400));
    write(folder.path(), &records);
    let found = try_read(folder.path(), &Needs::only(Kinds::of(&[Kind::Kernel]))).unwrap();
    let expected = records.into_iter().filter_map(|record| match record {
        Record::Kernel(full) => {
            let mut bare = Kernel::new(full.work, full.name);
            (bare.work.origin, bare.work.graph) = Default::default();
            bare.collective = full.collective;
            Some(bare.into())
        }
        Record::ProcessEnd(_) | Record::Loss(_) | Record::Unfinished(_) => Some(record),
        Record::GpuError(_) => Some(record),
        Record::Frame(_) | Record::Stack(_) => None,
        _ => record.span().is_none().then_some(record),
    });
    assert_same(found, expected);
}

#[test]
fn a_window_skips_files_but_nothing_that_reaches_into_it() {
    let (folder, records) = (tempdir().unwrap(), Vec::from_iter(decode_loop(4).take(5000)));
    let mut sink = ParquetSink::builder(folder.path()).roll_bytes(1).create().unwrap();
    feed(&mut sink, &records);
    drop(sink);
    let window = records[2600].span().unwrap();
    let mut needs = Needs::ALL;
    needs.window = Some(window);
    let found = try_read(folder.path(), &needs).unwrap();
    let reaches = |it: Span| it.start_ns() <= window.end_ns() && window.start_ns() <= it.end_ns();
    let wanted = records.iter().filter(|record| record.span().is_none_or(reaches));
    assert!(wanted.clone().any(|record| record.kind() == Kind::Range));
    assert!(wanted.clone().all(|record| found.contains(record)));
    assert!(found.len() <= 1002, "{}", found.len());
}

#[test]
fn a_description_sent_again_replaces_its_row() {
    let (folder, id) = (tempdir().unwrap(), ProcessId(7));
    let mut sink = ParquetSink::create(folder.path()).unwrap();
    for host in ["old", "new"] {
        feed(&mut sink, &[Process::new(id, host, 1, 1).into()]);
        sink.flush().unwrap();
    }
    drop(sink);
    assert_eq!(read(folder.path()), [Process::new(id, "new", 1, 1).into()]);
}

#[test]
fn of_two_ranges_over_the_same_time_the_outer_comes_first() {
    let range = |id| Range::new(ProcessId(1), RangeId(id), Span::between(5, 9), ThreadId(1), "r");
    let folder = tempdir().unwrap();
    write(folder.path(), &[range(2).into(), range(1).into()]);
    assert_eq!(read(folder.path()), [range(1).into(), range(2).into()]);
}

#[test]
fn short_calls_are_passed_over_unless_they_may_block() {
    let call = |start_ns, duration_ns, kind| {
        let span = Span::between(start_ns, start_ns + duration_ns);
        Record::from(ApiCall::new(ProcessId(1), span, ThreadId(1), "call", kind))
    };
    let kept = [
        call(1, 1, CallKind::Launch),
        call(400, 1, CallKind::Sync),
        call(500, 9, CallKind::Launch),
    ];
    let short = (2..900).map(|start_ns| call(start_ns, 8, CallKind::Launch));
    let folder = tempdir().unwrap();
    write(folder.path(), &Vec::from_iter(short.chain(kept.clone())));
    let mut needs = Needs::ALL;
    needs.min_call_ns = 9;
    assert_eq!(try_read(folder.path(), &needs).unwrap(), kept);
}

#[test]
fn more_processes_and_records_than_memory_holds_make_few_files() {
    let call = |serial: i64| {
        let (process, span) = (ProcessId(serial % 100), Span::between(serial, serial));
        Record::from(ApiCall::new(process, span, ThreadId(1), Name::default(), CallKind::Launch))
    };
    let (folder, records) = (tempdir().unwrap(), Vec::from_iter((1..400_000).map(call)));
    write(folder.path(), &records);
    assert!(read(folder.path()) == records);
    assert!(files(folder.path(), "api_calls").len() <= 65);
}
