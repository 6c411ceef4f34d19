//! A writer that dies at any point loses or doubles nothing, and a flight recorder counts what
//! it lets go.

mod common;

use std::fs;
use std::path::Path;
use std::time::Duration;

use common::*;
use cupti_export_parquet::{Error, Keep, ParquetSink};
use cupti_records::specimens::{decode_loop, stored};
use cupti_records::*;
use tempfile::tempdir;

fn resumable(folder: &Path) -> ParquetSink {
    ParquetSink::builder(folder).resumable("run-1").create().unwrap()
}

#[test]
fn a_writer_resumes_from_its_last_commit() {
    let (folder, records) = (tempdir().unwrap(), Vec::from_iter(decode_loop(1).take(180_000)));
    let mut sink = resumable(folder.path());
    assert!(sink.resumed().is_none());
    feed(&mut sink, &records[..1000]);
    sink.commit(b"1000").unwrap();
    feed(&mut sink, &records[1000..]);
    drop(sink);
    let staged = folder.path().join("kernels/.run-1.000001.1.staged");
    assert!(staged.exists() || folder.path().join("kernels/.run-1.000001.2.staged").exists());
    assert!(read(folder.path()) == records[..1000]);

    let mut sink = resumable(folder.path());
    assert_eq!(folder.path().join("kernels").read_dir().unwrap().count(), 1);
    assert_eq!(sink.resumed().unwrap().bookmark(), b"1000");
    assert_eq!(sink.resumed().unwrap().records(), records[..2]);
    feed(&mut sink, &records[1000..2000]);
    sink.finish().unwrap();
    assert!(read(folder.path()) == records[..2000]);
    assert_eq!(folder.path().join(".writers").read_dir().unwrap().count(), 0);
}

#[test]
fn a_commit_that_was_cut_off_between_two_renames_is_completed_on_resume() {
    let (folder, records) = (tempdir().unwrap(), stored(2, 200));
    let mut sink = resumable(folder.path());
    feed(&mut sink, &records);
    sink.commit(b"").unwrap();
    drop(sink);
    let [named] = &files(folder.path(), "kernels")[..] else { panic!("one file was expected") };
    let staged = format!(".{}.staged", named.file_stem().unwrap().display());
    fs::rename(named, named.with_file_name(staged)).unwrap();

    assert_same(read(folder.path()), records.clone());
    resumable(folder.path()).finish().unwrap();
    assert!(named.exists());
    assert_same(read(folder.path()), records);
}

#[test]
fn a_failed_commit_stops_the_sink_and_can_be_made_again() {
    let (folder, records) = (tempdir().unwrap(), Vec::from_iter(decode_loop(3).take(900)));
    let mut sink = resumable(folder.path());
    feed(&mut sink, &records[..300]);
    sink.commit(b"300").unwrap();
    feed(&mut sink, &records[300..]);
    let obstacle = folder.path().join(".writers/run-1.next");
    fs::create_dir(&obstacle).unwrap();
    assert!(matches!(sink.commit(b"900"), Err(Error::Write { .. })));
    assert!(matches!(sink.commit(b"900"), Err(Error::Stopped(_))));
    assert!(sink.finish().is_err());
    assert_eq!(read(folder.path()), records[..300]);

    fs::remove_dir(obstacle).unwrap();
    let mut sink = resumable(folder.path());
    assert_eq!(sink.resumed().unwrap().bookmark(), b"300");
    feed(&mut sink, &records[300..]);
    sink.finish().unwrap();
    assert_eq!(read(folder.path()), records);
}

#[test]
fn an_open_range_appears_once_whether_or_not_it_closes_after_a_resume() {
    let range = |id, end_ns, closed| {
        let span = Span::between(10 + id, end_ns);
        let mut range = Range::new(ProcessId(1), RangeId(id), span, ThreadId(1), "epoch");
        range.closed = closed;
        range
    };
    let opened = [1, 2].map(|id| Record::RangeOpened(range(id, 0, true)));
    let folder = tempdir().unwrap();
    let mut sink = resumable(folder.path());
    sink.write(&Batch::new(opened.to_vec()).with_watermark(50)).unwrap();
    sink.commit(b"").unwrap();
    drop(sink);
    assert_eq!(read(folder.path()), [range(1, 50, false).into(), range(2, 50, false).into()]);

    let mut sink = resumable(folder.path());
    assert_eq!(sink.resumed().unwrap().records(), opened);
    feed(&mut sink, &[range(2, 70, true).into()]);
    sink.finish().unwrap();
    assert_eq!(read(folder.path()), [range(1, 70, false).into(), range(2, 70, true).into()]);
}

/// What a linker awaits after one launch with this correlation id, inside a range with an attribute.
fn pending_launch(correlation: u64) -> Vec<Record> {
    let (process, thread) = (ProcessId(1), ThreadId(2));
    let mut range = Range::new(process, RangeId(3), Span::between(10, 90), thread, "step");
    range.attributes.insert("batch", 8);
    let mut call = ApiCall::new(process, Span::between(20, 30), thread, "launch", CallKind::Launch);
    (call.correlation, call.stack) = (correlation, Some(StackId::new(process, 4)));
    let mut linker = Linker::new();
    linker.link(Batch::new(vec![range.into(), call.into()]));
    linker.drain();
    linker.awaited().collect()
}

fn launch_files(folder: &Path) -> Vec<String> {
    let names = folder.join(".writers").read_dir().unwrap().map(|it| it.unwrap().file_name());
    names.filter_map(|it| it.into_string().ok()).filter(|it| it.ends_with(".launches")).collect()
}

