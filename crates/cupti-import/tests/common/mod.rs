//! Importing text from a temporary file.
#![allow(dead_code, reason = "each test program uses some of these")]

use std::io::Write;
use std::path::Path;

use cupti_import::{Import, Remark};
use cupti_records::{Collector, Record, StreamError, pump};

/// A trace in the style of a recent PyTorch, made up for these tests.
pub const TRACE: &str = include_str!("../fixtures/torch.json");

#[derive(Debug)]
pub struct Imported {
    pub records: Vec<Record>,
    pub remarks: Vec<Remark>,
}

/// The records of one kind, such as `all!(imported, Kernel)`.
#[macro_export]
macro_rules! all {
    ($imported:expr, $kind:ident) => {
        Vec::from_iter($imported.records.iter().filter_map(|record| match record {
            cupti_records::Record::$kind(it) => Some(it),
            _ => None,
        }))
    };
}

pub fn import_paths(paths: &[&Path]) -> Result<Imported, StreamError> {
    let (mut import, collector) = (Import::open(paths)?, Collector::new());
    pump(&mut import, collector.clone())?;
    let records = collector.take();
    assert!(records.is_sorted_by_key(Record::order), "{records:#?}");
    Ok(Imported { records, remarks: import.notes().iter().map(|it| it.remark.clone()).collect() })
}

pub fn try_import(bytes: impl AsRef<[u8]>) -> Result<Imported, StreamError> {
    let mut file = tempfile::NamedTempFile::with_prefix("a trace ").unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    import_paths(&[file.path()])
}

#[track_caller]
pub fn import(bytes: impl AsRef<[u8]>) -> Imported {
    try_import(bytes).unwrap()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// The records as text, without the ids that depend on the file's bytes.
pub fn anonymous(records: &[Record]) -> Vec<String> {
    let without_ids = |text: String| {
        let after_number =
            |part: &str| part.trim_start_matches(|it: char| it.is_ascii_digit()).to_owned();
        let drop_after =
            |text: &str, label| Vec::from_iter(text.split(label).map(after_number)).join(label);
        drop_after(&drop_after(&text, "ProcessId("), "RangeId(")
    };
    records.iter().map(|record| without_ids(format!("{record:?}"))).collect()
}

/// A trace in the style of JAX's profiler on CUDA, made up for these tests.
pub const JAX: &str = include_str!("../fixtures/jax.json");

/// A folder with these files, whose names may have folders in them.
pub fn folder_of<B: AsRef<[u8]>>(files: &[(&str, B)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

#[track_caller]
pub fn import_folder<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Imported {
    import_paths(&[folder_of(files).path()]).unwrap()
}

#[track_caller]
pub fn refusal(bytes: impl AsRef<[u8]>) -> String {
    try_import(bytes).unwrap_err().to_string()
}

pub fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

pub fn tar<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        // The builder would refuse a name that leaves the folder.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.as_ref().len() as u64);
        header.set_cksum();
        tar.append(&header, bytes.as_ref()).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn zip<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
