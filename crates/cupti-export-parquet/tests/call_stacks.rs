//! Frames and stacks are stored once, in few files, for as long as a record may refer to them.

mod common;

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use common::*;
use cupti_export_parquet::{Builder, Keep, ParquetSink};
use cupti_records::specimens::{decode_loop_with_stacks, sorted, without_stacks};
use cupti_records::*;
use tempfile::tempdir;

const KEEP_3_STEPS: Keep = Keep::Newest(Duration::from_millis(3));

/// A frame and a stack for each serial. Processes are far enough apart for their ids to differ.
fn stacks(process: i64, serials: RangeInclusive<u64>) -> Vec<Record> {
    let process = ProcessId(process << 20);
    let pair = |serial| {
        let (frame, id) = (FrameId::new(process, serial), StackId::new(process, serial));
        let parent = (serial > 1).then(|| StackId::new(process, serial / 2));
        let described = Frame::new(process, frame, Language::Python, format!("f{serial}"));
        [described.into(), Stack::new(process, id, frame, parent).into()]
    };
    serials.flat_map(pair).collect()
}

fn work(process: i64, number: i64) -> Vec<Record> {
    step(process << 20, number)
}

fn end(process: i64) -> Vec<Record> {
    vec![ProcessEnd::new(ProcessId(process << 20), 1, Ending::Exited).into()]
}

fn writer(folder: &Path) -> Builder {
    ParquetSink::builder(folder).resumable("w")
}

/// Commits `records` with a sink of their own.
fn commit(builder: &Builder, records: &[Vec<Record>]) {
    let mut sink = builder.clone().create().unwrap();
    feed(&mut sink, &records.concat());
    sink.commit(b"").unwrap();
}

/// The frames and stacks of a dataset that lacks no file.
fn stored(folder: &Path) -> Vec<Record> {
    let (mut records, losses) = read_with_losses(folder);
    assert!(losses.iter().all(|loss| loss.starts_with("expired")), "{losses:?}");
    records.retain(|record| matches!(record, Record::Frame(_) | Record::Stack(_)));
    records
}

#[test]
fn stacks_that_trickle_in_make_few_files_and_those_are_not_rewritten() {
    let folder = tempdir().unwrap();
    let mut sink = writer(folder.path()).create().unwrap();
    feed(&mut sink, &stacks(1, 1..=70_000));
    sink.commit(b"").unwrap();
    let mut first = files(folder.path(), "stacks");
    first.retain(|path| !path.ends_with("w.parquet"));
    let contents = || Vec::from_iter(first.iter().map(|path| fs::read(path).unwrap()));
    let before = contents();
    for from in (70_000..74_500).step_by(150) {
        feed(&mut sink, &stacks(1, from + 1..=from + 150));
        sink.commit(b"").unwrap();
    }
    sink.finish().unwrap();
    assert!(first.len() == 2 && contents() == before);
    assert_eq!(files(folder.path(), "stacks").len(), 5);
    assert!(stored(folder.path()) == sorted(stacks(1, 1..=74_500)));
}

#[test]
fn a_resumed_writer_returns_the_stacks_of_running_processes_in_order() {
    let folder = tempdir().unwrap();
    for builder in
        [writer(&folder.path().join("a")), writer(&folder.path().join("b")).keep(KEEP_3_STEPS)]
    {
        commit(&builder, &[stacks(3, 1..=3000), stacks(2, 1..=3000), descriptions(9)]);
        commit(&builder, &[stacks(3, 3001..=3010), stacks(1, 1..=5), end(2)]);
        let mut uncommitted = builder.clone().create().unwrap();
        feed(&mut uncommitted, &stacks(4, 1..=66_000));
        drop(uncommitted);
        let expected = sorted([descriptions(9), stacks(1, 1..=5), stacks(3, 1..=3010)].concat());
        assert!(builder.create().unwrap().resumed().unwrap().records() == expected);
    }
}

#[test]
fn a_flight_recorder_keeps_stacks_until_their_process_and_its_records_are_gone() {
    for keep in [KEEP_3_STEPS, Keep::Bytes(25_000)] {
        let folder = tempdir().unwrap();
        let builder = writer(folder.path()).keep(keep);
        let run =
            |steps: std::ops::Range<i64>| steps.for_each(|it| commit(&builder, &[work(1, it)]));
        commit(&builder, &[stacks(1, 1..=2500), stacks(2, 1..=2500), work(1, 0), work(2, 0)]);
        commit(&builder, &[stacks(1, 2501..=2510), stacks(2, 2501..=2510)]);
        let both = sorted([stacks(1, 1..=2510), stacks(2, 1..=2510)].concat());
        run(1..10);
        assert!(stored(folder.path()) == both, "both are running");
        commit(&builder, &[work(2, 10), end(2)]);
        run(11..12);
        assert!(stored(folder.path()) == both, "the second still has records");

        let mirror = tempdir().unwrap();
        copy_into(folder.path(), mirror.path());
        run(12..20);
        builder.create().unwrap().finish().unwrap();
        copy_into(folder.path(), mirror.path());
        assert_eq!(files(folder.path(), "stacks").len(), 2);
        for folder in [folder.path(), mirror.path()] {
            assert!(stored(folder) == sorted(stacks(1, 1..=2510)));
            let mut summary = Summary::new();
            let records = read(folder);
            records.iter().for_each(|record| summary.observe(record));
            let kept = records.iter().filter(|record| record.kind() != Kind::Loss).count() as u64;
            assert_eq!(kept + summary.lost(), 4 * 2510 + 21 * 200 + 1);
        }
    }
}

