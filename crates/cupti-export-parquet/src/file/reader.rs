//! Reads the records of one file, in order.

use cupti_records::{Attributes, Name, Needs, ProcessId, Record};

use super::column_reader::{ColumnReader, STRIDE};
use super::{Footer, physical};
use crate::Error;
use crate::schema::{AttributesJson, Cell, Column, Table, Visitor, walk};

/// A position in a file. It holds one row group's pages of the columns that are needed.
#[derive(Debug)]
pub struct FileReader {
    table: Table,
    footer: Footer,
    needs: Needs,
    /// The columns to read, each with its index in the file.
    wanted: Vec<(Column, usize)>,
    columns: Vec<ColumnReader>,
    next_group: usize,
    /// Rows of the current row group that are yet to be read.
    rows_left: usize,
    attributes: AttributesJson,
}

impl FileReader {
    pub fn new(table: Table, footer: Footer, needs: &Needs) -> Result<Self, Error> {
        let needs = if table.is_essential() { Needs::ALL } else { needs.clone() };
        let stored = footer.metadata.file_metadata().schema_descr().columns();
        let locate = |column: Column| {
            let index = stored.iter().position(|it| {
                (it.name(), it.physical_type(), it.max_def_level())
                    == (column.name, physical(column.type_), column.nullable.into())
            });
            let lacks = || format!("it lacks the column `{}` of `{}`", column.name, table.name());
            Ok((column, index.ok_or_else(|| Error::damaged(&footer.path, lacks()))?))
        };
        let wanted = table.columns(&needs).into_iter().filter(|column| !column.derived);
        let wanted = wanted.map(locate).collect::<Result<_, _>>()?;
        let (columns, attributes) = Default::default();
        Ok(Self { table, footer, needs, wanted, columns, next_group: 0, rows_left: 0, attributes })
    }

    /// Every record of a small file.
    pub fn read_all(table: Table, footer: Footer) -> Result<Vec<Record>, Error> {
        let (mut reader, mut records) = (Self::new(table, footer, &Needs::ALL)?, Vec::new());
        while reader.read(&mut records)? {}
        Ok(records)
    }

    /// Appends the next few records to `records`, or returns false at the end of the file.
    pub fn read(&mut self, records: &mut Vec<Record>) -> Result<bool, Error> {
        while self.rows_left == 0 {
            let Some(&extent) = self.footer.extents.get(self.next_group) else { return Ok(false) };
            if extent.overlaps(self.needs.window) {
                self.open_group(extent.rows)?;
            }
            self.next_group += 1;
        }
        let rows = self.rows_left.min(STRIDE);
        self.rows_left -= rows;
        if let Some(index) = self.columns.iter_mut().position(|it| it.advance(rows).is_none()) {
            return Err(self.damaged_column(index));
        }

        let (columns, needs, attributes) = (&self.columns, &self.needs, &mut self.attributes);
        let mut reader = RowReader { columns, needs, attributes, row: 0, next: 0, invalid: None };
        for row in 0..rows {
            (reader.row, reader.next) = (row, 0);
            walk(records.push_mut(self.table.blank()), &mut reader);
        }
        reader.invalid.map_or(Ok(true), |index| Err(self.damaged_column(index)))
    }

    fn open_group(&mut self, rows: usize) -> Result<(), Error> {
        self.columns.clear();
        let chunks = self.footer.metadata.row_group(self.next_group).columns();
        for (position, &(column, index)) in self.wanted.iter().enumerate() {
            let open = |chunk| ColumnReader::open(&self.footer.file, chunk, column, rows);
            let reader = chunks.get(index).and_then(open);
            self.columns.push(reader.ok_or_else(|| self.damaged_column(position))?);
        }
        self.rows_left = rows;
        Ok(())
    }

    fn damaged_column(&self, position: usize) -> Error {
        let name = self.wanted[position].0.name;
        Error::damaged(&self.footer.path, format!("its column `{name}` cannot be decoded"))
    }
}

/// Fills in the fields of a record from one row of the columns.
struct RowReader<'a> {
    columns: &'a [ColumnReader],
    needs: &'a Needs,
    attributes: &'a mut AttributesJson,
    row: usize,
    next: usize,
    /// A column that held an impossible value.
    invalid: Option<usize>,
}

impl Visitor for RowReader<'_> {
    const READS: bool = true;

    #[inline(always)]
    fn needs(&self) -> &Needs {
        self.needs
    }

    #[inline(always)]
    fn field<T: Cell>(&mut self, _: &'static str, value: &mut T) {
        self.next += 1;
        match self.columns[self.next - 1].get(self.row % STRIDE) {
            Some(stored) => *value = stored,
            None => self.reject(),
        }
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

    fn reject(&mut self) {
        self.invalid = Some(self.next - 1);
    }
}
