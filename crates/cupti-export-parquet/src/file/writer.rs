//! Writes records, in order, to one file.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use cupti_records::{Attributes, Needs, Process, ProcessId, Record};
use foldhash::HashMap;
use parquet::basic::{LogicalType, Repetition};
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Field;
use zstd::bulk::Compressor;

use super::column_writer::ColumnWriter;
use super::{CREATOR, GROUP_ROWS, ID_KEY, VERSION_KEY, physical};
use crate::layout::{FileId, Layout};
use crate::schema::{AttributesJson, Cell, Column, Put, Table, Type, Visitor, walk};
use crate::{Error, FORMAT_VERSION};

const ZSTD_LEVEL: i32 = 3;

/// What the files of one writer share: its processes, and working memory.
#[derive(Default)]
pub struct Encoder {
    pub processes: HashMap<ProcessId, Process>,
    columns: Vec<ColumnWriter>,
    compressor: Option<Compressor<'static>>,
}

/// A file that is whole and synced.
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
        let attributes = AttributesJson::default();
        let mut row = RowWriter { columns, next: 0, processes, process: None, attributes };
        for record in records.iter_mut() {
            row.next = 0;
            walk(record, &mut row);
        }

        let compressor = match compressor {
            Some(compressor) => compressor,
            None => compressor.insert(Compressor::new(ZSTD_LEVEL)?),
        };
        compressor.include_checksum(true)?;
        let descriptors = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for ((values, column), descriptor) in columns.iter_mut().zip(&self.columns).zip(descriptors)
        {
            let (chunk, closed) = values.finish(records.len(), *column, descriptor, compressor)?;
            group.append_column(&chunk, closed)?;
        }
        group.close().map(drop)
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
    let field = |column: &Column| {
        let repetition = if column.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        Field::primitive_type_builder(column.name, physical(column.type_))
            .with_repetition(repetition)
            .with_logical_type((column.type_ == Type::Text).then_some(LogicalType::String))
            .build()
            .map(Arc::new)
    };
    let fields = columns.iter().map(field).collect::<Result<_>>()?;
    let schema = Field::group_type_builder(table.name()).with_fields(fields).build()?;

    let start_ns = columns.iter().position(|column| column.name == "start_ns");
    let sorting = start_ns.filter(|_| !table.describes()).map(|index| {
        vec![SortingColumn { column_idx: index as i32, descending: false, nulls_first: false }]
    });
    let version = KeyValue::new(VERSION_KEY.into(), FORMAT_VERSION.to_string());
    let properties = WriterProperties::builder()
        .set_created_by(format!("{CREATOR}{} (build release)", env!("CARGO_PKG_VERSION")))
        .set_key_value_metadata(Some(vec![version]))
        .set_sorting_columns(sorting)
        .build();
    SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))
}

/// Appends the fields of a record to the columns of a row group.
struct RowWriter<'a> {
    columns: &'a mut [ColumnWriter],
    next: usize,
    processes: &'a HashMap<ProcessId, Process>,
    /// The process of the row before.
    process: Option<&'a Process>,
    attributes: AttributesJson,
}

impl RowWriter<'_> {
    #[inline(always)]
    fn column(&mut self) -> &mut ColumnWriter {
        self.next += 1;
        &mut self.columns[self.next - 1]
    }
}

impl Visitor for RowWriter<'_> {
    #[inline(always)]
    fn field<T: Cell>(&mut self, _: &'static str, value: &mut T) {
        value.put(self.column());
    }

    #[inline(always)]
    fn derived<T: Cell>(&mut self, _: &'static str, value: impl FnOnce() -> T) {
        value().put(self.column());
    }

    #[inline(always)]
    fn identity(&mut self, id: ProcessId) {
        let process = self.process.filter(|it| it.id == id).or_else(|| self.processes.get(&id));
        self.process = process;
        match process {
            Some(process) => self.column().text(&process.host),
            None => self.column().null(),
        }
        process.and_then(|it| it.rank).put(self.column());
        process.map(|it| it.pid).put(self.column());
    }

    #[inline(always)]
    fn attributes(&mut self, attributes: &mut Attributes) {
        self.attributes.show(attributes).put(&mut self.columns[self.next]);
        self.next += 1;
    }
}
