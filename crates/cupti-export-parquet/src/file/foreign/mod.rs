//! Reads a file that another program wrote, through `parquet`'s own reader, a page at a time.
//!
//! Columns are found by name. One that is absent or null leaves its field at the default, except
//! that a row must have its times, and a frame or a stack its ids.

mod column;

use std::collections::BTreeMap;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use cupti_records::{Attributes, Interner, Name, Needs, Process, ProcessId, Record};
use parquet::column::reader::ColumnReader;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};

use self::column::{ForeignColumn, Value};
use crate::schema::{AttributesJson, Cell, Column, Table, Visitor, walk};
use crate::{Error, FORMAT_VERSION};

/// How many rows are read together.
const STRIDE: usize = 1024;

pub struct ForeignReader {
    table: Table,
    path: PathBuf,
    needs: Needs,
    file: SerializedFileReader<File>,
    /// The table's columns that are needed, each with the file's if it has one.
    columns: Vec<(Column, Option<ForeignColumn>)>,
    /// The current row group's readers, one for each needed column that the file has.
    readers: Vec<ColumnReader>,
    next_group: usize,
    rows_left: usize,
    names: Interner,
    attributes: AttributesJson,
    /// How many rows were left out, by the column that had an invalid value.
    pub rejected: BTreeMap<&'static str, u64>,
}

/// Whether a row needs this column, because no default can replace it.
fn is_required(table: Table, column: Column) -> bool {
    let is_time = !table.describes() && matches!(column.name, "start_ns" | "duration_ns");
    (is_time && !column.derived) || (is_call_stack_id(table, column) && !column.nullable)
}

/// Whether the column holds the ids of frames or of stacks.
fn is_call_stack_id(table: Table, column: Column) -> bool {
    matches!(column.name, "stack_id" | "replay_stack_id" | "frame_id" | "user_frame_id")
        || (table.is_call_stacks() && column.name == "parent_id")
}

impl ForeignReader {
    pub fn open(table: Table, path: &Path, needs: &Needs) -> Result<Self, Error> {
        let needs = if table.is_essential() { Needs::ALL } else { needs.clone() };
        let file = File::open(path).map_err(Error::reading(path))?;
        let file = catch_panics(path, || SerializedFileReader::new(file))?;
        let stored = file.metadata().file_metadata().schema_descr().columns();
        let locate = |column: Column| {
            let is_read = !column.derived || matches!(column.name, "host" | "rank" | "pid");
            let found = stored.iter().enumerate().find(|(_, it)| {
                is_read && it.path().parts() == [column.name] && it.max_rep_level() == 0
            });
            (column, found.map(|(index, it)| ForeignColumn::new(index, it, column.type_)))
        };
        let columns = Vec::from_iter(table.columns(&needs, FORMAT_VERSION).into_iter().map(locate));
        let is_required = |column: Column| {
            is_required(table, column) || (table.describes() && column.name == "process_id")
        };
        if let Some((column, _)) =
            columns.iter().find(|(it, found)| found.is_none() && is_required(*it))
        {
            let reason = format!("it lacks the column `{}` of `{}`", column.name, table.name());
            return Err(Error::Unfit { path: path.into(), reason });
        }
        let (readers, names, attributes, rejected) = Default::default();
        let (path, next_group, rows_left) = (path.into(), 0, 0);
        Ok(Self {
            table,
            path,
            needs,
            file,
            columns,
            readers,
            next_group,
            rows_left,
            names,
            attributes,
            rejected,
        })
    }

    /// Appends some more rows to `records`, or returns false at the end of the file. What the rows
    /// say of their processes goes to `processes`.
    pub fn read(
        &mut self,
        records: &mut Vec<Record>,
        mut processes: Option<&mut BTreeMap<ProcessId, Process>>,
    ) -> Result<bool, Error> {
        let path = self.path.clone();
        let rows = catch_panics(&path, || self.next_stride())?;
        let is_wrong = |it: &ForeignColumn| it.values.contains(&Value::WrongType);
        let mut read_back = self.columns.iter().filter(|(column, _)| !column.derived);
        if let Some((column, _)) = read_back.find(|(_, it)| it.as_ref().is_some_and(is_wrong)) {
            let type_ = format!("{:?}", column.type_).to_lowercase();
            let reason = format!("its column `{}` must have the type {type_}", column.name);
            return Err(Error::Unfit { path, reason });
        }
        for row in 0..rows {
            let mut record = self.table.blank(Name::default);
            let mut visitor = Row {
                table: self.table,
                columns: &self.columns,
                needs: &self.needs,
                attributes: &mut self.attributes,
                processes: processes.as_deref_mut(),
                row,
                next: 0,
                invalid: None,
            };
            walk(&mut record, &mut visitor);
            match visitor.invalid {
                Some(column) => *self.rejected.entry(column).or_default() += 1,
                None => records.push(record),
            }
        }
        Ok(rows > 0)
    }

