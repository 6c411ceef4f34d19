//! Endless threads and processes take bounded room, and none is dropped without a count.

mod common;

use std::fs;
use std::path::Path;
use std::time::Duration;

use common::*;
use cupti_export_parquet::{Builder, Keep, ParquetSink};
use cupti_records::*;
use tempfile::tempdir;

fn thread(id: i64, name: &str) -> Record {
    Thread::new(ProcessId(1), ThreadId(id), format!("{name} {id}")).into()
}

fn writer(folder: &Path) -> Builder {
    ParquetSink::builder(folder).resumable("w")
}

/// Names 60,000 threads in six seconds, with a new sink for each.
fn name_threads(builder: &Builder) -> Vec<Record> {
    let threads = Vec::from_iter((0..60_000).map(|id| thread(id, "worker")));
    for (chunk, second) in threads.chunks(10_000).zip(1..) {
        let mut sink = builder.clone().create().unwrap();
        assert!(sink.resumed().is_none_or(|it| it.records().len() <= 8192));
        sink.write(&Batch::new(chunk.into()).with_watermark(second * 1_000_000_000)).unwrap();
        sink.commit(b"").unwrap();
    }
    threads
}

#[test]
fn the_dataset_has_every_thread_and_the_latest_name_comes_last() {
    let folder = tempdir().unwrap();
    let mut threads = name_threads(&writer(folder.path()));
    let mut sink = writer(folder.path()).create().unwrap();
    threads.push(thread(30_000, "renamed"));
    feed(&mut sink, &threads[60_000..]);
    sink.finish().unwrap();
    let found = read(folder.path());
    let is_it = |record: &&Record| matches!(record, Record::Thread(it) if it.id.0 == 30_000);
    assert!(found.iter().filter(is_it).eq(&[thread(30_000, "worker"), thread(30_000, "renamed")]));
    assert_same(found, threads);
}

#[test]
fn a_flight_recorder_lets_old_threads_expire_and_counts_them() {
    for keep in [Keep::Bytes(1), Keep::Newest(Duration::from_millis(500))] {
        let folder = tempdir().unwrap();
        let threads = name_threads(&writer(folder.path()).keep(keep));
        let (kept, losses) = read_with_losses(folder.path());
        assert_eq!(losses, [format!("expired {}", threads.len() - kept.len())]);
        assert!(kept.len() < 21_000, "{keep:?} kept {}", kept.len());
        assert!(kept.contains(&threads[0]) && kept.contains(&threads[59_999]));
    }
}

#[test]
fn processes_that_have_ended_leave_the_checkpoint_and_those_that_run_stay() {
    let (folder, mut written) = (tempdir().unwrap(), Vec::new());
    for round in 0..6 {
        let mut records = Vec::new();
        for id in 500 * round + 1..=500 * (round + 1) {
            records.extend(descriptions(id));
            if id != 700 {
                records.push(ProcessEnd::new(ProcessId(id), id, Ending::Exited).into());
            }
        }
        let mut sink = writer(folder.path()).create().unwrap();
        feed(&mut sink, &records);
        sink.commit(b"").unwrap();
        written.append(&mut records);
    }
    let mut sink = writer(folder.path()).create().unwrap();
    let current = sink.resumed().unwrap().records();
    assert!(current.len() <= 2 * 1024 && current.contains(&descriptions(700)[0]));
    sink.finish().unwrap();
    assert_same(read(folder.path()), written);
}

#[test]
fn descriptions_that_were_committed_but_not_renamed_are_rolled_forward() {
    let (folder, both) = (tempdir().unwrap(), [thread(1, "old"), thread(2, "new")]);
    let (path, mut sink) =
        (folder.path().join("threads/w.parquet"), writer(folder.path()).create().unwrap());
    feed(&mut sink, &both[..1]);
    sink.commit(b"").unwrap();
    let before = fs::read(&path).unwrap();
    feed(&mut sink, &both[1..]);
    sink.commit(b"").unwrap();
    drop(sink);
    let staged = folder.path().join("threads/.w.000001.0.staged");
    fs::copy(&path, folder.path().join("saved")).unwrap();
    fs::write(&path, before).unwrap();
    assert_eq!(read_with_losses(folder.path()).1, ["missing_file 1 the latest threads/w.parquet"]);

    fs::rename(folder.path().join("saved"), staged).unwrap();
    assert_eq!(read(folder.path()), both);
    assert_eq!(writer(folder.path()).create().unwrap().resumed().unwrap().records(), both);
}
