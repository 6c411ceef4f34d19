//! Gathers one of a dataset's tables from a stream.

use cupti_records::{Kind, Kinds, Needs, Process, ProcessId, Record};
use foldhash::HashMap;

use super::Column;
use crate::FORMAT_VERSION;
use crate::file::RowWriter;
use crate::schema::Table;

/// The columns that a dataset would have for one kind of record.
#[derive(Debug)]
pub struct RecordColumns {
    table: Table,
    columns: Vec<Column>,
    processes: HashMap<ProcessId, Process>,
}

impl RecordColumns {
    /// The names of a dataset's tables.
    pub fn tables() -> impl Iterator<Item = &'static str> {
        Table::ALL.iter().map(|table| table.name())
    }

    /// Empty columns for the table with this name, or `None` if there is no such table.
    pub fn new(table: &str) -> Option<Self> {
        let table = *Table::ALL.iter().find(|it| it.name() == table)?;
        let declared = table.columns(&Needs::ALL, FORMAT_VERSION).into_iter();
        let columns =
            Vec::from_iter(declared.map(|it| Column::new(it.name, it.type_, it.nullable)));
        Some(Self { table, columns, processes: HashMap::default() })
    }

    /// Leaves out, from now on, the columns whose name fails `test`.
    pub fn retain(&mut self, test: impl Fn(&str) -> bool) {
        self.columns.iter_mut().for_each(|column| column.is_skipped |= !test(column.name()));
    }

    /// The records and fields that a source must yield to fill these columns.
    pub fn needs(&self) -> Needs {
        let mut needs = Needs::ALL;
        needs.kinds = Kinds::of(&[self.table.kind, Kind::Process]);
        needs
    }

    /// Adds a row for each of the `records` that belongs in the table. They are left as they were.
    pub fn append(&mut self, records: &mut [Record]) {
        for record in records.iter() {
            if let Record::Process(process) = record {
                self.processes.insert(process.id, process.clone());
            }
        }
        let mut row = RowWriter::new(&mut self.columns, &self.processes);
        for record in records.iter_mut().filter(|record| record.kind() == self.table.kind) {
            row.append(record);
        }
    }

    /// Takes the rows so far.
    pub fn take(&mut self) -> Vec<Column> {
        self.columns.iter_mut().filter(|column| !column.is_skipped).map(Column::take).collect()
    }
}
