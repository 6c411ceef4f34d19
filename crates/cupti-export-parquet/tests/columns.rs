//! Tables in memory and in files of their own, against a dataset's.

use std::fs::{self, File};
use std::path::Path;

use cupti_export_parquet::ParquetSink;
use cupti_export_parquet::columns::{Column, ColumnsWriter, RecordColumns, Type};
use cupti_records::{MemorySource, pump, specimens};
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

fn open(path: &Path) -> SerializedFileReader<File> {
    SerializedFileReader::new(File::open(path).unwrap()).unwrap()
}

/// As Parquet's own reader finds them.
fn rows(path: &Path) -> Vec<String> {
    open(path).into_iter().map(|row| row.unwrap().to_string()).collect()
}

fn files(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn every_table_has_the_cells_that_a_dataset_stores_and_its_records_are_unchanged() {
    let (folder, given) = (tempfile::tempdir().unwrap(), specimens::stored(1, 2000));
    let (trace, path) = (folder.path().join("trace"), folder.path().join("table.parquet"));
    pump(MemorySource::new(given.clone()), ParquetSink::create(&trace).unwrap()).unwrap();
    for name in RecordColumns::tables() {
        let (mut table, mut records) = (RecordColumns::new(name).unwrap(), given.clone());
        let mut file =
            ColumnsWriter::new(File::create(&path).unwrap(), name, &table.take()).unwrap();
        for batch in records.chunks_mut(300) {
            table.append(batch);
            file.write(&table.take()).unwrap();
        }
        file.finish().unwrap();
        let stored = Vec::from_iter(files(&trace.join(name)).flat_map(|file| rows(&file)));
        let [found, stored] = [rows(&path), stored].map(|mut rows| (rows.sort(), rows).1);
        assert!(!found.is_empty() && found == stored, "{name}");
        assert_eq!(format!("{records:?}"), format!("{given:?}"));
    }
}

#[test]
fn rows_fill_their_groups_however_they_come() {
    let (file, mut next) = (tempfile::NamedTempFile::new().unwrap(), 0);
    let blank = Column::new("x", Type::Int, false);
    let mut writer =
        ColumnsWriter::new(file.as_file(), "numbers", std::slice::from_ref(&blank)).unwrap();
    for length in [1, 140_000, 0, 5] {
        let mut column = blank.clone();
        (next..next + length).for_each(|value| column.push_int(value));
        writer.write(&[column]).unwrap();
        next += length;
    }
    writer.finish().unwrap();
    assert_eq!(open(file.path()).num_row_groups(), 3);
    assert!(rows(file.path()).into_iter().eq((0..next).map(|value| format!("{{x: {value}}}"))));
}

#[test]
fn a_datasets_footer_asks_pandas_to_keep_ids_whole() {
    let folder = tempfile::tempdir().unwrap();
    pump(MemorySource::new(specimens::stored(1, 500)), ParquetSink::create(folder.path()).unwrap())
        .unwrap();
    for path in files(&folder.path().join("ranges")) {
        let file = open(&path);
        let entries = file.metadata().file_metadata().key_value_metadata().unwrap();
        let text = entries.iter().find(|it| it.key == "pandas").unwrap().value.as_ref().unwrap();
        let metadata: Value = serde_json::from_str(text).unwrap();
        let columns = metadata["columns"].as_array().unwrap().iter();
        let types = Value::from_iter(
            columns.map(|it| (it["name"].as_str().unwrap(), it["numpy_type"].clone())),
        );
        let expected = json!({
            "process_id": "Int64", "rank": "Int64", "pid": "Int64", "range_id": "Int64",
            "parent_id": "Int64", "parent_inferred": "boolean",
        });
        assert_eq!(types, expected);
    }
}
