//! A writer's current descriptions, in bounded memory.
//!
//! Each table of descriptions is one file, which is replaced whenever a row changes, so that a join
//! finds exactly one row for a process or a device. When there are too many rows, some move to a
//! file of the part that is being written. That file is never replaced, and expires with the part.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{Name, ProcessId, Record};

use super::part::Part;
use crate::Error;
use crate::file::{Encoder, FileWriter, Written};
use crate::layout::{FileId, Layout};
use crate::schema::Table;

/// The most current rows of one table.
const MAX_ROWS: usize = 8192;
/// The rows of processes that have ended move once there are this many such processes.
const MAX_ENDED: usize = 1024;

#[derive(Default)]
pub(super) struct Descriptions {
    tables: BTreeMap<Table, Rows>,
    pub ended: BTreeSet<ProcessId>,
    /// Ended processes whose rows have moved. The part may still have records of theirs to encode.
    moved: BTreeSet<ProcessId>,
    serial: u64,
}

#[derive(Default)]
struct Rows {
    /// Each record has the serial number of its latest update.
    records: BTreeMap<(ProcessId, i64, Option<Name>), (u64, Record)>,
    changed: bool,
}

impl Descriptions {
    pub fn insert(
        &mut self,
        table: Table,
        record: &Record,
        part: &mut Part,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let (id, name) = match record {
            Record::Thread(it) => (it.id.0, None),
            Record::Device(it) => (it.ordinal.into(), None),
            Record::Context(it) => (it.id.into(), None),
            Record::Stream(it) => (it.id.into(), None),
            Record::Metric(it) => (0, Some(it.name.clone())),
            Record::Communicator(it) => (it.device.map_or(-1, i64::from), Some(it.name.clone())),
            _ => (0, None),
        };
        if let Record::Process(process) = record {
            encoder.processes.insert(process.id, process.clone());
            self.ended.remove(&process.id);
            self.moved.remove(&process.id);
        }
        self.serial += 1;
        let rows = self.tables.entry(table).or_default();
        let key = (record.process(), id, name);
        let replaced = rows.records.insert(key, (self.serial, record.clone()));
        rows.changed |= replaced.is_none_or(|(_, replaced)| replaced != *record);
        if rows.records.len() <= MAX_ROWS {
            return Ok(());
        }
        // Move out the middle half. A program's first threads and streams tend to be long-lived,
        // and its newest are probably in use.
        let mut serials = Vec::from_iter(rows.records.values().map(|(serial, _)| *serial));
        serials.sort_unstable();
        let middle = serials[MAX_ROWS / 4]..serials[3 * MAX_ROWS / 4];
        rows.move_out(table, |_, serial| middle.contains(&serial), part, encoder)
    }

    /// Takes note that `process` has ended.
    #[cold]
    pub fn end(
        &mut self,
        process: ProcessId,
        part: &mut Part,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        self.ended.insert(process);
        if self.ended.len() >= MAX_ENDED {
            for (&table, rows) in &mut self.tables {
                rows.move_out(table, |process, _| self.ended.contains(&process), part, encoder)?;
            }
            self.moved.append(&mut self.ended);
        }
        Ok(())
    }

    /// Removes from `encoder` the processes whose rows have moved. Call it once their part is
    /// written.
    pub fn release_processes(&mut self, encoder: &mut Encoder) {
        std::mem::take(&mut self.moved).iter().for_each(|id| _ = encoder.processes.remove(id));
    }

    pub fn changed(&self) -> bool {
        self.tables.values().any(|rows| rows.changed)
    }

    /// Stages a file called `id` in each table that is out of date.
    pub fn stage(
        &mut self,
        layout: &Layout,
        id: &FileId,
        encoder: &mut Encoder,
    ) -> Result<Vec<Written>, Error> {
        let mut written = Vec::new();
        for (&table, rows) in self.tables.iter_mut().filter(|(_, rows)| rows.changed) {
            let mut records = Vec::from_iter(rows.records.values().map(|(_, it)| it.clone()));
            let mut file = FileWriter::stage(layout, table, id)?;
            file.write(&mut records, encoder)?;
            written.push(file.finish()?);
            rows.changed = false;
        }
        Ok(written)
    }
}

impl Rows {
    /// Moves to `part` the rows for which `leaves`, given their process and serial number, returns
    /// true.
    fn move_out(
        &mut self,
        table: Table,
        leaves: impl Fn(ProcessId, u64) -> bool,
        part: &mut Part,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let leaving = self.records.extract_if(.., |key, (serial, _)| leaves(key.0, *serial));
        let mut records = Vec::from_iter(leaving.map(|(_, (_, record))| record));
        if records.is_empty() {
            return Ok(());
        }
        self.changed = true;
        part.describe(table, &mut records, encoder)
    }
}
