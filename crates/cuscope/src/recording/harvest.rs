//! Moves one spool's records into the dataset, each exactly once.
//!
//! The dataset commits its files together with each stream's place in the spool, and only then is
//! that part of the spool deleted. So whoever comes after a crash or a full disk goes on from there.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use cupti_export_parquet::{Keep, ParquetSink};
use cupti_records::{Batch, FanOut, ProcessId, Record, StreamError, Summary};
use cupti_spool::Bookmark;

use super::RecordError;
use super::outputs::{LiveSinks, Outputs};
use super::problems::Problems;
use super::run::{Run, wait_until};
use super::stream::{Command, Positions, Progress, Stream};

const POLL: Duration = Duration::from_millis(50);
/// How long a full disk is left alone before the next try.
const RETRY: Duration = Duration::from_secs(10);
/// How long to chase writers that are faster than we are.
const CHASE: Duration = Duration::from_secs(5);
/// A busy process gets this many frames read before the others have their turn.
const FRAMES_PER_TURN: usize = 16;

/// What the collector knows about the job behind a spool.
#[derive(Debug)]
pub(super) struct Job {
    pub keep: Option<Keep>,
    /// `None` if somebody else started it.
    pub command: Option<Command>,
    pub problems: Problems,
}

/// The sinks other than the dataset. They cannot roll back, so they are spared what is read again.
#[derive(Debug, Default)]
pub(super) struct Audience {
    sinks: LiveSinks,
    shown: BTreeMap<ProcessId, (Bookmark, bool)>,
}

impl Audience {
    pub fn new(sinks: FanOut) -> Self {
        Self { sinks: LiveSinks::new(sinks), ..Self::default() }
    }

    pub fn finish(self) -> (Summary, Result<(), StreamError>) {
        self.sinks.finish()
    }

    fn is_news(&mut self, process: ProcessId, position: (Bookmark, bool)) -> bool {
        let shown = self.shown.entry(process).or_default();
        let is_news = position > *shown;
        *shown = position.max(*shown);
        is_news
    }

    pub fn show(&mut self, batch: &Batch) {
        self.sinks.write(batch);
    }
}

/// Collects the spool of `run` until `over` is set, and then what is left.
pub(super) fn follow(
    run: &Run,
    job: &Job,
    audience: &mut Audience,
    over: &AtomicBool,
) -> Result<(), RecordError> {
    loop {
        let is_last_try = over.load(SeqCst);
        let (outcome, rest) = match has_records(run) {
            Ok(true) => match Harvest::open(run, job, audience).and_then(|it| it.follow(over)) {
                Err(error) => (Err(error), RETRY),
                done => return done,
            },
            // A command that never uses CUDA leaves no dataset.
            nothing => {
                run.set_problem(nothing.as_ref().err());
                run.serve(|| Ok::<_, RecordError>(()))?;
                (nothing.map(drop), POLL)
            }
        };
        if is_last_try {
            return outcome;
        }
        // After the job's end, the last try comes at once, and the caller reports its failure.
        if let Err(problem) = outcome
            && !over.load(SeqCst)
        {
            job.problems.tell(&problem);
        }
        wait_until(rest, || over.load(SeqCst));
    }
}

/// Whether there is anything to put in a dataset. It fails if there are streams, and none can be read.
fn has_records(run: &Run) -> Result<bool, RecordError> {
    let mut outcome = Ok(false);
    if run.dataset_writer().map_err(run.failure())?.is_some() {
        return Ok(true);
    }
    for process in processes(run)? {
        match run.spool().reader(process).read() {
            Ok(_) => return Ok(true),
            Err(error) => outcome = Err(run.stream_failure(process, error)),
        }
    }
    outcome
}

fn processes(run: &Run) -> Result<Vec<ProcessId>, RecordError> {
    run.spool().processes().map_err(run.failure())
}

struct Harvest<'a> {
    run: &'a Run,
    job: &'a Job,
    audience: &'a mut Audience,
    outputs: Outputs,
    streams: BTreeMap<ProcessId, Stream>,
}

impl<'a> Harvest<'a> {
    fn open(run: &'a Run, job: &'a Job, audience: &'a mut Audience) -> Result<Self, RecordError> {
        let writer = run.appoint_dataset_writer().map_err(run.failure())?;
        let mut builder = ParquetSink::builder(run.trace()).shared(true).resumable(writer);
        if let Some(keep) = job.keep {
            builder = builder.keep(keep);
        }
        let dataset = builder.create().map_err(RecordError::dataset)?;

        let mut streams = BTreeMap::new();
        if let Some(checkpoint) = dataset.resumed().filter(|it| !it.bookmark().is_empty()) {
            let stored = Positions::parse(checkpoint.bookmark()).map_err(RecordError::dataset)?;
            let (records, awaited) = (checkpoint.records(), run.awaited());
            for (process, progress) in stored.streams {
                let process = ProcessId(process);
                let own = |record: &&Record| record.process() == process;
                let recap = records.iter().filter(own).cloned().collect();
                let mut stream = Stream::new(run.spool(), process, progress, recap);
                stream.linker.expect(awaited.iter().filter(own).cloned());
                streams.insert(process, stream);
            }
        }
        let outputs = Outputs::start(audience.sinks.clone(), dataset).map_err(run.failure())?;
        Ok(Self { run, job, audience, outputs, streams })
    }

