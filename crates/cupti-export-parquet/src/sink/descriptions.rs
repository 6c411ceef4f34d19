//! A writer's descriptions. Each table of them is one file, replaced whenever a row changes, so
//! that a join finds exactly one row for a process or a device.

use std::collections::BTreeMap;
use std::thread;

use cupti_records::{Name, ProcessId, Record};

use crate::Error;
use crate::file::{Encoder, FileWriter};
use crate::layout::{self, Layout};
use crate::schema::Table;

#[derive(Default)]
pub(super) struct Descriptions(BTreeMap<Table, Rows>);

#[derive(Default)]
struct Rows {
    records: BTreeMap<(ProcessId, i64, Option<Name>), Record>,
    changed: bool,
}

impl Descriptions {
    pub fn insert(&mut self, table: Table, record: &Record) {
        let (id, name) = match record {
            Record::Thread(it) => (it.id.0, None),
            Record::Device(it) => (it.ordinal.into(), None),
            Record::Context(it) => (it.id.into(), None),
            Record::Stream(it) => (it.id.into(), None),
            Record::Metric(it) => (0, Some(it.name.clone())),
            _ => (0, None),
        };
        let rows = self.0.entry(table).or_default();
        let replaced = rows.records.insert((record.process(), id, name), record.clone());
        rows.changed |= replaced.as_ref() != Some(record);
    }

    pub fn changed(&self) -> bool {
        self.0.values().any(|rows| rows.changed)
    }

    /// Replaces the files that are out of date.
    pub fn store(
        &mut self,
        layout: &Layout,
        writer: &str,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        for (&table, rows) in self.0.iter_mut().filter(|(_, rows)| rows.changed) {
            let mut records: Vec<_> = rows.records.values().cloned().collect();
            replace(layout, table, writer, &mut records, encoder)?;
            layout::sync_folder(&layout.table(table));
            rows.changed = false;
        }
        Ok(())
    }
}

/// Gives each of `tables` a file with no rows. They wait for the disk side by side, as most tables
/// of most traces are empty.
pub(super) fn stand_in(
    layout: &Layout,
    tables: impl Iterator<Item = Table>,
    writer: &str,
) -> Result<(), Error> {
    let write = |table| replace(layout, table, writer, &mut [], &mut Encoder::default());
    thread::scope(|scope| {
        let spawn =
            |table| (table, thread::Builder::new().spawn_scoped(scope, move || write(table)));
        Vec::from_iter(tables.map(spawn)).into_iter().try_for_each(|(table, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => write(table),
        })
    })
}

/// Writes the one file of `writer` in `table` that belongs to no part.
fn replace(
    layout: &Layout,
    table: Table,
    writer: &str,
    records: &mut [Record],
    encoder: &mut Encoder,
) -> Result<(), Error> {
    let mut file = FileWriter::create(table, layout.staged(table, writer))?;
    file.write(records, encoder)?;
    layout::rename(&file.finish()?.path, &layout.whole(table, writer))
}