    /// The ways in which the rows that were read may be inexact, each worded to follow the table's
    /// name.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let listed = |picks: fn(&(Column, Option<ForeignColumn>)) -> bool| {
            let picked = self.columns.iter().filter(|it| !it.0.derived && picks(it));
            let names = Vec::from_iter(picked.map(|(column, _)| column.name));
            (!names.is_empty()).then(|| names.join(", "))
        };
        // A missing `weight` is no caveat: before version 4 there was no such column.
        let absent = listed(|(it, found)| found.is_none() && !it.nullable && it.name != "weight");
        let rounded = listed(|(_, found)| found.as_ref().is_some_and(|it| it.is_rounded));
        let absent = absent.map(|names| format!("lacks the columns {names}"));
        absent.into_iter().chain(rounded.map(|names| format!("has rounded floats for {names}")))
    }

    /// Loads the next rows into the columns, and says how many they are.
    fn next_stride(&mut self) -> Result<usize, ParquetError> {
        while self.rows_left == 0 {
            if self.next_group == self.file.num_row_groups() {
                return Ok(0);
            }
            let group = self.file.get_row_group(self.next_group)?;
            let found = self.columns.iter().filter_map(|(_, found)| found.as_ref());
            self.readers =
                found.map(|it| group.get_column_reader(it.index)).collect::<Result<_, _>>()?;
            self.rows_left = group.metadata().num_rows().try_into()?;
            self.next_group += 1;
        }
        let rows = self.rows_left.min(STRIDE);
        self.rows_left -= rows;
        let found = self.columns.iter_mut().filter_map(|(_, found)| found.as_mut());
        for (column, reader) in found.zip(&mut self.readers) {
            column.read(reader, rows, &mut self.names)?;
        }
        Ok(rows)
    }
}

/// Runs `step` and turns a panic into an error, because `parquet`'s reader may panic on a damaged
/// file.
fn catch_panics<T>(
    path: &Path,
    step: impl FnOnce() -> Result<T, ParquetError>,
) -> Result<T, Error> {
    let outcome = catch_unwind(AssertUnwindSafe(step));
    outcome
        .map_err(|_| Error::damaged(path, "it cannot be decoded"))?
        .map_err(Error::decoding(path))
}

/// Fills in the fields of a record from one row of the columns.
struct Row<'a> {
    table: Table,
    columns: &'a [(Column, Option<ForeignColumn>)],
    needs: &'a Needs,
    attributes: &'a mut AttributesJson,
    processes: Option<&'a mut BTreeMap<ProcessId, Process>>,
    row: usize,
    next: usize,
    /// The first column that held an impossible value.
    invalid: Option<&'static str>,
}

impl Row<'_> {
    /// The value of the next column: `Ok(None)` if it is absent or null.
    fn take<T: Cell>(&mut self) -> Result<Option<T>, ()> {
        self.next += 1;
        let (column, Some(found)) = &self.columns[self.next - 1] else { return Ok(None) };
        match found.values[self.row] {
            Value::Null => Ok(None),
            // A rounded id may be that of another stack, and would name a wrong line.
            Value::Bits(_) if found.is_rounded && is_call_stack_id(self.table, *column) => Ok(None),
            Value::Bits(bits) => T::get(bits, &found.texts).map(Some).ok_or(()),
            Value::Impossible | Value::WrongType => Err(()),
        }
    }
}

impl Visitor for Row<'_> {
    const READS: bool = true;

    fn needs(&self) -> &Needs {
        self.needs
    }

    fn field<T: Cell>(&mut self, _: &'static str, value: &mut T) {
        match self.take() {
            Ok(Some(stored)) => *value = stored,
            Ok(None) if !is_required(self.table, self.columns[self.next - 1].0) => {}
            _ => self.reject(),
        }
    }

    fn derived<T: Cell>(&mut self, _: &'static str, _: impl FnOnce() -> T) {
        self.next += 1;
    }

    fn identity(&mut self, id: ProcessId) {
        if self.processes.as_ref().is_none_or(|known| known.contains_key(&id)) {
            self.next += 3;
            return;
        }
        let host: Option<Name> = self.take().unwrap_or_default();
        let (rank, pid) = (self.take().unwrap_or_default(), self.take().unwrap_or_default());
        // Without `process_id` all rows have one id, whichever rank they are from.
        if let Some(known) = self.processes.as_mut().filter(|_| id != ProcessId(0))
            && (rank.is_some() || pid.is_some())
        {
            let mut process = Process::new(id, host.unwrap_or_default(), pid.unwrap_or(0), 0);
            process.rank = rank;
            known.insert(id, process);
        }
    }

    fn attributes(&mut self, attributes: &mut Attributes) {
        match self.take::<Name>().map(|text| text.map(|text| self.attributes.parse(text))) {
            Ok(Some(Some(stored))) => *attributes = stored,
            Ok(None) => {}
            _ => self.reject(),
        }
    }

    fn reject(&mut self) {
        self.invalid.get_or_insert(self.columns[self.next - 1].0.name);
    }
}
