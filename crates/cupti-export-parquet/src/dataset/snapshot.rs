//! Lists the committed files of a dataset that may be changing.

use std::collections::BTreeMap;

use crate::layout::{Entry, Layout};
use crate::{Checkpoint, Error};

/// The state of a dataset at one moment.
#[derive(Debug, PartialEq)]
pub(super) struct Snapshot {
    /// By writer.
    pub checkpoints: BTreeMap<String, Checkpoint>,
    /// The files, including staged files only if they are committed.
    pub entries: Vec<Entry>,
}

impl Snapshot {
    pub fn take(layout: &Layout) -> Result<Self, Error> {
        // A listing that races with a rename may miss the file, so list until two listings agree.
        // With hundreds of writers, one is always committing, and the last listing is used as it
        // is.
        const TRIES: usize = 10;
        let mut snapshot = Self::list(layout)?;
        for _ in 0..TRIES {
            if std::mem::replace(&mut snapshot, Self::list(layout)?) == snapshot {
                break;
            }
        }
        Ok(snapshot)
    }

    /// Whether the checkpoint and the files of `writer` are the same in both.
    pub fn agrees(&self, other: &Self, writer: &str) -> bool {
        let is_by_writer = |entry: &&Entry| entry.writer() == writer;
        self.checkpoints.get(writer) == other.checkpoints.get(writer)
            && self
                .entries
                .iter()
                .filter(is_by_writer)
                .eq(other.entries.iter().filter(is_by_writer))
    }

    pub fn list(layout: &Layout) -> Result<Self, Error> {
        let mut checkpoints = BTreeMap::new();
        for writer in layout.unfinished_writers()? {
            checkpoints.extend(Checkpoint::load(layout, &writer)?.map(|it| (writer, it)));
        }
        let mut entries = layout.entries()?;
        entries.retain(|entry| {
            !entry.staged || checkpoints.get(entry.writer()).is_some_and(|it| it.includes(entry))
        });
        entries.sort();
        entries.dedup_by(|a, b| (a.table, &a.stem) == (b.table, &b.stem));
        Ok(Self { checkpoints, entries })
    }
}
