//! The sink that writes a timeline for each rank, as HolisticTraceAnalysis expects them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cupti_records::{Batch, Kinds, ProcessId, Record, Sink, StreamError};
use foldhash::HashMap;

use crate::output::write_error;
use crate::shared_file::{Share, SharedFile};
use crate::{Format, TimelineSink};

/// This many ranks write directly to their own files. Further ranks share one temporary file until
/// the end.
const MAX_OPEN: usize = 16;

/// Writes `rank-0.json`, `rank-1.json`, … into a folder, all on one time base.
///
/// A process with no rank counts as rank 0. Any number of ranks takes fewer than 20 descriptors.
#[derive(Debug)]
pub struct RankFiles {
    folder: PathBuf,
    format: Format,
    ordered: bool,
    gzip: bool,
    keeps_early_samples: bool,
    ranks: HashMap<ProcessId, u32>,
    sinks: BTreeMap<u32, TimelineSink>,
    shared: Option<SharedFile>,
    shares: Vec<Share>,
    first_ns: Option<i64>,
    made: NewFolders,
}

/// The folders that the sink created, the innermost first. They are removed again unless it
/// finishes.
#[derive(Debug)]
struct NewFolders(Vec<PathBuf>);

impl Drop for NewFolders {
    fn drop(&mut self) {
        // Removing a folder that is not empty fails, and that is intended.
        self.0.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

impl RankFiles {
    /// Writes into `folder`, which is made if need be.
    ///
    /// A folder that already has rank files of this format is refused. They may be another
    /// profiler's originals, and any that were not overwritten would be taken for part of this
    /// trace.
    pub fn create(folder: impl Into<PathBuf>, format: Format) -> io::Result<Self> {
        let folder = folder.into();
        let made =
            NewFolders(folder.ancestors().take_while(|it| !it.exists()).map(Into::into).collect());
        let claimed = fs::create_dir_all(&folder).and_then(|()| refuse_rank_files(&folder, format));
        claimed.map_err(|error| write_error(&folder, &error))?;
        let (ranks, sinks, shared, shares) = Default::default();
        Ok(Self {
            folder,
            format,
            ordered: false,
            gzip: false,
            keeps_early_samples: false,
            ranks,
            sinks,
            shared,
            shares,
            first_ns: None,
            made,
        })
    }

    /// See [`TimelineSink::ordered`].
    #[must_use]
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// See [`TimelineSink::keep_early_samples`].
    #[must_use]
    pub fn keep_early_samples(self, keeps_early_samples: bool) -> Self {
        Self { keeps_early_samples, ..self }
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
        // A program may start any number of helper processes. They have no rank, so they get no
        // entry, which keeps the map small.
        if let Record::Process(process) = record {
            match process.rank {
                Some(rank @ 1..) => self.ranks.insert(process.id, rank),
                _ => self.ranks.remove(&process.id),
            };
        }
        let rank = self.ranks.get(&record.process()).copied().unwrap_or(0);
        let open = self.sinks.len();
        let sink = match self.sinks.entry(rank) {
            Entry::Occupied(sink) => sink.into_mut(),
            Entry::Vacant(place) => {
                let suffix = if self.gzip { ".gz" } else { "" };
                let name = format!("rank-{rank}.{}{suffix}", self.format.extension());
                let path = self.folder.join(name);
                let sink = if open < MAX_OPEN {
                    TimelineSink::create(path, self.format)?
                } else {
                    let shared = self
                        .shared
                        .take()
                        .map_or_else(|| SharedFile::create_in(&self.folder), Ok)?;
                    let share = self.shared.insert(shared).share(path);
                    self.shares.push(share.clone());
                    TimelineSink::new(share, self.format).with_small_buffer()
                };
                place.insert(sink.ordered(self.ordered))
            }
        };
        if let Some(span) = record.span() {
            let is_early = !self.keeps_early_samples && matches!(record, Record::HostSample(_));
            if !is_early && !Kinds::HEALTH.contains(record.kind()) {
                self.first_ns.get_or_insert(span.start_ns());
            }
            self.first_ns.into_iter().for_each(|first_ns| sink.start(first_ns));
        }
        sink.push(record)
    }
}

fn refuse_rank_files(folder: &Path, format: Format) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let parts =
            name.trim_end_matches(".gz").strip_prefix("rank-").and_then(|it| it.split_once('.'));
        if let Some((rank, extension)) = parts
            && rank.parse::<u32>().is_ok()
            && extension == format.extension()
        {
            let message = format!("it holds {name} already; choose a folder with no rank files");
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
    }
    Ok(())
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
        self.sinks.values_mut().try_for_each(Sink::finish)?;
        self.shares.drain(..).try_for_each(|share| share.publish())?;
        self.made.0.clear();
        Ok(())
    }
}
