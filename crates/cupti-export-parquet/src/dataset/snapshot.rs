//! Lists the committed files of a dataset that may be changing.

use crate::layout::{Entry, Layout};
use crate::schema::Table;
use crate::{Checkpoint, Error};

/// The state of a dataset at one moment.
#[derive(Debug, PartialEq)]
pub(super) struct Snapshot {
    pub checkpoints: Vec<Checkpoint>,
    pub entries: Vec<Entry>,
}

impl Snapshot {
    pub fn take(layout: &Layout) -> Result<Self, Error> {
        // A listing that races with a rename may miss the file, so it counts once it repeats.
        // With hundreds of writers one is always committing; then the last listing has to do.
        const TRIES: usize = 10;
        let mut snapshot = Self::list(layout)?;
        for _ in 0..TRIES {
            if std::mem::replace(&mut snapshot, Self::list(layout)?) == snapshot {
                break;
            }
        }
        Ok(snapshot)
    }

    /// The tables whose files are gone. A writer that finishes leaves a file in each.
    pub fn missing_tables(&self) -> Vec<Table> {
        let is_finished = self.checkpoints.is_empty() && !self.entries.is_empty();
        let is_missing = |table: &Table| self.entries.iter().all(|entry| entry.table != *table);
        Table::ALL.iter().copied().filter(|table| is_finished && is_missing(table)).collect()
    }

    fn list(layout: &Layout) -> Result<Self, Error> {
        let mut checkpoints = Vec::new();
        for writer in layout.unfinished_writers()? {
            checkpoints.extend(Checkpoint::load(layout, &writer)?);
        }
        let mut entries = layout.entries()?;
        entries.retain(|entry| {
            let checkpoint = checkpoints.iter().find(|it| it.writer() == entry.writer());
            checkpoint.map_or(!entry.staged, |checkpoint| checkpoint.includes(entry))
        });
        entries.sort();
        entries.dedup_by(|a, b| (a.table, &a.stem) == (b.table, &b.stem));
        Ok(Self { checkpoints, entries })
    }
}
