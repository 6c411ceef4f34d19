//! Reads the records of one file, in order.

use cupti_records::{Attributes, CallKind, Kind, Name, Needs, ProcessId, Record};

use super::column_reader::{ColumnReader, STRIDE};
use super::{Footer, physical};
use crate::Error;
use crate::schema::{AttributesJson, Cell, Column, Table, Visitor, walk};

/// A cursor in a file. It holds one row group's pages of the columns that are needed. A record is
/// built only when it is asked for, directly in the output vector.
#[derive(Debug)]
pub struct FileReader {
    table: Table,
    footer: Footer,
    needs: Needs,
    version: u32,
    /// The columns to read, each with its index in the file.
    wanted: Vec<(Column, usize)>,
    columns: Vec<ColumnReader>,
    /// The position of `start_ns` in `columns`, unless the rows are descriptions.
    start: Option<usize>,
    /// The positions of `duration_ns` and `kind`, if short calls are to be passed over.
    short_calls: Option<(usize, usize)>,
    next_group: usize,
    /// Rows of the current row group that are yet to be decoded.
    rows_left: usize,
    /// The current row of the stride, and the stride's length.
    row: usize,
    rows: usize,
    attributes: AttributesJson,
}

impl FileReader {
    /// A reader that is positioned before the first row.
    pub fn new(table: Table, footer: Footer, needs: &Needs) -> Result<Self, Error> {
        let needs = if table.is_essential() { Needs::ALL } else { needs.clone() };
        let version = footer.own_version()?;
        let stored = footer.metadata.file_metadata().schema_descr().columns();
        let locate = |column: Column| {
            let index = stored.iter().position(|it| {
                (it.name(), it.physical_type(), it.max_def_level())
                    == (column.name, physical(column.type_), column.nullable.into())
            });
            let lacks = || format!("it lacks the column `{}` of `{}`", column.name, table.name());
            Ok((column, index.ok_or_else(|| Error::damaged(&footer.path, lacks()))?))
        };
        let wanted = table.columns(&needs, version).into_iter().filter(|column| !column.derived);
        let wanted: Vec<_> = wanted.map(locate).collect::<Result<_, _>>()?;
        let position = |name| wanted.iter().position(|(column, _)| column.name == name);
        let skips_calls = table.kind == Kind::ApiCall && needs.min_call_ns > 0;
        Ok(Self {
            start: position("start_ns").filter(|_| !table.describes()),
            short_calls: position("duration_ns").zip(position("kind")).filter(|_| skips_calls),
            table,
            footer,
            needs,
            version,
            wanted,
            columns: Vec::new(),
            next_group: 0,
            rows_left: 0,
            row: 0,
            rows: 0,
            attributes: AttributesJson::default(),
        })
    }

    /// Every record of a small file.
    pub fn read_all(table: Table, footer: Footer) -> Result<Vec<Record>, Error> {
        let (mut reader, mut records) = (Self::new(table, footer, &Needs::ALL)?, Vec::new());
        while reader.advance(&mut 0)?.is_some() {
            reader.read(&mut records)?;
        }
        Ok(records)
    }

    /// Closes the file descriptor. From then on the file is reopened for each row group.
    pub fn close(&mut self) {
        self.footer.close();
    }

    /// Moves to the next row that is needed and returns its start, or `None` at the end of the
    /// file. Adds the number of rows that it passed to `moved`.
    #[inline]
    pub fn advance(&mut self, moved: &mut u64) -> Result<Option<i64>, Error> {
        // The very first row is kept, since a report counts its times from the first event.
        let mut is_first = self.next_group == 0;
        loop {
            self.row += 1;
            if self.row >= self.rows && !self.next_stride()? {
                return Ok(None);
            }
            *moved += 1;
            if (is_first && self.next_group == 1) || !self.is_short_call() {
                // An instant before 1970 is ordered as if at its first nanosecond.
                return Ok(Some(self.start.map_or(i64::MIN, |start| self.integer(start).max(1))));
            }
            is_first = false;
        }
    }

    #[inline]
    fn integer(&self, position: usize) -> i64 {
        self.columns[position].get(self.row).unwrap_or_default()
    }

    #[inline]
    fn is_short_call(&self) -> bool {
        use CallKind::{Copy, Memory, Sync};
        self.short_calls.is_some_and(|(duration, kind)| {
            self.integer(duration) < self.needs.min_call_ns
                && !matches!(self.columns[kind].get(self.row), Some(Sync | Copy | Memory))
        })
    }

