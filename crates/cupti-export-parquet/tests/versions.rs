//! What the first version of the format left behind opens whole, and can be added to.
//!
//! Never regenerate `fixtures/version-1-writers`. Three writers of version 1 made it from [`step`]s:
//!
//! - `done`, process 1: steps 0 to 2, a commit each, and finished;
//! - `kept`, process 2: the end of process 9 and steps 0 to 3, of which two expired, and finished;
//! - `open`, process 3: steps 0 to 2, of which one expired, an empty commit, and an open range.
//!
//! `fixtures/version-1-recorded` is a recording whose commits 1, 3 and 4 have 100 kernels each. Its
//! commits 0 and 2 were empty.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::*;
use cupti_export_parquet::ParquetSink;
use cupti_records::*;
use tempfile::{TempDir, tempdir};

const EXPIRED: [&str; 2] = ["expired 200", "expired 400"];

fn old_dataset() -> TempDir {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1-writers");
    let folder = tempdir().unwrap();
    copy_into(&fixture, folder.path());
    folder
}

/// All that no writer changes any more.
fn finished_records() -> Vec<Record> {
    let steps = [(1, 0), (1, 1), (1, 2), (2, 2), (2, 3)].map(|(process, it)| step(process, it));
    let end = ProcessEnd::new(ProcessId(9), 5, Ending::Exited).into();
    let others = [end, Context::new(ProcessId(3), 1, 0).into()];
    [steps.concat(), [1, 2, 3].map(descriptions).concat(), others.into()].concat()
}

fn epoch(end_ns: i64, closed: bool) -> Record {
    let mut range =
        Range::new(ProcessId(3), RangeId(1), Span::between(9, end_ns), ThreadId(1), "epoch");
    range.closed = closed;
    range.into()
}

fn all_records() -> Vec<Record> {
    [finished_records(), step(3, 1), step(3, 2), vec![epoch(3_993_000, false)]].concat()
}

fn green_context(process: i64) -> Record {
    let mut context = Context::new(ProcessId(process), 2, 0);
    context.multiprocessors = Some(16);
    context.into()
}

/// The losses that are there in addition to the fixture's own, once `files` are gone.
fn losses_without(files: &[&str]) -> Vec<String> {
    let folder = old_dataset();
    files.iter().for_each(|file| fs::remove_file(folder.path().join(file)).unwrap());
    let losses = read_with_losses(folder.path()).1.into_iter();
    losses.filter(|loss| !EXPIRED.contains(&loss.as_str())).collect()
}

#[test]
fn finished_expired_and_unfinished_writers_are_read_whole() {
    let (records, losses) = read_with_losses(old_dataset().path());
    assert_same(records, all_records());
    assert_eq!(losses, EXPIRED);
}

#[test]
fn old_and_new_writers_share_a_folder() {
    let (folder, new) =
        (old_dataset(), [descriptions(4), step(4, 0), vec![green_context(4)]].concat());
    write(folder.path(), &new);
    let (records, losses) = read_with_losses(folder.path());
    assert_same(records, [all_records(), new].concat());
    assert_eq!(losses, EXPIRED);
}

#[test]
fn an_old_writer_is_resumed_and_added_to() {
    let folder = old_dataset();
    let mut sink = ParquetSink::builder(folder.path()).resumable("open").create().unwrap();
    let resumed = sink.resumed().unwrap();
    assert_eq!(resumed.bookmark(), b"step 2");
    let kinds = Vec::from_iter(resumed.records().iter().map(Record::kind));
    assert_eq!(kinds, [Kind::Process, Kind::Thread, Kind::Context, Kind::RangeOpened]);
    assert_eq!(read_with_losses(folder.path()).1, EXPIRED);

    let new = [step(3, 3), vec![green_context(3), epoch(4_999_000, true)]].concat();
    feed(&mut sink, &new);
    sink.commit(b"").unwrap();
    // The old writer's limit still holds, so step 1 has expired now.
    for finishes in [false, true] {
        if finishes {
            sink.finish().unwrap();
        }
        let (records, losses) = read_with_losses(folder.path());
        assert_same(records, [finished_records(), step(3, 2), new.clone()].concat());
        assert_eq!(losses, ["expired 400"; 2]);
    }
    fs::remove_file(folder.path().join("kernels/open.000004.1.parquet")).unwrap();
    let missing = "missing_file 100 1 of 1 in kernels/ from the writer open";
    assert_eq!(read_with_losses(folder.path()).1[2..], [missing]);
}

#[test]
fn a_copy_of_an_old_file_counts_once_whatever_its_name() {
    let folder = old_dataset();
    let (kernels, threads) = (folder.path().join("kernels"), folder.path().join("threads"));
    for name in ["done.000001.1 copy", "done.000001.1 (1)", "a", "done.000007.3"] {
        let copy = kernels.join(format!("{name}.parquet"));
        fs::copy(kernels.join("done.000001.1.parquet"), copy).unwrap();
    }
    fs::copy(threads.join("done.parquet"), threads.join("done 2.parquet")).unwrap();
    fs::rename(kernels.join("done.000002.1.parquet"), kernels.join("last.parquet")).unwrap();
    let (records, losses) = read_with_losses(folder.path());
    assert_same(records, all_records());
    assert_eq!(losses, EXPIRED);
}

#[test]
fn missing_files_of_version_1_are_found_by_their_names() {
    for (writer, part) in [("done", 0), ("done", 2), ("kept", 3), ("open", 1)] {
        let losses = losses_without(&[&format!("kernels/{writer}.00000{part}.1.parquet")]);
        assert_eq!(losses, [format!("missing_file 0 1 of commit {part} of the writer {writer}")]);
    }
    assert_eq!(
        losses_without(&["kernels/done.000001.1.parquet", "api_calls/done.000001.2.parquet"]),
        ["unverified 0 commit 1 of the writer done was empty or is missing"]
    );
    let losses = losses_without(&["processes/kept.parquet"]);
    assert_eq!(losses, ["missing_file 0 processes/kept.parquet"]);
}

#[test]
fn a_missing_commit_of_an_old_recording_is_told_from_an_empty_one() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1-recorded");
    let (records, losses) = read_with_losses(&fixture);
    assert_eq!((kernels(&records), losses), (300, vec![]));
    // Of a missing commit and an empty one before it, the first is named.
    for (commit, name) in [(1, "commit 0"), (3, "commit 2"), (4, "the last commit")] {
        let folder = tempdir().unwrap();
        copy_into(&fixture, folder.path());
        let all = ["kernels", "api_calls", "process_ends"].map(|it| files(folder.path(), it));
        let is_gone =
            |path: &&PathBuf| path.to_str().unwrap().contains(&format!(".00000{commit}."));
        all.iter().flatten().filter(is_gone).for_each(|path| fs::remove_file(path).unwrap());
        let (records, losses) = read_with_losses(folder.path());
        let loss = format!("missing_file 0 {name} of the writer 359e6418ccd9e066");
        assert_eq!((kernels(&records), losses), (200, vec![loss]));
    }
}
