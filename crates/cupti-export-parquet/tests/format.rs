//! The format is what the manual says, and its first version can always be read.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use common::*;
use parquet::basic::Type;
use parquet::file::metadata::ParquetMetaDataReader;

type Columns = BTreeSet<(String, String)>;

/// The columns, with their types, under each third-level heading and those that it links to.
fn documented(manual: &str) -> BTreeMap<String, Columns> {
    let mut sections = BTreeMap::<String, Columns>::new();
    for section in manual.split("\n### ").skip(1) {
        let (heading, body) = section.split_once('\n').unwrap();
        let body = body.split("\n## ").next().unwrap();
        let links = body.split("](#").skip(1).map(|link| link.split(')').next().unwrap());
        let mut columns: Columns = links.flat_map(|link| sections[link].clone()).collect();
        for row in body.lines().filter(|line| line.starts_with("| `")) {
            let cells = Vec::from_iter(row.split('|').map(str::trim));
            let names = cells[1].split(", ").map(|name| name.trim_matches('`'));
            columns.extend(names.map(|name| (name.into(), cells[2].into())));
        }
        sections.insert(heading.to_lowercase(), columns);
    }
    let table =
        |(heading, columns): (String, _)| Some((heading.split('`').nth(1)?.into(), columns));
    sections.into_iter().filter_map(table).collect()
}

fn written(file: &Path) -> Columns {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(file).unwrap());
    let schema = metadata.unwrap().file_metadata().schema_descr_ptr();
    let columns = schema.columns().iter().map(|column| {
        let type_ = match column.physical_type() {
            Type::INT64 => "int",
            Type::DOUBLE => "float",
            Type::BOOLEAN => "bool",
            Type::BYTE_ARRAY => "text",
            other => panic!("{other}"),
        };
        (column.name().into(), format!("{type_}{}", "?".repeat(column.max_def_level() as usize)))
    });
    columns.collect()
}

#[test]
fn the_manual_has_every_table_and_column_even_of_an_empty_dataset() {
    let manual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/dataset.md");
    let tables = documented(&fs::read_to_string(manual).unwrap());
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &[]);
    for (table, columns) in &tables {
        assert_eq!(*columns, written(&files(folder.path(), table)[0]), "{table}");
    }
    let names = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name != ".writers").count(), tables.len());
}

/// Never regenerate these files: they stand for the traces that users have.
#[test]
fn a_dataset_of_version_1_is_read_whole() {
    let records = read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1"));
    let expected = include_str!("fixtures/version-1.txt");
    assert_eq!(records.len(), expected.lines().count());
    for (record, expected) in records.iter().zip(expected.lines()) {
        // A record may have gained fields since, so its old words need only be there, in order.
        let found = format!("{record:?}");
        let mut words = found.split([' ', ',']);
        let kept = expected.split([' ', ',']).all(|old| words.any(|word| word == old));
        assert!(kept, "expected {expected}\n   found {found}");
    }
}
