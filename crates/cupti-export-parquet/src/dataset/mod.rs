//! A dataset as an ordered source.

mod condense;
mod merge;
mod snapshot;

use std::path::{Path, PathBuf};

use cupti_records::{
    Batch, Loss, LossCause, Needs, ProcessId, Record, Source, StreamError, now_ns,
};
use tempfile::TempDir;

use self::merge::{Merge, Run};
use self::snapshot::Snapshot;
use crate::file::Footer;
use crate::layout::Layout;
use crate::schema::Table;
use crate::{Checkpoint, Error};

const BATCH_RECORDS: usize = 1024;

/// Reads a dataset: its descriptions, and then all its other records by start time.
///
/// It reads only the tables, columns and row groups that it is [told](Source::narrow) are needed,
/// and its memory is bounded however many files there are. Of a dataset that is still being
/// written, it yields what was committed when the first batch was asked for, and a loss says
/// that its end is missing unless the writer is [resumable](crate::Builder::resumable).
/// A loss also stands for each table whose files are gone.
#[derive(Debug)]
pub struct Dataset {
    layout: Layout,
    needs: Needs,
    merge: Option<Merge>,
    rows: u64,
    scratch: Option<TempDir>,
}

impl Dataset {
    /// Whether `folder` holds a dataset, even one with no records yet.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        Layout { root: folder.as_ref().into() }.table(Table::KERNELS).is_dir()
    }

    /// Opens the dataset in `folder`. Its files are checked when the first batch is asked for.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        let layout = Layout { root: folder.into() };
        std::fs::read_dir(&layout.root).map_err(Error::reading(&layout.root))?;
        if !Self::exists(&layout.root) {
            return Err(Error::NotADataset(layout.root));
        }
        Ok(Self { layout, needs: Needs::ALL, merge: None, rows: 0, scratch: None })
    }

    fn plan(&mut self) -> Result<Merge, Error> {
        // A flight recorder may let a file expire between the listing and the reading of it.
        let (mut runs, provisional) = match self.survey() {
            Err(error) if error.is_not_found() => self.survey()?,
            survey => survey?,
        };
        while let Some(table) = condense::crowded(&runs) {
            let scratch = self.scratch.take().map_or_else(|| TempDir::with_prefix("cuscope-"), Ok);
            let scratch = scratch.map_err(Error::writing(&std::env::temp_dir()))?;
            condense::condense(&mut runs, table, &self.needs, self.scratch.insert(scratch).path())?;
        }
        self.rows = runs.iter().map(|run| run.rows).sum::<u64>();
        Ok(Merge::new(runs, provisional, self.needs.clone()))
    }

    /// The files that are needed, and the records that are in none of them.
    fn survey(&self) -> Result<(Vec<Run>, Vec<Record>), Error> {
        let snapshot = Snapshot::take(&self.layout)?;
        let (missing, Snapshot { checkpoints, entries }) = (snapshot.missing_tables(), snapshot);
        let mut runs = Vec::new();
        for entry in entries {
            if entry.table.is_essential() || self.needs.kinds.contains(entry.table.kind) {
                let footer = Footer::open(&self.layout.path(&entry))?;
                runs.extend(Run::new(entry.table, footer, &self.needs));
            }
        }
        let mut provisional = Vec::from_iter(checkpoints.iter().flat_map(Checkpoint::expired));
        provisional.extend(checkpoints.iter().filter_map(Checkpoint::missing_end));
        provisional.extend(checkpoints.into_iter().flat_map(|checkpoint| checkpoint.open_ranges));
        let end_ns = runs.iter().map(|run| run.last_start_ns).filter(|end_ns| *end_ns > 0).max();
        provisional.extend(missing.into_iter().map(|table| {
            let loss =
                Loss::new(ProcessId(0), end_ns.unwrap_or_else(now_ns), LossCause::Undecodable, 0);
            loss.with_detail(format!("the dataset has no file in {}/", table.name())).into()
        }));
        Ok((runs, provisional))
    }
}

impl Source for Dataset {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let merge = match self.merge.take() {
            Some(merge) => merge,
            None => self.plan()?,
        };
        let records = self.merge.insert(merge).take(BATCH_RECORDS)?;
        Ok((!records.is_empty()).then(|| Batch::ordered(records)))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn narrow(&mut self, needs: &Needs) {
        self.needs = needs.clone();
    }

    fn progress(&self) -> Option<f64> {
        let unread = |merge: &Merge| (self.rows - merge.rows_read) as f64 / self.rows.max(1) as f64;
        Some(1.0 - self.merge.as_ref().map_or(1.0, unread))
    }
}
