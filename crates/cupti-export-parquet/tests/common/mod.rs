//! Writing and reading whole datasets.
#![allow(dead_code, reason = "each test program uses some of these")]

use std::path::{Path, PathBuf};

use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::{Batch, Needs, Record, Sink, Source, StreamError};

pub fn write(folder: &Path, records: &[Record]) {
    let mut sink = ParquetSink::builder(folder).shared(true).create().unwrap();
    feed(&mut sink, records);
    sink.finish().unwrap();
}

pub fn feed(sink: &mut ParquetSink, records: &[Record]) {
    records.chunks(500).for_each(|chunk| sink.write(&Batch::new(chunk.into())).unwrap());
}

pub fn try_read(folder: &Path, needs: &Needs) -> Result<Vec<Record>, StreamError> {
    let (mut dataset, mut records) = (Dataset::open(folder)?, Vec::new());
    dataset.narrow(needs);
    while let Some(batch) = dataset.next_batch()? {
        records.extend(batch.records);
    }
    assert!(records.is_empty() || dataset.progress() == Some(1.0));
    Ok(records)
}

/// All of a dataset, which must come in order.
pub fn read(folder: &Path) -> Vec<Record> {
    let records = try_read(folder, &Needs::ALL).unwrap();
    assert!(records.is_sorted_by_key(Record::order));
    records
}

/// The files of one table that a query's glob finds.
pub fn files(folder: &Path, table: &str) -> Vec<PathBuf> {
    let paths = folder.join(table).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().unwrap() == "parquet").collect();
    paths.sort();
    paths
}

/// Compares two sets of records, and shows only the first difference.
#[track_caller]
pub fn assert_same(found: Vec<Record>, expected: impl IntoIterator<Item = Record>) {
    use cupti_records::specimens::sorted;
    let (found, expected) = (sorted(found), sorted(expected));
    found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found.len(), expected.len());
}