#[test]
fn a_kernel_is_linked_to_a_launch_that_was_pending_at_the_last_commit() {
    let folder = tempdir().unwrap();
    let mut sink = resumable(folder.path());
    sink.commit_with_launches(b"1", pending_launch(6)).unwrap();
    sink.commit_with_launches(b"2", pending_launch(7)).unwrap();
    drop(sink);
    assert_eq!(read(folder.path()), []);
    assert_eq!(launch_files(folder.path()), ["run-1.000001.launches"]);

    // A writer that resumes and dies before its own first commit must not lose them.
    drop(resumable(folder.path()));
    let mut sink = resumable(folder.path());
    let mut linker = Linker::resume(sink.resumed().unwrap().records());
    let mut work = Work::new(ProcessId(1), Span::between(100, 200));
    work.origin.correlation = 7;
    let linked = linker.link(Batch::new(vec![Kernel::new(work, "late").into()])).records;
    assert_eq!(linked[0].origin(), pending_launch(7)[0].origin());
    assert!(linked[0].origin().is_some_and(|it| it.range.is_some() && !it.attributes.is_empty()));

    sink.finish().unwrap();
    assert_eq!(folder.path().join(".writers").read_dir().unwrap().count(), 0);
}

#[test]
fn pending_launches_are_committed_with_the_bookmark_or_not_at_all() {
    for blocked in ["run-1.000001.launches", "run-1.next"] {
        let folder = tempdir().unwrap();
        let mut sink = resumable(folder.path());
        sink.commit_with_launches(b"1", pending_launch(6)).unwrap();
        let obstacle = folder.path().join(".writers").join(blocked);
        fs::create_dir(&obstacle).unwrap();
        let failed = sink.commit_with_launches(b"2", pending_launch(7));
        assert!(matches!(failed, Err(Error::Write { .. })), "{blocked}");
        fs::remove_dir(obstacle).unwrap();

        let mut sink = resumable(folder.path());
        let resumed = sink.resumed().unwrap();
        assert_eq!((resumed.bookmark(), resumed.records()), (&b"1"[..], pending_launch(6)));
        assert_eq!(launch_files(folder.path()), ["run-1.000000.launches"]);
        sink.commit(b"3").unwrap();
        assert_eq!(resumable(folder.path()).resumed().unwrap().records(), []);
        assert_eq!(launch_files(folder.path()), [""; 0]);
    }
}

#[test]
fn a_missing_or_cut_file_of_pending_launches_is_reported_and_the_writer_still_resumes() {
    for length in [None, Some(0), Some(100)] {
        let folder = tempdir().unwrap();
        resumable(folder.path()).commit_with_launches(b"1", pending_launch(6)).unwrap();
        let path = folder.path().join(".writers/run-1.000000.launches");
        match length {
            Some(length) => fs::write(&path, &fs::read(&path).unwrap()[..length]).unwrap(),
            None => fs::remove_file(path).unwrap(),
        }
        resumable(folder.path()).finish().unwrap();
        let records = read(folder.path());
        assert!(matches!(&records[..], [Record::Loss(it)] if it.cause == LossCause::MissingFile));
    }
}

#[test]
fn a_flight_recorder_keeps_the_newest_and_counts_the_rest() {
    let records = Vec::from_iter(decode_loop(4).take(10_000));
    for keep in [Keep::Newest(Duration::from_millis(20)), Keep::Bytes(100_000)] {
        let folder = tempdir().unwrap();
        let check = || {
            let mut summary = Summary::new();
            let mut kept = read(folder.path());
            kept.iter().for_each(|record| summary.observe(record));
            kept.retain(|record| record.kind() != Kind::Loss);
            assert_eq!((summary.count(Kind::Process), summary.count(Kind::Loss)), (1, 1));
            assert_eq!(kept.len() as u64 + summary.lost(), records.len() as u64);
            assert!((1000..5000).contains(&kept.len()), "{keep:?} kept {}", kept.len());
            assert!(records.ends_with(&kept[2..]));
        };
        let start = || ParquetSink::builder(folder.path()).keep(keep).resumable("a").create();
        for chunk in records.chunks(500) {
            let mut sink = start().unwrap();
            feed(&mut sink, chunk);
            sink.commit(b"").unwrap();
        }
        check();
        start().unwrap().finish().unwrap();
        check();
    }
}

#[test]
fn a_commit_falls_due_by_age_only_if_something_is_uncommitted() {
    let folder = tempdir().unwrap();
    let builder = ParquetSink::builder(folder.path()).roll_interval(Duration::ZERO);
    let mut sink = builder.resumable("a").create().unwrap();
    assert!(!sink.is_due());
    feed(&mut sink, &stored(5, 1));
    assert!(sink.is_due());
}

#[test]
fn a_reader_beside_a_writer_sees_whole_commits() {
    let (folder, records) = (tempdir().unwrap(), Vec::from_iter(decode_loop(6).take(10_000)));
    let mut sink = ParquetSink::builder(folder.path()).roll_bytes(1).create().unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| feed(&mut sink, &records));
        while !writer.is_finished() {
            let mut seen = read(folder.path());
            let notices = Vec::from_iter(seen.extract_if(.., |it| it.kind() == Kind::Loss));
            assert!(
                matches!(&notices[..], [Record::Loss(it)] if it.cause == LossCause::MissingEnd)
            );
            // Descriptions are replaced just ahead of the commit.
            assert!(seen.len() <= 2 || seen.len().is_multiple_of(500), "{}", seen.len());
            assert!(seen.len() <= 2 || records.starts_with(&seen));
        }
    });
    drop(sink);
    assert_eq!(read(folder.path()).len(), records.len());
}
