//! Reads a dataset as an ordered source.
//!
//! The first call for a batch plans the read:
//! 1. `snapshot` lists the committed files.
//! 2. `inventory` reads their footers, and drops copies and outdated files.
//! 3. `missing` compares the files with the writers' manifests, and `plan` turns what is missing
//!    into losses.
//! 4. `convert` rewrites other programs' files as sorted temporary ones.
//! 5. `condense` merges files ahead of time if too many overlap.
//!
//! `merge` then yields the records of all the files in order.

mod condense;
mod convert;
mod event_span;
mod footers;
mod inventory;
mod merge;
mod missing;
mod plan;
mod snapshot;
mod version_1;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cupti_records::{Batch, Kind, Needs, Source, Span, StreamError};
use tempfile::TempDir;

pub use self::footers::FooterCache;
use self::merge::Merge;
use self::plan::ReadPlan;
use crate::Error;
use crate::file::Footer;
use crate::layout::{Entry, Layout};
use crate::schema::Table;

const BATCH_RECORDS: usize = 1024;

/// Reads a dataset: its descriptions, and then all its other records by start time.
///
/// It reads only the tables, columns and row groups that are [needed](Source::narrow), and its
/// memory is bounded however many files there are.
///
/// If the dataset is still being written:
/// - it yields what had been committed when the first batch was asked for;
/// - a loss says that the end is missing, unless the writer is
///   [resumable](crate::Builder::resumable);
/// - the last batch is empty, with a watermark that says how far the writer had got.
///
/// A file that is there twice is read once, and missing files are reported as losses. Files that
/// another program has written are read too, with a loss that says that completeness cannot be
/// checked.
#[derive(Debug)]
pub struct Dataset {
    layout: Layout,
    footers: FooterCache,
    needs: Needs,
    merge: Option<Merge>,
    rows: u64,
    /// The watermark of the last batch, until that has been yielded.
    live_until_ns: Option<i64>,
    scratch: Option<TempDir>,
}

impl Dataset {
    /// Whether `folder` holds a dataset, even one with no records yet.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        let layout = Layout { root: folder.as_ref().into() };
        // Other tables have names such as `metrics`, which any folder may use.
        let fits = |entry: &Entry| {
            Footer::open(&layout.path(entry)).is_ok_and(|it| it.has_column("process_id"))
        };
        layout.table(Table::KERNELS).is_dir()
            || layout.entries().is_ok_and(|entries| {
                entries
                    .chunk_by(|a, b| a.table == b.table)
                    .any(|table| table.last().is_some_and(fits))
            })
    }

    /// The names of the writers that have files in `folder`, each with whether it has finished.
    pub fn writers(folder: impl AsRef<Path>) -> Result<BTreeMap<String, bool>, Error> {
        let layout = Layout { root: folder.as_ref().into() };
        let entries = layout.entries()?.into_iter().filter(|entry| !entry.staged);
        let mut writers = BTreeMap::from_iter(entries.map(|entry| (entry.writer().into(), true)));
        writers.extend(layout.unfinished_writers()?.into_iter().map(|name| (name, false)));
        Ok(writers)
    }

    /// Opens the dataset in `folder`. Its files are checked when the first batch is asked for.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        let layout = Layout { root: folder.into() };
        std::fs::read_dir(&layout.root).map_err(Error::reading(&layout.root))?;
        if !Self::exists(&layout.root) {
            return Err(Error::NotADataset(layout.root));
        }
        Ok(Self {
            layout,
            footers: FooterCache::default(),
            needs: Needs::ALL,
            merge: None,
            rows: 0,
            live_until_ns: None,
            scratch: None,
        })
    }

    /// Reads only the footers that are not in `footers` yet, and adds them to it.
    #[must_use]
    pub fn with_footers(self, footers: &FooterCache) -> Self {
        Self { footers: footers.clone(), ..self }
    }

    fn start_merge(&mut self) -> Result<Merge, Error> {
        let (needs, scratch) = (&mut self.needs, &mut self.scratch);
        let mut plan = ReadPlan::take(&self.layout, &self.footers, needs, Table::since)?;
        // Matching a sampled graph node to the whole-graph runs that it represents needs the node's
        // graph and launch.
        needs.origins |= plan.runs.iter().any(|it| it.table.kind == Kind::GraphRun && it.rows > 0);
        if !plan.foreign.is_empty() {
            convert::convert(&mut plan, needs, scratch_folder(scratch)?)?;
        }
        let ReadPlan { runs, records, live_until_ns, .. } = plan;
        let mut runs = Vec::from_iter(runs.iter().filter_map(|run| run.narrowed(needs)));
        self.live_until_ns = live_until_ns.filter(|time_ns| *time_ns > 0);
        while let Some(table) = condense::most_overlapping_table(&runs) {
            condense::condense(&mut runs, table, needs, scratch_folder(scratch)?)?;
        }
        self.rows = runs.iter().map(|run| run.rows).sum::<u64>();
        Ok(Merge::new(runs, records, needs.clone()))
    }
}

/// The folder for temporary files, which is made when it is first needed.
fn scratch_folder(scratch: &mut Option<TempDir>) -> Result<&Path, Error> {
    let folder = scratch.take().map_or_else(|| TempDir::with_prefix("cuscope-"), Ok);
    Ok(scratch.insert(folder.map_err(Error::writing(&std::env::temp_dir()))?).path())
}

impl Source for Dataset {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let merge = match self.merge.take() {
            Some(merge) => merge,
            None => self.start_merge()?,
        };
        let records = self.merge.insert(merge).take(BATCH_RECORDS)?;
        if records.is_empty() {
            let until_ns = self.live_until_ns.take();
            return Ok(until_ns.map(|until_ns| Batch::default().with_watermark(until_ns)));
        }
        Ok(Some(Batch::ordered(records)))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn narrow(&mut self, needs: &Needs) {
        self.needs = needs.clone();
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        let plan = ReadPlan::take(&self.layout, &self.footers, &Needs::ALL, Table::since)?;
        Ok(event_span::find(&plan)?)
    }

    fn progress(&self) -> Option<f64> {
        let unread = |merge: &Merge| (self.rows - merge.rows_read) as f64 / self.rows.max(1) as f64;
        Some(1.0 - self.merge.as_ref().map_or(1.0, unread))
    }
}
