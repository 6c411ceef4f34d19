//! Stores a writer's frames and stacks. Each is stored once, and is kept for as long as a record
//! may refer to it.
//!
//! A process makes thousands of them at its start, and only a few afterwards. To avoid a tiny file
//! at every commit, the newest rows of each table are *current*: they are in one file that each
//! commit replaces. Once there are enough of them, or their process has ended, they move to a file
//! that is never replaced.
//!
//! Such a file does not expire with its commit. [`StackFiles`] says how long it stays.

use std::collections::BTreeMap;

use cupti_records::{ProcessId, Record};

use super::part::Part;
use super::stack_files::StackFiles;
use crate::Error;
use crate::file::{Encoder, FileWriter, GROUP_ROWS, Written};
use crate::layout::{FileId, Layout};
use crate::schema::{Table, order};

/// At a commit, this many rows are enough to get a file of their own.
const MIN_FILE_ROWS: usize = 2048;
/// The most current rows that a flight recorder has in a table after a commit.
const MAX_CURRENT: usize = 8 * MIN_FILE_ROWS;
/// The most rows of a table in memory between commits.
const MAX_BUFFERED: usize = GROUP_ROWS;

pub(super) struct CallStacks {
    /// Whether running processes need separate files, which can expire separately.
    expires: bool,
    tables: BTreeMap<Table, Rows>,
}

#[derive(Default)]
struct Rows {
    /// By process, and then by id.
    records: BTreeMap<ProcessId, BTreeMap<i64, Record>>,
    count: usize,
    /// How many rows the file of current ones has.
    stored: usize,
    changed: bool,
}

/// Where rows go when they stop being current.
pub(super) struct Output<'a> {
    pub part: &'a mut Part,
    pub files: &'a mut StackFiles,
    pub encoder: &'a mut Encoder,
}

impl CallStacks {
    pub fn new(expires: bool) -> Self {
        Self { expires, tables: BTreeMap::new() }
    }

    pub fn insert(
        &mut self,
        table: Table,
        record: &Record,
        mut out: Output<'_>,
    ) -> Result<(), Error> {
        out.files.running.insert(record.process().0);
        let rows = self.tables.entry(table).or_default();
        rows.insert(record.clone());
        rows.changed = true;
        if rows.count >= MAX_BUFFERED {
            rows.move_out_due_rows(table, self.expires, &mut out)
        } else {
            Ok(())
        }
    }

    /// Reloads the current rows of `table` that were stored before the writer was resumed.
    pub fn restore(&mut self, table: Table, records: &[Record]) {
        let rows = self.tables.entry(table).or_default();
        records.iter().for_each(|record| rows.insert(record.clone()));
        rows.stored = rows.count;
    }

    pub fn changed(&self) -> bool {
        self.tables.values().any(|rows| rows.changed)
    }

    /// Moves rows to permanent files where that is due. Then stages a file of current rows, called
    /// `id`, in each table that has changed.
    pub fn stage(
        &mut self,
        layout: &Layout,
        id: &FileId,
        mut out: Output<'_>,
    ) -> Result<Vec<Written>, Error> {
        let mut written = Vec::new();
        for (&table, rows) in &mut self.tables {
            rows.move_out_due_rows(table, self.expires, &mut out)?;
            if std::mem::take(&mut rows.changed) && rows.count + rows.stored > 0 {
                let mut file = FileWriter::stage(layout, table, id)?;
                let current = rows.records.values().flat_map(BTreeMap::values).cloned();
                file.write(&mut sorted(current), out.encoder)?;
                written.push(file.finish()?);
                rows.stored = rows.count;
            }
        }
        Ok(written)
    }
}

impl Rows {
    fn insert(&mut self, record: Record) {
        let id = match &record {
            Record::Frame(frame) => frame.id.0,
            Record::Stack(stack) => stack.id.0,
            other => unreachable!("a {} is no frame or stack", other.kind()),
        };
        let own = self.records.entry(record.process()).or_default();
        self.count += usize::from(own.insert(id.get(), record).is_none());
    }

    /// Moves rows to permanent files: those of processes that have ended, and any others that are
    /// enough for a file.
    fn move_out_due_rows(
        &mut self,
        table: Table,
        expires: bool,
        out: &mut Output<'_>,
    ) -> Result<(), Error> {
        let all = Vec::from_iter(self.records.keys().copied());
        let (mut running, ended): (Vec<_>, Vec<_>) =
            all.iter().partition(|process| out.files.running.contains(&process.0));
        if !expires && self.count >= MIN_FILE_ROWS {
            return self.move_out(table, &all, out);
        }
        self.move_out(table, &ended, out)?;
        running.sort_by_key(|process| self.records[process].len());
        while let Some(largest) =
            running.pop_if(|it| self.records[it].len() >= MIN_FILE_ROWS || self.count > MAX_CURRENT)
        {
            self.move_out(table, &[largest], out)?;
        }
        Ok(())
    }

    /// Moves all the rows of `processes` to one file.
    fn move_out(
        &mut self,
        table: Table,
        processes: &[ProcessId],
        out: &mut Output<'_>,
    ) -> Result<(), Error> {
        if processes.is_empty() {
            return Ok(());
        }
        let rows = processes.iter().map(|id| (id.0, self.records[id].len() as u64)).collect();
        let leaving = processes.iter().filter_map(|process| self.records.remove(process));
        let records = sorted(leaving.flat_map(BTreeMap::into_values));
        (self.count, self.changed) = (self.count - records.len(), true);
        out.files.add(table, out.part.write_file(table, records, out.encoder)?, rows);
        Ok(())
    }
}

fn sorted(records: impl Iterator<Item = Record>) -> Vec<Record> {
    let mut records = Vec::from_iter(records);
    records.sort_by_key(order);
    records
}
