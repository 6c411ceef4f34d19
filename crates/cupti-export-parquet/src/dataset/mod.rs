//! A dataset as an ordered source.

mod condense;
mod convert;
mod event_span;
mod footers;
mod gaps;
mod inventory;
mod merge;
mod snapshot;
mod survey;
mod version_1;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cupti_records::{Batch, Kind, Needs, Source, Span, StreamError};
use tempfile::TempDir;

pub use self::footers::FooterCache;
use self::merge::Merge;
use self::survey::Survey;
use crate::Error;
use crate::file::Footer;
use crate::layout::{Entry, Layout};
use crate::schema::Table;

const BATCH_RECORDS: usize = 1024;

/// Reads a dataset: its descriptions, and then all its other records by start time.
///
/// It reads only the tables, columns and row groups that it is [told](Source::narrow) are needed,
/// and its memory is bounded however many files there are. Of a dataset that is still being
/// written, it yields what was committed when the first batch was asked for, and a loss says
/// that its end is missing unless the writer is [resumable](crate::Builder::resumable). Its last
/// batch is then empty, with a watermark that says how far the writer had got.
///
/// A copy of a file is read once, and a loss stands for the files that are gone. Files that another
/// program has written are read too, with a loss that says that completeness is unknown.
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

    /// The writers that the names in `folder` show, each with whether it has finished.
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

    fn plan(&mut self) -> Result<Merge, Error> {
        let (needs, scratch) = (&mut self.needs, &mut self.scratch);
        let mut survey = Survey::take(&self.layout, &self.footers, needs, Table::since)?;
        // Only its graph and its launch tell which whole runs a sampled node stands for.
        needs.origins |=
            survey.runs.iter().any(|it| it.table.kind == Kind::GraphRun && it.rows > 0);
        if !survey.foreign.is_empty() {
            convert::convert(&mut survey, needs, made(scratch)?)?;
        }
        let Survey { runs, records, live_until_ns, .. } = survey;
        let mut runs = Vec::from_iter(runs.iter().filter_map(|run| run.narrowed(needs)));
        self.live_until_ns = live_until_ns.filter(|time_ns| *time_ns > 0);
        while let Some(table) = condense::crowded(&runs) {
            condense::condense(&mut runs, table, needs, made(scratch)?)?;
        }
        self.rows = runs.iter().map(|run| run.rows).sum::<u64>();
        Ok(Merge::new(runs, records, needs.clone()))
    }
}

/// The folder for temporary files, which is made when it is first needed.
fn made(scratch: &mut Option<TempDir>) -> Result<&Path, Error> {
    let folder = scratch.take().map_or_else(|| TempDir::with_prefix("cuscope-"), Ok);
    Ok(scratch.insert(folder.map_err(Error::writing(&std::env::temp_dir()))?).path())
}

impl Source for Dataset {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let merge = match self.merge.take() {
            Some(merge) => merge,
            None => self.plan()?,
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
        let survey = Survey::take(&self.layout, &self.footers, &Needs::ALL, Table::since)?;
        Ok(event_span::find(&survey)?)
    }

    fn progress(&self) -> Option<f64> {
        let unread = |merge: &Merge| (self.rows - merge.rows_read) as f64 / self.rows.max(1) as f64;
        Some(1.0 - self.merge.as_ref().map_or(1.0, unread))
    }
}