    fn follow(mut self, over: &AtomicBool) -> Result<(), RecordError> {
        while !over.load(SeqCst) {
            let is_behind = self.round()?;
            self.run.serve(|| self.catch_up().and_then(|()| self.commit()))?;
            self.failures().for_each(|problem| self.job.problems.tell(problem));
            if !is_behind {
                thread::park_timeout(POLL);
            }
        }
        self.catch_up()?;
        self.commit()?;
        let mut failure = None;
        // A stream that could not even be begun is left for a writer of its own.
        self.streams.retain(|_, stream| {
            let is_needed = stream.failure.is_none() || !stream.is_unread();
            failure = failure.take().or(stream.failure.take());
            is_needed
        });
        // While a process lives, its open ranges stay with the checkpoint for the next collector.
        if self.streams.is_empty() {
            self.run.dismiss_dataset_writer().map_err(self.run.failure())?;
            self.outputs.finish()?;
        }
        failure.map_or(Ok(()), Err)
    }

    fn failures(&self) -> impl Iterator<Item = &RecordError> {
        self.streams.values().filter_map(|stream| stream.failure.as_ref())
    }

    fn catch_up(&mut self) -> Result<(), RecordError> {
        let deadline = Instant::now() + CHASE;
        while self.round()? && (Instant::now() < deadline || self.run.live_writers() == 0) {}
        Ok(())
    }

    /// Gives each stream a turn, and says whether any has more.
    fn round(&mut self) -> Result<bool, RecordError> {
        let (spool, mut is_behind) = (self.run.spool(), false);
        for process in processes(self.run)? {
            let new = || Stream::new(spool, process, Progress::default(), Vec::new());
            self.streams.entry(process).or_insert_with(new);
        }
        for process in Vec::from_iter(self.streams.keys().copied()) {
            is_behind |= self.turn(process)?;
        }
        let is_full = |it: &Stream| it.failure.is_none() && it.reader.should_release();
        if self.outputs.is_due()? || self.streams.values().any(is_full) {
            self.commit()?;
        }
        Ok(is_behind)
    }

    fn turn(&mut self, process: ProcessId) -> Result<bool, RecordError> {
        for _ in 0..FRAMES_PER_TURN {
            let Some(stream) = self.streams.get_mut(&process) else { break };
            stream.failure = None;
            let batch = stream.read(self.job.command.as_ref()).unwrap_or_else(|error| {
                stream.failure = Some(self.run.stream_failure(process, error));
                None
            });
            let Some(batch) = batch else { return Ok(false) };
            let is_news = self.audience.is_news(process, stream.position());
            self.deliver(batch, is_news)?;
        }
        Ok(true)
    }

    fn deliver(&mut self, mut batch: Batch, is_news: bool) -> Result<(), RecordError> {
        // The merged stream has got only as far as its slowest process.
        let running =
            self.streams.values().filter(|it| !it.progress().ended && it.failure.is_none());
        let running = running.filter(|it| !it.is_health());
        batch.watermark_ns = running.map(|it| it.watermark_ns).min().unwrap_or(batch.watermark_ns);
        self.outputs.write(batch, is_news)
    }

    fn commit(&mut self) -> Result<(), RecordError> {
        for held in Vec::from_iter(self.streams.values_mut().map(|stream| stream.linker.drain())) {
            self.deliver(held, true)?;
        }
        let progress = self.streams.iter().map(|(process, stream)| (process.0, stream.progress()));
        let bookmark = serde_json::to_vec(&Positions { streams: progress.collect() })
            .map_err(RecordError::dataset)?;
        self.outputs.commit(&bookmark)?;

        let awaited = self.streams.values().flat_map(|stream| stream.linker.awaited());
        self.run.set_awaited(&Vec::from_iter(awaited));

        let (spool, had_streams) = (self.run.spool(), !self.streams.is_empty());
        for (&process, stream) in self.streams.iter_mut().filter(|(_, it)| it.failure.is_none()) {
            let is_over = stream.progress().ended;
            let freed = if is_over { spool.remove(process) } else { stream.reader.release() };
            stream.failure = freed.err().map(|error| self.run.stream_failure(process, error));
        }
        let is_gone = |_: &_, it: &mut Stream| it.progress().ended && it.failure.is_none();
        for (process, _) in self.streams.extract_if(.., is_gone) {
            self.audience.shown.remove(&process);
        }
        self.run.set_problem(self.failures().next());
        if had_streams && self.streams.is_empty() && self.job.command.is_none() {
            // That job is over, and an order to it is not meant for the next.
            _ = spool
                .order(|control| (control.tracing, control.graph_nodes_per_million) = (None, None));
        }
        Ok(())
    }
}