#[test]
fn unfinished_work_never_expires_and_so_keeps_its_stacks() {
    let (folder, process) = (tempdir().unwrap(), ProcessId(2 << 20));
    let builder = writer(folder.path()).keep(KEEP_3_STEPS);
    let mut hung = Unfinished::new(process, 5, Kind::Kernel);
    hung.origin.stack = Some(StackId::new(process, 3));
    commit(&builder, &[stacks(2, 1..=3), work(2, 0), vec![hung.into()], end(2)]);
    (1..9).for_each(|number| commit(&builder, &[work(1, number)]));
    builder.create().unwrap().finish().unwrap();
    assert_eq!(stored(folder.path()), sorted(stacks(2, 1..=3)));
}

#[test]
fn samples_of_a_hung_process_expire_and_leave_its_last_work() {
    let (folder, process) = (tempdir().unwrap(), ProcessId(1 << 20));
    let builder = writer(folder.path()).keep(KEEP_3_STEPS);
    let sample = |number: i64| {
        let span = Span::with_duration(1_000_000 * (number + 1), 999_999).unwrap();
        vec![Record::from(HostSample::new(process, span, ThreadId(1), StackId::new(process, 1)))]
    };
    let check = |kept: &[Vec<Record>], expired: u64| {
        let (records, losses) = read_with_losses(folder.path());
        assert_same(records, [stacks(1, 1..=1), kept.concat()].concat());
        assert_eq!(losses, [format!("expired {expired}")]);
    };
    commit(&builder, &[stacks(1, 1..=1), work(1, 0), sample(0)]);
    (1..12).for_each(|number| commit(&builder, &[sample(number)]));
    check(&[work(1, 0), sample(0), sample(8), sample(9), sample(10), sample(11)], 7);
    assert_eq!(files(folder.path(), "host_samples").len(), 5);
    commit(&builder, &[work(1, 14)]);
    check(&[sample(11), work(1, 14)], 211);
}

#[test]
fn a_missing_file_is_noticed_also_by_a_flight_recorder() {
    let folder = tempdir().unwrap();
    let builder = writer(folder.path()).keep(KEEP_3_STEPS);
    commit(&builder, &[stacks(1, 1..=3000)]);
    commit(&builder, &[stacks(1, 3001..=3007)]);
    (0..6).for_each(|number| commit(&builder, &[work(1, number)]));
    fs::remove_file(&files(folder.path(), "stacks")[0]).unwrap();
    builder.create().unwrap().finish().unwrap();
    fs::remove_file(folder.path().join("frames/w.parquet")).unwrap();
    let expected = [
        "missing_file 3000 1 of 1 in stacks/ from the writer w",
        "missing_file 7 frames/w.parquet",
    ];
    assert_eq!(read_with_losses(folder.path()).1[1..], expected);
}

#[test]
fn stacks_are_read_only_if_needed_and_are_not_cut_by_a_window() {
    let (folder, mut all) = (tempdir().unwrap(), Vec::new());
    // These are more files than can be open at once.
    let mut sink = ParquetSink::create(folder.path()).unwrap();
    for process in (1..=70).rev() {
        all.extend(stacks(process, 1..=3));
        feed(&mut sink, &[stacks(process, 1..=3), end(process)].concat());
        sink.flush().unwrap();
    }
    feed(&mut sink, &work(1, 0));
    sink.finish().unwrap();
    let all = sorted(all);
    let only = |kind| Needs::only(Kinds::of(&[kind]));
    let mut with_origins = only(Kind::Kernel);
    (with_origins.origins, with_origins.window) = (true, Span::new(1_000_000, 1_500_000));
    for needs in [with_origins, only(Kind::HostSample), only(Kind::Stack), only(Kind::Frame)] {
        assert!(try_read(folder.path(), &needs).unwrap().starts_with(&all), "{needs:?}");
    }
    let bare = try_read(folder.path(), &only(Kind::Kernel)).unwrap();
    assert!(kernels(&bare) == 100 && bare.iter().all(|record| record.span().is_some()));
}

#[test]
fn stacks_add_under_a_byte_to_each_kernel_of_a_decode_loop() {
    let size = |records: &[Record]| {
        let folder = tempdir().unwrap();
        write(folder.path(), records);
        assert!(read(folder.path()) == records);
        let tables = ["kernels", "api_calls", "frames", "stacks", "host_samples"];
        let paths = tables.into_iter().flat_map(|table| files(folder.path(), table));
        paths.map(|path| path.metadata().unwrap().len() as usize).sum::<usize>()
    };
    let with = Vec::from_iter(decode_loop_with_stacks(1).take(810_000));
    let without = Vec::from_iter(with.iter().cloned().filter_map(without_stacks));
    let added = size(&with) - size(&without);
    assert!(added < kernels(&with), "{added} bytes for {} kernels", kernels(&with));
}
