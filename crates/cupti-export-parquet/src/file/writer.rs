//! Writes records, in order, to one file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use cupti_records::{Needs, Process, ProcessId, Record};
use foldhash::HashMap;
use parquet::basic::{LogicalType, Repetition};
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Field;
use zstd::bulk::Compressor;

use super::column_writer::ColumnWriter;
use super::{CREATOR, GROUP_ROWS, ID_KEY, RowWriter, VERSION_KEY, pandas, physical};
use crate::layout::{FileId, Layout};
use crate::schema::{Column, Table, Type};
use crate::{Error, FORMAT_VERSION};

const ZSTD_LEVEL: i32 = 3;

/// What the files of one writer share: its processes, and working memory.
#[derive(Default)]
pub struct Encoder {
    pub processes: HashMap<ProcessId, Process>,
    columns: Vec<ColumnWriter>,
    compressor: Option<Compressor<'static>>,
}

/// A file that is complete and synced to disk.
#[derive(Debug)]
pub struct Written {
    pub table: Table,
    pub path: PathBuf,
    pub bytes: u64,
    pub rows: u64,
}

/// A file that has no footer yet.
pub struct FileWriter {
    table: Table,
    path: PathBuf,
    columns: Vec<Column>,
    file: SerializedFileWriter<File>,
    rows: u64,
}

impl FileWriter {
    pub fn create(table: Table, path: PathBuf) -> Result<Self, Error> {
        let columns = table.columns(&Needs::ALL, FORMAT_VERSION);
        let file = File::create(&path).map_err(Error::writing(&path))?;
        let file = start(table, &columns, file).map_err(Error::writing(&path))?;
        Ok(Self { table, path, columns, file, rows: 0 })
    }

    /// A file of a dataset, under its staged name.
    pub fn stage(layout: &Layout, table: Table, id: &FileId) -> Result<Self, Error> {
        let mut file = Self::create(table, layout.staged(table, &id.to_string()))?;
        file.annotate(ID_KEY, id.to_string());
        Ok(file)
    }

    /// Appends `records`, which come after those written before, as one or more row groups.
    pub fn write(&mut self, records: &mut [Record], encoder: &mut Encoder) -> Result<(), Error> {
        self.rows += records.len() as u64;
        let written = records.chunks_mut(GROUP_ROWS).try_for_each(|it| self.row_group(it, encoder));
        written.map_err(Error::writing(&self.path))
    }

    fn row_group(&mut self, records: &mut [Record], encoder: &mut Encoder) -> Result<()> {
        let Encoder { processes, columns, compressor } = encoder;
        columns.resize_with(columns.len().max(self.columns.len()), Default::default);
        let mut row = RowWriter::new(columns, processes);
        for record in records.iter_mut() {
            row.append(record);
        }
        write_group(&mut self.file, &self.columns, (columns, records.len()), compressor)
    }

    /// Adds a key and its value to the footer.
    pub fn annotate(&mut self, key: &str, value: String) {
        self.file.append_key_value_metadata(KeyValue::new(key.into(), value));
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    /// Writes the footer, and waits for the disk to have it all.
    pub fn finish(mut self) -> Result<Written, Error> {
        self.file.finish().map_err(Error::writing(&self.path))?;
        self.file.inner().sync_data().map_err(Error::writing(&self.path))?;
        Ok(Written { table: self.table, bytes: self.bytes(), rows: self.rows, path: self.path })
    }
}

fn start(table: Table, columns: &[Column], file: File) -> Result<SerializedFileWriter<File>> {
    let start_ns = columns.iter().position(|column| column.name == "start_ns");
    let sorting = start_ns.filter(|_| !table.describes()).map(|index| {
        vec![SortingColumn { column_idx: index as i32, descending: false, nulls_first: false }]
    });
    let properties = WriterProperties::builder().set_sorting_columns(sorting);
    let mut file = begin(file, table.name(), columns, CREATOR, properties)?;
    file.append_key_value_metadata(KeyValue::new(VERSION_KEY.into(), FORMAT_VERSION.to_string()));
    Ok(file)
}

/// Begins a file of any table. `creator` is what comes before the version in `created_by`.
pub fn begin<W: Write + Send>(
    out: W,
    name: &str,
    columns: &[Column],
    creator: &str,
    properties: WriterPropertiesBuilder,
) -> Result<SerializedFileWriter<W>> {
    let field = |column: &Column| {
        let repetition = if column.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        Field::primitive_type_builder(column.name, physical(column.type_))
            .with_repetition(repetition)
            .with_logical_type((column.type_ == Type::Text).then_some(LogicalType::String))
            .build()
            .map(Arc::new)
    };
    let fields = columns.iter().map(field).collect::<Result<_>>()?;
    let schema = Field::group_type_builder(name).with_fields(fields).build()?;
    let for_pandas = KeyValue::new(pandas::KEY.into(), pandas::metadata(columns.iter().copied()));
    let properties = properties
        .set_created_by(format!("{creator}{} (build release)", env!("CARGO_PKG_VERSION")))
        .set_key_value_metadata(Some(vec![for_pandas]))
        .build();
    SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))
}

/// Writes the `rows` rows in `values` as a row group, and empties `values`.
pub fn write_group<W: Write + Send>(
    file: &mut SerializedFileWriter<W>,
    columns: &[Column],
    (values, rows): (&mut [ColumnWriter], usize),
    compressor: &mut Option<Compressor<'static>>,
) -> Result<()> {
    let compressor = match compressor {
        Some(compressor) => compressor,
        None => compressor.insert(Compressor::new(ZSTD_LEVEL)?),
    };
    compressor.include_checksum(true)?;
    let descriptors = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group()?;
    for ((values, column), descriptor) in values.iter_mut().zip(columns).zip(descriptors) {
        let (chunk, closed) = values.finish(rows, *column, descriptor, compressor)?;
        group.append_column(&chunk, closed)?;
    }
    group.close().map(drop)
}
