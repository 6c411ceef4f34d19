//! The manifest, which records what a writer has committed so that a reader can detect missing
//! files.
//!
//! A manifest holds totals for each table instead of a list of files, so its size does not grow
//! with the trace. Each file's footer identifies the file, so a reader can add up the same totals.
//!
//! While the writer runs, the manifest is part of its checkpoint. At the end it goes into the
//! footer of `losses/WRITER.parquet`, because a copy made with `cp trace/*` has the tables but not
//! the hidden folder.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::checkpoint::State;
use crate::file::{FileWriter, Footer};
use crate::layout::{self, FileId, Layout};
use crate::schema::Table;

const KEY: &str = "cuscope.manifest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Parts with lower numbers are not counted: a writer of version 1 made them.
    pub first_part: u64,
    /// The files of the parts that have not expired.
    pub tables: Counts,
    /// The file of current descriptions, by the table's name.
    current: BTreeMap<String, Current>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Current {
    /// The part that it was committed with.
    pub part: u64,
    pub rows: u64,
}

/// Totals by the table's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts(BTreeMap<String, Count>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub files: u64,
    pub rows: u64,
}

impl Counts {
    pub fn get(&self, table: Table) -> Count {
        self.0.get(table.name()).copied().unwrap_or_default()
    }

    /// Counts one file.
    pub fn add(&mut self, table: Table, rows: u64) {
        let count = self.0.entry(table.name().into()).or_default();
        *count = Count { files: count.files + 1, rows: count.rows + rows };
    }

    pub fn subtract(&mut self, other: &Self) {
        for (table, count) in &mut self.0 {
            let less = other.0.get(table).copied().unwrap_or_default();
            count.files = count.files.saturating_sub(less.files);
            count.rows = count.rows.saturating_sub(less.rows);
        }
    }
}

impl Manifest {
    pub fn starting_at(first_part: u64) -> Self {
        Self { first_part, ..Self::default() }
    }

    pub fn current(&self, table: Table) -> Option<Current> {
        self.current.get(table.name()).copied()
    }

    pub fn set_current(&mut self, table: Table, part: u64, rows: u64) {
        self.current.insert(table.name().into(), Current { part, rows });
    }

    /// If more than `rows` current descriptions are listed for `table`, removes that entry and
    /// returns how many were listed.
    pub fn take_current_if_more(&mut self, table: Table, rows: u64) -> Option<u64> {
        self.current(table).filter(|current| current.rows > rows)?;
        self.current.remove(table.name()).map(|current| current.rows)
    }
}

/// Stores the last `state` of a writer that has finished.
pub(crate) fn store(layout: &Layout, writer: &str, state: &State) -> Result<(), Error> {
    let mut last = State { next_part: state.next_part, ..State::default() };
    (last.manifest, last.retention.first_part) =
        (state.manifest.clone(), state.retention.first_part);
    if state.retention.keep.is_some() {
        (last.retention.holes, last.stack_files) =
            (state.retention.holes.clone(), state.stack_files.clone());
    }
    let mut file = FileWriter::stage(layout, Table::LOSSES, &FileId::alone(writer))?;
    file.annotate(KEY, serde_json::to_string(&last).expect("it is plain data"));
    layout::rename(&file.finish()?.path, &layout.whole(Table::LOSSES, writer))?;
    layout::sync_folder(&layout.table(Table::LOSSES));
    Ok(())
}

/// The state that [`store`] wrote to this file's footer, if it has one.
pub(crate) fn load(footer: &Footer) -> Result<Option<State>, Error> {
    let state = footer.version.and(footer.annotation(KEY)).map(serde_json::from_str).transpose();
    state.map_err(|_| Error::damaged(&footer.path, "its manifest cannot be decoded"))
}
