//! Tracks the files of frames and stacks that must not expire yet, and which processes have rows in
//! them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Retention;
use crate::manifest::Counts;
use crate::schema::Table;

/// A file is listed while any process with rows in it
///
/// - is running,
/// - has records that have not expired, or
/// - has unfinished work with a stack, which never expires.
///
/// A writer that never expires anything lists only the files of running processes, so that it can
/// reload them when it resumes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackFiles {
    /// The processes that have frames or stacks, and have not ended.
    pub running: BTreeSet<i64>,
    /// The processes that have unfinished work with a stack.
    pub unfinished: BTreeSet<i64>,
    /// Sorted by `place`.
    files: Vec<StackFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StackFile {
    table: String,
    /// The file's part, and its number in that part.
    place: (u64, usize),
    /// By process id.
    rows: BTreeMap<i64, u64>,
}

impl StackFiles {
    pub fn add(&mut self, table: Table, place: (u64, usize), rows: BTreeMap<i64, u64>) {
        self.files.push(StackFile { table: table.name().into(), place, rows });
    }

    pub fn contains(&self, place: (u64, usize)) -> bool {
        self.files.binary_search_by_key(&place, |file| file.place).is_ok()
    }

    /// The places of the files in `table` that have rows of a running process.
    pub fn of_running(&self, table: Table) -> impl Iterator<Item = (u64, usize)> {
        let is_wanted = move |file: &&StackFile| {
            file.table == table.name() && file.rows.keys().any(|id| self.running.contains(id))
        };
        self.files.iter().filter(is_wanted).map(|file| file.place)
    }

    /// Stops listing the files that are no longer needed, and returns the counts of those that
    /// expire as a result.
    pub fn release(&mut self, retention: &mut Retention) -> Counts {
        let mut gone = Counts::default();
        let Self { running, unfinished, files } = self;
        if retention.keep.is_none() {
            files.retain(|file| file.rows.keys().any(|id| running.contains(id)));
            unfinished.retain(|id| running.contains(id));
            return gone;
        }
        let is_needed = |id: &i64| {
            running.contains(id) || unfinished.contains(id) || retention.has_records(*id)
        };
        let has_expired = |file: &mut StackFile| {
            retention.has_expired(file.place.0) && !file.rows.keys().any(is_needed)
        };
        for file in Vec::from_iter(files.extract_if(.., has_expired)) {
            let table = Table::CALL_STACKS.into_iter().find(|table| table.name() == file.table);
            table.into_iter().for_each(|table| gone.add(table, file.rows.values().sum()));
            retention.count_expired(file.rows);
        }
        gone
    }
}
