//! Records the calling process into a dataset, for part of its life.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use cupti_export_parquet::ParquetSink;
use cupti_health::HealthSampler;
use cupti_inject::Settings;
use cupti_records::{Batch, Feed, Name, Record, Sink, StreamError, Summary};
use cupti_safe::{Session, SessionBuilder};

use super::RecordError;

/// The time between commits.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);

/// Code that is in no file, such as a notebook's cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snippet {
    name: Name,
    lines: Vec<String>,
}

impl Snippet {
    /// `name` is the file name that the trace shows for this code.
    pub fn new(name: impl Into<Name>, lines: Vec<String>) -> Self {
        Self { name: name.into(), lines }
    }
}

/// The settings of an [`InProcess`] recording.
#[derive(Debug)]
#[must_use = "nothing is recorded until `start`"]
pub struct InProcessBuilder {
    session: SessionBuilder,
    shared: bool,
    health: bool,
    snippets: HashMap<String, Snippet>,
}

/// A recording of this process, with no recorder beside it.
///
/// Unlike a [`Recording`](super::Recording) it has no spool, so a crash loses up to 30 s. It
/// does not wait for the GPU: see [`GpuWait`](cupti_safe::GpuWait).
#[derive(Debug)]
pub struct InProcess {
    health: Option<HealthSampler>,
    session: Session,
}

impl InProcessBuilder {
    /// Lets the folder hold other recordings too, such as the other ranks of a job.
    pub fn shared(self, shared: bool) -> Self {
        Self { shared, ..self }
    }

    /// Whether the GPUs' health is read, as it is by default.
    pub fn health(self, health: bool) -> Self {
        Self { health, ..self }
    }

    /// Gives the frames whose file is `path` the snippet's name, and the text of its lines.
    pub fn snippet(mut self, path: String, snippet: Snippet) -> Self {
        self.snippets.insert(path, snippet);
        self
    }

    /// Starts to record into `folder`. After a failure it holds nothing of this recording.
    pub fn start(self, folder: &Path) -> Result<InProcess, RecordError> {
        if !self.shared && Settings::spools_of(folder).exists() {
            return Err(RecordError::Occupied(folder.into()));
        }
        let health = self.health.then(|| HealthSampler::new(HealthSampler::DEFAULT_INTERVAL));
        let (to_sink, dataset) = mpsc::channel();
        let sink = Writer { dataset_receiver: dataset, dataset: None, snippets: self.snippets };
        let session =
            health.iter().fold(self.session.sink(sink), |it, health| it.sink(health.follower()));
        let session = session.start().map_err(RecordError::Session)?;
        // Create the folder after the session has started, so that a failure to start leaves no folder.
        let dataset = ParquetSink::builder(folder)
            .shared(self.shared)
            .roll_interval(COMMIT_INTERVAL)
            .create();
        match dataset {
            Ok(dataset) => _ = to_sink.send(dataset),
            Err(error) => {
                // Drop the sender first: the session's thread waits for it, and dropping the session
                // waits for that thread.
                drop((to_sink, session));
                return Err(match error {
                    cupti_export_parquet::Error::Occupied(path) => RecordError::Occupied(path),
                    error => RecordError::dataset(error),
                });
            }
        }
        health.iter().for_each(|health| health.send_to_feed(session.feed()));
        Ok(InProcess { health, session })
    }
}

impl InProcess {
    /// A recording of what `session` is set up to trace.
    pub fn builder(session: SessionBuilder) -> InProcessBuilder {
        InProcessBuilder { session, shared: false, health: true, snippets: HashMap::new() }
    }

    /// The feed through which the program adds its own ranges to the trace.
    pub fn feed(&self) -> &Feed {
        self.session.feed()
    }

    /// Ends tracing and completes the dataset.
    pub fn finish(self) -> Result<Summary, RecordError> {
        // This cannot fail, because writing to a feed cannot.
        _ = self.health.map(HealthSampler::finish);
        self.session.finish().map_err(RecordError::Session)
    }
}

/// Fills in the source text of snippets' frames, and writes to the dataset once that is created.
struct Writer {
    dataset_receiver: mpsc::Receiver<ParquetSink>,
    dataset: Option<ParquetSink>,
    snippets: HashMap<String, Snippet>,
}

impl Writer {
    fn dataset(&mut self) -> Result<&mut ParquetSink, StreamError> {
        let dataset = self.dataset.take().map_or_else(|| self.dataset_receiver.recv(), Ok);
        Ok(self.dataset.insert(dataset.map_err(StreamError::new)?))
    }

    fn complete(&self, record: &mut Record) -> Option<()> {
        let Record::Frame(frame) = record else { return None };
        let snippet = self.snippets.get(frame.file.as_deref()?)?;
        frame.file = Some(snippet.name.clone());
        let line = snippet.lines.get(frame.line?.checked_sub(1)? as usize)?;
        frame.source = cupti_stacks::source_text(line.trim());
        Some(())
    }
}

impl Sink for Writer {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let mut batch = batch.clone();
        batch.records.iter_mut().for_each(|record| _ = self.complete(record));
        Ok(self.dataset()?.write_owned(batch)?)
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        self.dataset()?.flush()
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        self.dataset()?.finish()
    }
}