    /// Appends the record of the current row to `records`.
    #[inline]
    pub fn read(&mut self, records: &mut Vec<Record>) -> Result<(), Error> {
        let mut row = RowReader::new(
            &self.columns,
            self.row,
            &self.needs,
            self.version,
            &mut self.attributes,
        );
        self.table.push_blank(records, || row.first_text());
        records.last_mut().into_iter().for_each(|record| walk(record, &mut row));
        row.invalid.map_or(Ok(()), |position| Err(self.damaged_column(position)))
    }

    /// The record of the current row, as far as it can be read.
    pub fn peek(&self) -> Record {
        let (mut record, mut attributes) = (self.table.blank(Name::default), Default::default());
        walk(
            &mut record,
            &mut RowReader::new(
                &self.columns,
                self.row,
                &self.needs,
                self.version,
                &mut attributes,
            ),
        );
        record
    }

    #[cold]
    fn next_stride(&mut self) -> Result<bool, Error> {
        while self.rows_left == 0 {
            let Some(&extent) = self.footer.extents.get(self.next_group) else { return Ok(false) };
            if extent.is_needed(self.table, &self.needs) {
                self.open_group(extent.rows)?;
            }
            self.next_group += 1;
        }
        (self.row, self.rows) = (0, self.rows_left.min(STRIDE));
        self.rows_left -= self.rows;
        let failed = self.columns.iter_mut().position(|it| it.advance(self.rows).is_none());
        failed.map_or(Ok(true), |position| Err(self.damaged_column(position)))
    }

    fn open_group(&mut self, rows: usize) -> Result<(), Error> {
        self.columns.clear();
        let chunks = self.footer.metadata.row_group(self.next_group).columns();
        for (position, &(column, index)) in self.wanted.iter().enumerate() {
            let chunk = chunks.get(index).ok_or_else(|| self.damaged_column(position))?;
            let reader = ColumnReader::open(self.footer.read_chunk(chunk)?, chunk, column, rows);
            self.columns.push(reader.ok_or_else(|| self.damaged_column(position))?);
        }
        self.rows_left = rows;
        Ok(())
    }

    #[cold]
    fn damaged_column(&self, position: usize) -> Error {
        let name = self.wanted[position].0.name;
        Error::damaged(&self.footer.path, format!("its column `{name}` cannot be decoded"))
    }
}

/// Fills in the fields of a record from one row of the columns.
struct RowReader<'a> {
    columns: &'a [ColumnReader],
    needs: &'a Needs,
    version: u32,
    attributes: &'a mut AttributesJson,
    row: usize,
    next: usize,
    /// A column that held an impossible value.
    invalid: Option<usize>,
}

impl<'a> RowReader<'a> {
    #[inline(always)]
    fn new(
        columns: &'a [ColumnReader],
        row: usize,
        needs: &'a Needs,
        version: u32,
        attributes: &'a mut AttributesJson,
    ) -> Self {
        Self { columns, needs, version, attributes, row, next: 0, invalid: None }
    }

    /// The text in the first column, where tables have their `name`. Building the blank record with
    /// it avoids the reference counting for an empty name that would be replaced at once.
    #[inline(always)]
    fn first_text(&self) -> Name {
        self.columns[0].get(self.row).unwrap_or_default()
    }
}

impl Visitor for RowReader<'_> {
    const READS: bool = true;

    #[inline(always)]
    fn needs(&self) -> &Needs {
        self.needs
    }

    #[inline(always)]
    fn has_version(&self, version: u32) -> bool {
        version <= self.version
    }

    #[inline(always)]
    fn field<T: Cell>(&mut self, _: &'static str, value: &mut T) {
        self.next += 1;
        if self.columns[self.next - 1].load(self.row, value).is_none() {
            self.reject();
        }
    }

    #[inline(always)]
    fn skips_if_null(&mut self, columns: usize) -> bool {
        let is_null = self.columns[self.next].is_null(self.row);
        self.next += if is_null { columns } else { 0 };
        is_null
    }

    fn derived<T: Cell>(&mut self, _: &'static str, _: impl FnOnce() -> T) {}

    fn identity(&mut self, _: ProcessId) {}

    #[inline(always)]
    fn attributes(&mut self, attributes: &mut Attributes) {
        let mut text = None::<Name>;
        self.field("attributes", &mut text);
        match text.map(|text| self.attributes.parse(text)) {
            Some(Some(stored)) => *attributes = stored,
            Some(None) => self.reject(),
            None => {}
        }
    }

    #[inline(always)]
    fn reject(&mut self) {
        self.invalid = Some(self.next - 1);
    }
}
