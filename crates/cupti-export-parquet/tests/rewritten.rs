//! Tables that another program has written. `other_writers.py` does the same with real ones.

mod common;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use common::*;
use cupti_records::*;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tempfile::{TempDir, tempdir};

const REWRITTEN: &str = "unverified 0 another program wrote files in kernels/";

/// A column's declaration, and its value in each row. Text is a number's digits.
type Column<'a> = (&'a str, &'a dyn Fn(i64) -> Option<i64>);

/// Writes `rows` rows in one row group, with our keys in the footer as pyarrow leaves them.
fn write_foreign(path: &Path, rows: i64, codec: Compression, columns: &[Column<'_>]) {
    let fields = String::from_iter(columns.iter().map(|it| format!("OPTIONAL {};", it.0)));
    let schema = Arc::new(parse_message_type(&format!("message schema {{ {fields} }}")).unwrap());
    let keys = [("cuscope.format_version", "2"), ("cuscope.file", "w.000000.1")];
    let keys = keys.map(|(key, value)| KeyValue::new(key.into(), value.to_owned()));
    let properties = WriterProperties::builder().set_compression(codec);
    let properties = Arc::new(properties.set_key_value_metadata(Some(keys.into())).build());
    let mut file =
        SerializedFileWriter::new(File::create(path).unwrap(), schema, properties).unwrap();
    let mut group = file.next_row_group().unwrap();
    for (_, value) in columns {
        let levels = Vec::from_iter((0..rows).map(|row| i16::from(value(row).is_some())));
        let values = (0..rows).filter_map(value);
        let mut column = group.next_column().unwrap().unwrap();
        macro_rules! put {
            ($writer:ident, $convert:expr) => {
                $writer.write_batch(&Vec::from_iter(values.map($convert)), Some(&levels), None)
            };
        }
        match column.untyped() {
            ColumnWriter::Int32ColumnWriter(it) => put!(it, |value| value as i32),
            ColumnWriter::Int64ColumnWriter(it) => put!(it, |value| value),
            ColumnWriter::DoubleColumnWriter(it) => put!(it, |value| value as f64),
            ColumnWriter::ByteArrayColumnWriter(it) => {
                put!(it, |value| value.to_string().as_str().into())
            }
            _ => unreachable!(),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.close().unwrap();
}

/// A dataset of process 1 whose kernels have been taken out.
fn without_kernels() -> TempDir {
    let folder = tempdir().unwrap();
    write(folder.path(), &[descriptions(1), step(1, 0)].concat());
    files(folder.path(), "kernels").iter().for_each(|path| fs::remove_file(path).unwrap());
    folder
}

#[test]
fn rewritten_stacks_come_in_order_and_need_their_ids() {
    let (folder, process) = (without_kernels(), ProcessId::from_bits(u64::MAX - 9999));
    let id = |row: i64| Some(process.0 + 1 + row * 7 % 100);
    let columns: [Column<'_>; 4] = [
        ("INT64 process_id", &|_| Some(process.0)),
        ("INT64 parent_id", &|row| id(row).map(|id| id - 1)),
        ("INT64 frame_id", &|row| id(row).filter(|_| row > 0)),
        ("INT64 stack_id", &id),
    ];
    let path = folder.path().join("stacks/all.parquet");
    write_foreign(&path, 100, Compression::SNAPPY, &columns);
    let (mut records, losses) = read_with_losses(folder.path());
    records.retain(|record| record.kind() == Kind::Stack);
    let stack = |serial| {
        let (id, parent) = (StackId::new(process, serial), StackId::new(process, serial - 1));
        Record::from(Stack::new(process, id, FrameId::new(process, serial), Some(parent)))
    };
    assert_eq!(records, Vec::from_iter((2..=100).map(stack)));
    assert!(losses.contains(&"undecodable 1 rows of stacks/ with an impossible `frame_id`".into()));

    write_foreign(&path, 100, Compression::SNAPPY, &columns[..3]);
    let error = try_read(folder.path(), &Needs::ALL).unwrap_err().to_string();
    assert!(error.contains("lacks the column `stack_id`"), "{error}");
}

#[test]
fn a_stack_id_that_was_rounded_names_no_stack() {
    let folder = without_kernels();
    let columns: [Column<'_>; 3] = [
        ("INT64 start_ns", &|_| Some(1)),
        ("INT64 duration_ns", &|_| Some(1)),
        ("DOUBLE stack_id", &|_| Some((1 << 61) + 1)),
    ];
    write_foreign(&folder.path().join("kernels/all.parquet"), 1, Compression::SNAPPY, &columns);
    let (records, losses) = read_with_losses(folder.path());
    assert!(records.iter().filter_map(Record::origin).map(|it| it.stack).eq([None]));
    assert!(losses.contains(&"unverified 0 kernels/ has rounded floats for stack_id".into()));
}

#[test]
fn any_codec_types_order_and_name_give_the_same_kernels() {
    let codecs = [
        (70_001, Compression::SNAPPY, "data_0.parquet"),
        (101, Compression::GZIP(Default::default()), "w.000000.1.parquet"),
        (101, Compression::BROTLI(Default::default()), "all kernels.pq"),
        (101, Compression::LZ4_RAW, "000000_0"),
        (101, Compression::UNCOMPRESSED, "ядра.parquet"),
    ];
    for (rows, codec, name) in codecs {
        let (folder, shuffled) = (without_kernels(), |row: i64| row * 7919 % rows);
        let columns: [Column<'_>; 7] = [
            ("DOUBLE correlation_id", &|row| (shuffled(row) % 2 == 1).then(|| shuffled(row))),
            ("INT32 duration_ns", &|row| Some(shuffled(row) % 9)),
            ("BINARY remark (STRING)", &|_| None),
            ("INT64 start_ns (TIMESTAMP(MICROS,true))", &|row| Some(1 + shuffled(row))),
            ("BINARY name (STRING)", &|row| Some(shuffled(row) % 3)),
            ("INT32 stream (INTEGER(32,false))", &|_| Some(4_000_000_000)),
            ("INT32 process_id", &|_| Some(1)),
        ];
        write_foreign(&folder.path().join("kernels").join(name), rows, codec, &columns);
        let expected = (0..rows).map(|index| {
            let span = Span::with_duration(1000 * (1 + index), index % 9).unwrap();
            let mut work = Work::new(ProcessId(1), span);
            (work.stream, work.origin.correlation) = (4_000_000_000, (index % 2 * index) as u64);
            Record::from(Kernel::new(work, (index % 3).to_string()))
        });
        let (records, losses) = read_with_losses(folder.path());
        assert!(records.into_iter().filter(|it| it.kind() == Kind::Kernel).eq(expected), "{name}");
        assert_eq!((losses.len(), losses[0].as_str()), (2, REWRITTEN));
        assert!(losses[1].starts_with("unverified 0 kernels/ lacks the columns device, context, "));
    }
}

#[test]
fn rows_that_no_record_can_hold_are_counted() {
    let folder = without_kernels();
    let columns: [Column<'_>; 3] = [
        ("INT64 start_ns", &|row| (row >= 3).then_some(row)),
        ("INT64 duration_ns", &|row| Some(if row == 5 { -1 } else { 1 })),
        ("INT64 device", &|row| Some(if row >= 8 { -7 } else { 0 })),
    ];
    write_foreign(&folder.path().join("kernels/a.parquet"), 10, Compression::SNAPPY, &columns);
    let (records, losses) = read_with_losses(folder.path());
    let expected = [(1, "duration_ns"), (2, "device"), (3, "start_ns")].map(|(count, name)| {
        format!("undecodable {count} rows of kernels/ with an impossible `{name}`")
    });
    assert_eq!((kernels(&records), &losses[..3]), (4, &expected[..]));
}

#[test]
fn a_file_that_does_not_fit_is_refused_by_name() {
    let cases = [
        ("INT64 elapsed", "it lacks the column `duration_ns` of `kernels`"),
        ("BINARY duration_ns (STRING)", "its column `duration_ns` must have the type int"),
    ];
    for (column, reason) in cases {
        let folder = without_kernels();
        let columns: [Column<'_>; 2] = [("INT64 start_ns", &|_| Some(1)), (column, &Some)];
        write_foreign(&folder.path().join("kernels/a.parquet"), 5, Compression::SNAPPY, &columns);
        let error = try_read(folder.path(), &Needs::ALL).unwrap_err().to_string();
        assert!(error.ends_with(&format!("a.parquet does not fit its table: {reason}")), "{error}");
    }
}

#[test]
fn ranks_are_recovered_from_a_table_without_the_processes_table() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("memsets")).unwrap();
    let columns: [Column<'_>; 4] = [
        ("INT64 start_ns", &|row| Some(1 + row)),
        ("INT64 duration_ns", &Some),
        ("INT64 process_id", &|row| Some(10 + row % 2)),
        ("INT32 rank", &|row| Some(row % 2)),
    ];
    write_foreign(&folder.path().join("memsets/a.parquet"), 6, Compression::SNAPPY, &columns);
    let (records, losses) = read_with_losses(folder.path());
    let rank =
        |it: &Record| if let Record::Process(it) = it { Some((it.id.0, it.rank?)) } else { None };
    let mut ranks = Vec::from_iter(records.iter().filter_map(rank));
    ranks.sort_unstable();
    assert_eq!((records.len(), ranks), (8, vec![(10, 0), (11, 1)]));
    assert!(losses.iter().all(|loss| loss.starts_with("unverified")) && !losses.is_empty());
}

#[test]
fn an_unverified_table_is_reported_to_a_reader_that_does_not_need_it() {
    let folder = tempdir().unwrap();
    write(folder.path(), &step(1, 0));
    let columns: [Column<'_>; 1] = [("INT64 start_ns", &Some)];
    write_foreign(&folder.path().join("kernels/a.parquet"), 5, Compression::SNAPPY, &columns);
    let found = try_read(folder.path(), &Needs::only(Kinds::of(&[]))).unwrap();
    let [Record::Loss(loss)] = &found[..] else { panic!("{found:?}") };
    let detail =
        "another program wrote files in kernels/, whose rows may repeat those of cuscope's";
    assert_eq!((loss.cause, loss.detail.as_deref()), (LossCause::Unverified, Some(detail)));
}
