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
