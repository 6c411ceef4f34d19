//! What a collector saves with each commit, and how the next collector gets it back.
//!
//! All of it is part of the dataset's commit, so it always agrees with the committed records:
//!
//! | state | saved as | restored from |
//! | --- | --- | --- |
//! | each stream's position in the spool | the commit's bookmark | [`Checkpoint::bookmark`] |
//! | each linker's descriptions, stacks and open ranges | records that the dataset has anyway | [`Checkpoint::records`] |
//! | each linker's pending launches | the commit's launches | [`Checkpoint::records`] |
//!
//! docs/architecture.md shows why this gives every record exactly once after a crash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use cupti_export_parquet::{Checkpoint, ParquetSink};
use cupti_records::{ProcessId, Record, Source};
use cupti_spool::{FrameReader, Spool};
use serde::{Deserialize, Serialize};

use super::RecordError;
use super::process_stream::{ProcessStream, Progress};

pub(super) type Streams = BTreeMap<ProcessId, ProcessStream>;

/// The commit's bookmark, as JSON.
#[derive(Debug, Serialize, Deserialize)]
struct Positions {
    /// By process id. The first release stored this map alone. Wrapping it makes that release refuse
    /// the bookmark, which it must: it cannot see streams of later spool versions, would mark them as
    /// ended, and they would later be collected twice.
    streams: BTreeMap<i64, Progress>,
}

impl Positions {
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let first_release = |_| serde_json::from_slice(json).map(|streams| Self { streams });
        serde_json::from_slice(json).or_else(first_release)
    }
}

/// Commits all that was written to `dataset`, together with the state of `streams`.
pub(super) fn commit(
    dataset: &mut ParquetSink,
    spool: &Spool,
    streams: &Streams,
) -> Result<(), RecordError> {
    let positions = streams.iter().map(|(process, stream)| (process.0, stream.progress()));
    let bookmark = serde_json::to_vec(&Positions { streams: positions.collect() })
        .map_err(RecordError::dataset)?;
    let launches = streams.values().flat_map(|stream| stream.linker.awaited());
    dataset.commit_with_launches(&bookmark, launches).map_err(RecordError::dataset)?;
    FirstReleaseLaunches::of(spool).remove()
}

/// The streams of `spool` as they were at the commit that `checkpoint` records.
pub(super) fn restore(checkpoint: &Checkpoint, spool: &Spool) -> Result<Streams, RecordError> {
    // A writer that died before its first commit has a checkpoint with no bookmark.
    if checkpoint.bookmark().is_empty() {
        return Ok(Streams::new());
    }
    let positions = Positions::parse(checkpoint.bookmark()).map_err(RecordError::dataset)?;
    let mut linker_states = BTreeMap::<_, Vec<_>>::new();
    for record in checkpoint.records().into_iter().chain(FirstReleaseLaunches::of(spool).read()?) {
        linker_states.entry(record.process()).or_default().push(record);
    }
    let resume = |(process, progress)| {
        let process = ProcessId(process);
        let linker_state = linker_states.remove(&process).unwrap_or_default();
        (process, ProcessStream::resume(spool, process, progress, linker_state))
    };
    Ok(positions.streams.into_iter().map(resume).collect())
}

/// The first release kept the pending launches in a file of the spool, outside the commit. Such a file
/// is read once, and removed when a commit has its launches.
struct FirstReleaseLaunches(PathBuf);

impl FirstReleaseLaunches {
    fn of(spool: &Spool) -> Self {
        Self(spool.path().join("awaited"))
    }

    fn read(&self) -> Result<Vec<Record>, RecordError> {
        let mut bytes = Vec::new();
        self.unless_missing(File::open(&self.0).and_then(|mut it| it.read_to_end(&mut bytes)))?;
        // The file was written in place, so a crash may have cut it off. Its whole frames are valid,
        // and work whose launch was in the rest is counted as unlinked.
        let (mut frames, mut launches) = (FrameReader::new(&bytes[..]), Vec::new());
        while let Ok(Some(batch)) = frames.next_batch() {
            launches.extend(batch.records);
        }
        Ok(launches)
    }

    fn remove(&self) -> Result<(), RecordError> {
        self.unless_missing(fs::remove_file(&self.0))
    }

    fn unless_missing<T>(&self, result: io::Result<T>) -> Result<(), RecordError> {
        match result {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(RecordError::in_folder(&self.0)(error))
            }
            _ => Ok(()),
        }
    }
}
