//! A file that is gone is a loss, and a file that is there twice counts once.

mod common;

use std::fs;
use std::path::Path;
use std::time::Duration;

use common::*;
use cupti_export_parquet::{Builder, Error, Keep, ParquetSink};
use cupti_records::specimens::stored;
use cupti_records::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

/// A writer called `w` that has committed three steps.
fn three_commits(folder: &Path) -> ParquetSink {
    let mut sink = ParquetSink::builder(folder).resumable("w").create().unwrap();
    feed(&mut sink, &descriptions(1));
    for index in 0..3 {
        feed(&mut sink, &step(1, index));
        sink.commit(b"").unwrap();
    }
    sink
}

fn finished() -> TempDir {
    let folder = tempdir().unwrap();
    three_commits(folder.path()).finish().unwrap();
    folder
}

/// The number of kernels and the losses, once these files and folders are gone.
fn without(folder: TempDir, paths: &[&str]) -> (usize, Vec<String>) {
    for path in paths.iter().map(|path| folder.path().join(path)) {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }
    let (records, losses) = read_with_losses(folder.path());
    (kernels(&records), losses)
}

#[test]
fn a_missing_commit_is_counted_even_if_it_is_the_last() {
    let lost = |table| format!("missing_file 100 1 of 3 in {table}/ from the writer w");
    for part in 0..3 {
        let unfinished = tempdir().unwrap();
        drop(three_commits(unfinished.path()));
        let files = [
            format!("kernels/w.00000{part}.1.parquet"),
            format!("api_calls/w.00000{part}.2.parquet"),
        ];
        for folder in [finished(), unfinished] {
            let found = without(folder, &[&files[0], &files[1]]);
            assert_eq!(found, (200, vec![lost("api_calls"), lost("kernels")]));
        }
    }
}

#[test]
fn missing_descriptions_tables_and_manifests_are_named() {
    let cases: [(_, _, &[&str]); 5] = [
        (".writers", 300, &[]),
        ("threads/w.parquet", 300, &["missing_file 1 threads/w.parquet"]),
        ("kernels", 0, &["missing_file 300 3 of 3 in kernels/ from the writer w"]),
        ("memsets", 300, &["missing_file 0 the dataset has no file in memsets/"]),
        (
            "losses",
            300,
            &[
                "missing_file 0 losses/w.parquet, which counts its writer's files",
                "missing_file 0 the dataset has no file in losses/",
            ],
        ),
    ];
    for (path, kernels, losses) in cases {
        let found = without(finished(), &[path]);
        assert!(found.0 == kernels && found.1 == losses, "{path}: {found:?}");
    }
}

#[test]
fn a_missing_file_is_reported_to_a_reader_that_does_not_need_its_table() {
    let folder = finished();
    fs::remove_file(folder.path().join("api_calls/w.000001.2.parquet")).unwrap();
    let mut summary = Summary::new();
    let records = try_read(folder.path(), &Needs::only(Kinds::of(&[Kind::Kernel]))).unwrap();
    records.iter().for_each(|record| summary.observe(record));
    assert_eq!(Vec::from_iter(summary.losses()), [(LossCause::MissingFile, 100)]);
}

#[test]
fn descriptions_that_are_gone_stay_a_loss_when_their_writer_is_resumed() {
    let folder = tempdir().unwrap();
    drop(three_commits(folder.path()));
    fs::remove_file(folder.path().join("threads/w.parquet")).unwrap();
    let mut sink = ParquetSink::builder(folder.path()).resumable("w").create().unwrap();
    feed(&mut sink, &[Thread::new(ProcessId(1), ThreadId(2), "new").into()]);
    sink.finish().unwrap();
    assert_eq!(read_with_losses(folder.path()).1, ["missing_file 1 a file of threads/"]);
}

#[test]
fn a_mirror_that_never_deletes_reads_like_its_source() {
    let (source, mirror) = (tempdir().unwrap(), tempdir().unwrap());
    let builder = ParquetSink::builder(source.path()).keep(Keep::Newest(Duration::from_millis(1)));
    let mut sink = builder.resumable("w").create().unwrap();
    for index in 0..6 {
        feed(&mut sink, &step(1, index));
        if index < 5 {
            sink.commit(b"").unwrap()
        } else {
            sink.finish().unwrap()
        }
        copy_into(source.path(), mirror.path());
        assert!(read(mirror.path()) == read(source.path()), "after step {index}");
    }
    assert_eq!(read_with_losses(mirror.path()).1, ["expired 800"]);
}

