//! The sink that writes a timeline for each rank, as HolisticTraceAnalysis expects them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::{fs, io};

use cupti_records::{Batch, ProcessId, Record, Sink, StreamError};
use foldhash::HashMap;

use crate::output::naming;
use crate::{Format, TimelineSink};

/// Writes `rank-0.json`, `rank-1.json`, … into a folder, all on one time base.
///
/// A process with no rank counts as rank 0.
#[derive(Debug)]
pub struct RankFiles {
    folder: PathBuf,
    format: Format,
    ordered: bool,
    gzip: bool,
    ranks: HashMap<ProcessId, u32>,
    sinks: BTreeMap<u32, TimelineSink>,
    first_ns: Option<i64>,
}

impl RankFiles {
    /// Writes into `folder`, which is made if need be.
    pub fn create(folder: impl Into<PathBuf>, format: Format) -> io::Result<Self> {
        let folder = folder.into();
        fs::create_dir_all(&folder).map_err(|error| naming(&folder, &error))?;
        let (ranks, sinks) = Default::default();
        Ok(Self { folder, format, ordered: false, gzip: false, ranks, sinks, first_ns: None })
    }

    /// See [`TimelineSink::ordered`].
    #[must_use]
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// Compresses the files, and adds `.gz` to their names.
    #[must_use]
    pub fn gzip(self) -> Self {
        Self { gzip: true, ..self }
    }

    /// The size of the largest timeline so far, before compression.
    pub fn largest_bytes(&self) -> u64 {
        self.sinks.values().map(TimelineSink::bytes).max().unwrap_or(0)
    }

    fn push(&mut self, record: &Record) -> io::Result<()> {
        if let Record::Process(process) = record {
            self.ranks.insert(process.id, process.rank.unwrap_or(0));
        }
        let rank = self.ranks.get(&record.process()).copied().unwrap_or(0);
        let sink = match self.sinks.entry(rank) {
            Entry::Occupied(sink) => sink.into_mut(),
            Entry::Vacant(place) => {
                let suffix = if self.gzip { ".gz" } else { "" };
                let name = format!("rank-{rank}.{}{suffix}", self.format.extension());
                let sink = TimelineSink::create(self.folder.join(name), self.format)?;
                place.insert(sink.ordered(self.ordered))
            }
        };
        if let Some(span) = record.span() {
            sink.start(*self.first_ns.get_or_insert(span.start_ns()));
        }
        sink.push(record)
    }
}

impl Sink for RankFiles {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        batch.records.iter().try_for_each(|record| self.push(record))?;
        Ok(self.sinks.values_mut().try_for_each(|sink| sink.advance(batch.watermark_ns))?)
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        self.sinks.values_mut().try_for_each(Sink::flush)
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        self.sinks.values_mut().try_for_each(Sink::finish)
    }
}
