//! Folders that cannot be used, and files that are damaged or too new.

mod common;

use std::fs;

use common::*;
use cupti_export_parquet::{Dataset, Error, ParquetSink};
use cupti_records::specimens::{decode_loop, stored};
use cupti_records::{Kinds, LossCause, Needs, Record};
use tempfile::tempdir;

#[test]
fn a_folder_that_holds_another_trace_is_left_alone() {
    let (folder, records) = (tempdir().unwrap(), stored(1, 30));
    write(folder.path(), &records);
    assert!(matches!(ParquetSink::create(folder.path()), Err(Error::Occupied(_))));
    assert_same(read(folder.path()), records);
}

#[test]
fn a_folder_that_cannot_be_used_is_named() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("a file");
    fs::write(&file, "").unwrap();
    let error = ParquetSink::create(file.join("trace")).unwrap_err().to_string();
    assert!(error.starts_with("cannot write") && error.contains("a file/trace"), "{error}");
    assert!(matches!(Dataset::open(folder.path()), Err(Error::NotADataset(_))));
    assert!(matches!(Dataset::open(folder.path().join("none")), Err(Error::Read { .. })));
    let escaping = ParquetSink::builder(folder.path()).resumable("../up").create();
    assert!(matches!(escaping, Err(Error::WriterName(_))));
}

#[test]
fn files_that_are_not_ours_are_passed_over() {
    let (folder, records) = (tempdir().unwrap(), stored(2, 30));
    write(folder.path(), &records);
    for name in ["._x.parquet", ".DS_Store", "_SUCCESS", "x.parquet.crc", ".x.000001.1.staged"] {
        fs::write(folder.path().join("kernels").join(name), "junk").unwrap();
    }
    assert_same(read(folder.path()), records);
}

#[test]
fn a_newer_file_is_refused_by_name() {
    let folder = tempdir().unwrap();
    write(folder.path(), &stored(3, 30));
    let path = &files(folder.path(), "kernels")[0];
    let mut bytes = fs::read(path).unwrap();
    let key = b"format_version\x18\x015";
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len() - 1] = b'7';
    fs::write(path, bytes).unwrap();
    let error = try_read(folder.path(), &Needs::ALL).unwrap_err().to_string();
    assert!(error.contains(&format!("{} has format version 7", path.display())), "{error}");
}

#[test]
fn a_file_in_the_wrong_table_is_refused() {
    let folder = tempdir().unwrap();
    write(folder.path(), &stored(4, 30));
    fs::copy(&files(folder.path(), "memsets")[0], folder.path().join("kernels/x.parquet")).unwrap();
    let error = try_read(folder.path(), &Needs::ALL).unwrap_err().to_string();
    assert!(error.contains("x.parquet is damaged: it lacks the column `name`"), "{error}");
}

#[test]
fn damage_at_any_byte_is_reported_or_changes_no_record() {
    let folder = tempdir().unwrap();
    let calls = decode_loop(5).filter(|record| record.kind().label() == "api_call");
    let records = Vec::from_iter(calls.take(200));
    write(folder.path(), &records);
    let path = &files(folder.path(), "api_calls")[0];
    for table in folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if !table.ends_with("api_calls") && !table.ends_with("kernels") {
            fs::remove_dir_all(table).unwrap();
        }
    }
    let whole = fs::read(path).unwrap();
    let mut needs = Needs::ALL;
    needs.kinds = Kinds::of(&[records[0].kind()]);

    let cuts = (0..whole.len()).step_by(97).map(|length| whole[..length].to_vec());
    let flips = (0..whole.len()).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= if at % 3 == 0 { 0xff } else { 1 << (at % 8) };
        bytes
    });
    for (case, bytes) in cuts.chain(flips).enumerate() {
        fs::write(path, bytes).unwrap();
        match try_read(folder.path(), &needs) {
            Ok(mut found) => {
                // The tables that were removed are losses. A file whose writer's name is damaged
                // passes for another program's, whose rows describe their process.
                let is_foreign = found.iter().any(|record| matches!(record, Record::Loss(it) if it.cause == LossCause::Unverified));
                found.retain(|record| match record.kind().label() {
                    "process" => !is_foreign,
                    label => label != "loss",
                });
                assert!(found == records, "case {case} went unnoticed");
            }
            Err(error) => assert!(error.to_string().starts_with(path.to_str().unwrap()), "{error}"),
        }
    }
}