#[test]
fn a_running_flight_recorder_reports_no_missing_files() {
    let folder = tempdir().unwrap();
    let builder = ParquetSink::builder(folder.path()).keep(Keep::Bytes(1));
    let mut sink = builder.resumable("w").create().unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for index in 0..150 {
                feed(&mut sink, &step(1, index));
                sink.commit(b"").unwrap();
            }
            sink.finish().unwrap();
        });
        while !writer.is_finished() {
            match try_read(folder.path(), &Needs::only(Kinds::of(&[]))) {
                Ok(records) => {
                    assert!(!format!("{records:?}").contains("MissingFile"), "{records:?}")
                }
                Err(error) => panic!("{error}"),
            }
        }
    });
}

#[test]
fn a_writer_that_died_before_its_first_commit_is_a_loss_and_not_an_empty_trace() {
    let folder = tempdir().unwrap();
    let mut sink = ParquetSink::builder(folder.path()).resumable("w").create().unwrap();
    feed(&mut sink, &step(1, 0));
    drop(sink);
    assert_eq!(read_with_losses(folder.path()).1, ["missing_end 0 its writer has not finished"]);
    let losses = without(folder, &[".writers"]).1;
    assert!(losses[0].starts_with("missing_end 0 the dataset has no files"), "{losses:?}");
}

#[test]
fn a_restartable_writer_replaces_only_its_own_unfinished_attempt() {
    let folder = tempdir().unwrap();
    let builder = |name| -> Builder {
        ParquetSink::builder(folder.path()).roll_bytes(1).restartable(name, "run it again")
    };
    let mut first = builder("a").create().unwrap();
    feed(&mut first, &[descriptions(1), step(1, 0), step(1, 1), step(1, 2)].concat());
    assert!(matches!(builder("a").create(), Err(Error::Busy(_))));
    drop(first);
    let (records, losses) = read_with_losses(folder.path());
    assert_eq!((kernels(&records), losses), (300, vec!["missing_end 0 run it again".into()]));
    assert!(matches!(builder("b").create(), Err(Error::Occupied(_))));

    let mut second = builder("a").create().unwrap();
    feed(&mut second, &step(1, 5));
    second.finish().unwrap();
    assert!(matches!(builder("a").shared(true).create(), Err(Error::Occupied(_))));
    assert_same(read(folder.path()), step(1, 5));
    assert_eq!(folder.path().join(".writers").read_dir().unwrap().count(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn read_plus_lost_is_written_however_files_are_removed_renamed_and_copied(
        seed in 0..1000u64,
        fates in prop::collection::vec(0..6u8, 150),
    ) {
        let (folder, mut records) = (tempdir().unwrap(), stored(seed, 60));
        records.retain(|record| record.kind() != Kind::Loss);
        let mut sink = ParquetSink::builder(folder.path()).resumable("w").create().unwrap();
        for chunk in records.chunks(25) {
            feed(&mut sink, chunk);
            sink.commit(b"").unwrap();
        }
        sink.finish().unwrap();

        let mut tables = Vec::from_iter(folder.path().read_dir().unwrap().map(|it| it.unwrap().file_name()));
        tables.retain(|table| table != "losses");
        tables.sort();
        let paths = tables.iter().flat_map(|table| files(folder.path(), table.to_str().unwrap()));
        for (index, (path, fate)) in Vec::from_iter(paths).into_iter().zip(fates).enumerate() {
            let other = path.with_file_name(format!("{index} (1).parquet"));
            match fate {
                0 => fs::remove_file(path).unwrap(),
                1 => fs::rename(path, other).unwrap(),
                2 => _ = fs::copy(path, other).unwrap(),
                _ => {}
            }
        }
        let count = |record: &Record| if let Record::Loss(loss) = record { loss.count } else { 1 };
        prop_assert_eq!(read(folder.path()).iter().map(count).sum::<u64>(), records.len() as u64);
    }
}
