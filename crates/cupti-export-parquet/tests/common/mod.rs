//! Writing and reading whole datasets.
#![allow(dead_code, reason = "each test program uses some of these")]

use std::path::{Path, PathBuf};

use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::*;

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

/// A process and its thread.
pub fn descriptions(process: i64) -> Vec<Record> {
    let id = ProcessId(process);
    let mut described = Process::new(id, "node", 100 + process, 1);
    described.rank = Some(process as u32);
    vec![described.into(), Thread::new(id, ThreadId(1), "main").into()]
}

/// The 100 calls and 100 kernels of a process's `step`, which takes a millisecond.
pub fn step(process: i64, step: i64) -> Vec<Record> {
    let pair = |index: i64| {
        let (id, start_ns) = (ProcessId(process), 1_000_000 * (step + 1) + 10_000 * index);
        let span = |from_ns| Span::between(start_ns + from_ns, start_ns + from_ns + 1000);
        let call = ApiCall::new(id, span(0), ThreadId(1), "cuLaunchKernel", CallKind::Launch);
        [call.into(), Kernel::new(Work::new(id, span(2000)), "gemm").into()]
    };
    (0..100).flat_map(pair).collect()
}

/// The records of a dataset, and apart from them its losses as `CAUSE COUNT DETAIL`.
pub fn read_with_losses(folder: &Path) -> (Vec<Record>, Vec<String>) {
    let (mut records, mut losses) = (read(folder), Vec::new());
    for record in records.extract_if(.., |record| matches!(record, Record::Loss(_))) {
        let Record::Loss(Loss { cause, count, detail, .. }) = record else { unreachable!() };
        losses.push(format!("{cause} {count} {}", detail.unwrap_or_default()).trim().to_owned());
    }
    losses.sort();
    (records, losses)
}

pub fn kernels(records: &[Record]) -> usize {
    records.iter().filter(|record| matches!(record, Record::Kernel(_))).count()
}

/// Copies every file of a dataset, over any of the same name.
pub fn copy_into(from: &Path, to: &Path) {
    for table in from.read_dir().unwrap().map(Result::unwrap) {
        let folder = to.join(table.file_name());
        std::fs::create_dir_all(&folder).unwrap();
        for file in table.path().read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), folder.join(file.file_name())).unwrap();
        }
    }
}
