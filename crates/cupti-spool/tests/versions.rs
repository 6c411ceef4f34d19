//! Streams of earlier versions are read whole, and those of later ones are left alone.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cupti_records::*;
use cupti_spool::{Next, Spool};

const PROCESS: ProcessId = ProcessId(7);

fn read_all(spool: &Spool) -> std::io::Result<Vec<Record>> {
    let (mut reader, mut records) = (spool.reader(PROCESS), Vec::new());
    while let Next::Batch(batch) = reader.read()? {
        records.extend(batch.records);
    }
    Ok(records)
}

/// A spool with one dead writer's stream, which holds a green context.
fn written(folder: &Path) -> (Spool, Record) {
    let (spool, mut context) = (Spool::at(folder), Context::new(PROCESS, 1, 0));
    context.multiprocessors = Some(16);
    let batch = Batch::new(vec![context.clone().into()]);
    spool.writer(PROCESS, 1 << 20).unwrap().write(&batch).unwrap();
    (spool, context.into())
}

/// Never regenerate these files: they stand for the spools that users have not collected.
#[test]
fn a_spool_of_version_1_is_read_whole() {
    let spool = Spool::at(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1"));
    assert_eq!(spool.processes().unwrap(), [PROCESS]);
    let (records, expected) = (read_all(&spool).unwrap(), include_str!("fixtures/version-1.txt"));
    assert_eq!(records.len(), expected.lines().count());
    for (record, expected) in records.iter().zip(expected.lines()) {
        // A record may have gained fields since, so its old words need only be there, in order.
        let found = format!("{record:?}");
        let mut words = found.split([' ', ',']);
        let kept = expected.split([' ', ',']).all(|old| words.any(|word| word == old));
        assert!(kept, "expected {expected}\n   found {found}");
        assert!(!matches!(record, Record::Context(it) if it.multiprocessors.is_some()));
    }
}

#[test]
fn a_field_of_version_2_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, context) = written(folder.path());
    assert_eq!(read_all(&spool).unwrap(), [context]);
}

#[test]
fn no_name_is_one_that_a_collector_of_version_1_would_take_for_its_own() {
    let folder = tempfile::tempdir().unwrap();
    written(folder.path());
    let names = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let numbers = names.map(|name| name.to_str().unwrap().parse::<i64>().ok());
    assert_eq!(Vec::from_iter(numbers), [None, None]);
}

#[test]
fn a_stream_whose_name_has_a_later_version_is_listed_refused_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, stream) = (Spool::at(folder.path()), folder.path().join("7.v31"));
    fs::create_dir(&stream).unwrap();
    assert_eq!(spool.processes().unwrap(), [PROCESS]);
    let error = read_all(&spool).unwrap_err();
    assert!(error.to_string().contains("spool format 31"), "{error}");
    assert_eq!(spool.remove(PROCESS).unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(!spool.remove_if_empty().unwrap() && stream.exists());
}

#[test]
fn frames_of_a_later_version_are_refused_and_not_skipped_as_damage() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, _) = written(folder.path());
    let segment = folder.path().join("7.v5/00000001.frames");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[..4].copy_from_slice(b"CSP9");
    fs::write(segment, bytes).unwrap();
    let error = read_all(&spool).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("spool format 9"), "{error}");
}
