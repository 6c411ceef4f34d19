//! Moves one spool's records into the dataset, each exactly once.
//!
//! The collector reads each process's stream, links its records and writes them to the dataset. From
//! time to time it commits, in this order:
//!
//! 1. The linkers send on all that they hold, so that every record read so far has been written.
//! 2. The dataset commits those records together with the streams' [saved state](super::saved_state).
//! 3. The parts of the spool that were read are deleted.
//!
//! If the process dies or the disk fills before step 2 is done, the next collector starts from the
//! previous commit, and the spool still has everything after that.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use cupti_export_parquet::{Keep, ParquetSink};
use cupti_records::{Batch, ProcessId};

use super::RecordError;
use super::live_sinks::LiveSinks;
use super::locked_spool::{LockedSpool, wait_until};
use super::outputs::Outputs;
use super::problems::ProblemReporter;
use super::process_stream::{CommandStatus, ProcessStream};
use super::saved_state::{self, Streams};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The delay before the next attempt after a failure, such as a full disk.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// How long to try to reach the end of streams that are written faster than they are read.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// At most this many frames of one process are read before the next process gets its turn.
const FRAMES_PER_TURN: usize = 16;

/// What the collector knows about the job that writes to a spool.
#[derive(Debug)]
pub(super) struct Job {
    pub keep: Option<Keep>,
    /// `None` if this process did not start the job.
    pub command: Option<CommandStatus>,
    pub problems: ProblemReporter,
}

/// Collects the spool until `stop` is set, and then collects what is left. Failures are retried.
pub(super) fn collect_until(
    locked: &LockedSpool,
    job: &Job,
    live_sinks: &mut LiveSinks,
    stop: &AtomicBool,
) -> Result<(), RecordError> {
    // A writer that fails while it finishes has given up its name and the spool is empty. Another attempt
    // would find nothing to do, and hide the error.
    let can_retry = || !matches!(has_records(locked), Ok(false));
    loop {
        let is_last_try = stop.load(SeqCst);
        let (outcome, delay) = match has_records(locked) {
            Ok(true) => {
                let opened = SpoolCollector::open(locked, job, live_sinks);
                match opened.and_then(|collector| collector.run(stop)) {
                    Ok(collector) => match collector.finish() {
                        Err(error) if !is_last_try && can_retry() => (Err(error), RETRY_DELAY),
                        finished => return finished,
                    },
                    Err(error) => (Err(error), RETRY_DELAY),
                }
            }
            // A command that never uses CUDA leaves no dataset.
            nothing => {
                locked.set_problem(nothing.as_ref().err());
                locked.commit_if_requested(|| Ok::<_, RecordError>(()))?;
                (nothing.map(drop), POLL_INTERVAL)
            }
        };
        if is_last_try {
            return outcome;
        }
        // Once the job has ended, the last try follows at once, and the caller reports its failure.
        if let Err(problem) = outcome
            && !stop.load(SeqCst)
        {
            job.problems.report(&problem);
        }
        wait_until(delay, || stop.load(SeqCst));
    }
}

/// Whether there is anything to put in a dataset. It fails if there are streams, and none can be read.
fn has_records(locked: &LockedSpool) -> Result<bool, RecordError> {
    let mut outcome = Ok(false);
    if locked.writer_name().map_err(locked.spool_error())?.is_some() {
        return Ok(true);
    }
    for process in processes(locked)? {
        match locked.spool().reader(process).read() {
            Ok(_) => return Ok(true),
            Err(error) => outcome = Err(locked.stream_error(process, error)),
        }
    }
    outcome
}

fn processes(locked: &LockedSpool) -> Result<Vec<ProcessId>, RecordError> {
    locked.spool().processes().map_err(locked.spool_error())
}

/// One attempt to collect a spool. After a failure, a new one resumes from the last commit.
struct SpoolCollector<'a> {
    locked: &'a LockedSpool,
    job: &'a Job,
    live_sinks: &'a mut LiveSinks,
    outputs: Outputs,
    streams: Streams,
}

impl<'a> SpoolCollector<'a> {
    fn open(
        locked: &'a LockedSpool,
        job: &'a Job,
        live_sinks: &'a mut LiveSinks,
    ) -> Result<Self, RecordError> {
        let writer = locked.claim_writer_name().map_err(locked.spool_error())?;
        let mut builder = ParquetSink::builder(locked.trace()).shared(true).resumable(writer);
        if let Some(keep) = job.keep {
            builder = builder.keep(keep);
        }
        let dataset = builder.create().map_err(RecordError::dataset)?;
        let streams = match dataset.resumed() {
            Some(checkpoint) => saved_state::restore(checkpoint, locked.spool())?,
            None => Streams::new(),
        };
        let outputs = Outputs::start(live_sinks.share(), dataset).map_err(locked.spool_error())?;
        Ok(Self { locked, job, live_sinks, outputs, streams })
    }

    /// Collects until `stop` is set, and commits all that the spool then has.
    fn run(mut self, stop: &AtomicBool) -> Result<Self, RecordError> {
        let Err(error) = self.collect_until(stop) else { return Ok(self) };
        // The next attempt must know exactly which records the live sinks have. That is simplest if they
        // have all that was read. The dataset has failed already, so a further error says nothing new.
        _ = self.drain_linkers();
        for (&process, stream) in &self.streams {
            self.live_sinks.set_delivered(process, stream.position());
        }
        Err(error)
    }

    fn collect_until(&mut self, stop: &AtomicBool) -> Result<(), RecordError> {
        while !stop.load(SeqCst) {
            let is_behind = self.read_each_stream()?;
            self.locked.commit_if_requested(|| self.catch_up().and_then(|()| self.commit()))?;
            self.failures().for_each(|problem| self.job.problems.report(problem));
            if !is_behind {
                thread::park_timeout(POLL_INTERVAL);
            }
        }
        self.catch_up()?;
        self.commit()
    }

    /// Finishes the dataset's writer if no stream needs it any more, and returns any stream's failure.
    fn finish(mut self) -> Result<(), RecordError> {
        let mut failure = None;
        // A stream of which nothing could be read does not keep this writer from finishing. It stays in
        // the spool, and a later collector gives it a new writer.
        self.streams.retain(|_, stream| {
            let is_needed = stream.failure.is_none() || !stream.is_unread();
            failure = failure.take().or(stream.failure.take());
            is_needed
        });
        // While a process is alive, the writer stays unfinished, so that the next collector can resume it.
        if self.streams.is_empty() {
            self.locked.release_writer_name().map_err(self.locked.spool_error())?;
            self.outputs.finish()?;
        }
        failure.map_or(Ok(()), Err)
    }

    fn failures(&self) -> impl Iterator<Item = &RecordError> {
        self.streams.values().filter_map(|stream| stream.failure.as_ref())
    }

    /// Reads to the end of every stream. While a writer is alive, it gives up after a timeout.
    fn catch_up(&mut self) -> Result<(), RecordError> {
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        while self.read_each_stream()?
            && (Instant::now() < deadline || self.locked.live_writers() == 0)
        {}
        Ok(())
    }

    /// Reads some frames of each stream, and commits if that is due. Returns whether any has more.
    fn read_each_stream(&mut self) -> Result<bool, RecordError> {
        let (spool, mut is_behind) = (self.locked.spool(), false);
        for process in processes(self.locked)? {
            self.streams.entry(process).or_insert_with(|| ProcessStream::new(spool, process));
        }
        for process in Vec::from_iter(self.streams.keys().copied()) {
            is_behind |= self.read_frames(process)?;
        }
        let needs_room = |it: &ProcessStream| it.failure.is_none() && it.reader.should_release();
        if self.outputs.is_due()? || self.streams.values().any(needs_room) {
            self.commit()?;
        }
        Ok(is_behind)
    }

    /// Reads up to [`FRAMES_PER_TURN`] frames of one stream. Returns whether it may have more.
    fn read_frames(&mut self, process: ProcessId) -> Result<bool, RecordError> {
        for _ in 0..FRAMES_PER_TURN {
            let Some(stream) = self.streams.get_mut(&process) else { break };
            stream.failure = None;
            let batch = stream.read(self.job.command.as_ref()).unwrap_or_else(|error| {
                stream.failure = Some(self.locked.stream_error(process, error));
                None
            });
            let Some(mut batch) = batch else { return Ok(false) };
            let (position, delivered) = (stream.position(), self.live_sinks.delivered(process));
            if position == delivered {
                // A failed attempt drained its linker here, so the live sinks have these records too.
                batch.records.extend(stream.linker.drain().records);
            }
            self.write(batch, position > delivered)?;
        }
        Ok(true)
    }

    fn write(&mut self, mut batch: Batch, is_for_live_sinks: bool) -> Result<(), RecordError> {
        // The sinks see one merged stream, whose watermark is that of the slowest running process.
        let running =
            self.streams.values().filter(|it| !it.progress().ended && it.failure.is_none());
        let running = running.filter(|it| !it.is_health());
        batch.watermark_ns = running.map(|it| it.watermark_ns).min().unwrap_or(batch.watermark_ns);
        self.outputs.write(batch, is_for_live_sinks)
    }

    /// Writes the records that the linkers hold back. One failed write does not prevent the others.
    fn drain_linkers(&mut self) -> Result<(), RecordError> {
        let drain = |(&process, stream): (&ProcessId, &mut ProcessStream)| {
            (stream.linker.drain(), stream.position() > self.live_sinks.delivered(process))
        };
        let mut outcome = Ok(());
        for (held, is_undelivered) in Vec::from_iter(self.streams.iter_mut().map(drain)) {
            outcome = outcome.and(self.write(held, is_undelivered));
        }
        outcome
    }

    fn commit(&mut self) -> Result<(), RecordError> {
        self.drain_linkers()?;
        let spool = self.locked.spool();
        self.outputs.commit(|dataset| saved_state::commit(dataset, spool, &self.streams))?;
        self.delete_what_is_committed();
        Ok(())
    }

    fn delete_what_is_committed(&mut self) {
        let (spool, had_streams) = (self.locked.spool(), !self.streams.is_empty());
        for (&process, stream) in self.streams.iter_mut().filter(|(_, it)| it.failure.is_none()) {
            let has_ended = stream.progress().ended;
            let deleted = if has_ended { spool.remove(process) } else { stream.reader.release() };
            stream.failure = deleted.err().map(|error| self.locked.stream_error(process, error));
        }
        let is_gone = |_: &_, it: &mut ProcessStream| it.progress().ended && it.failure.is_none();
        for (process, _) in self.streams.extract_if(.., is_gone) {
            self.live_sinks.forget(process);
        }
        self.locked.set_problem(self.failures().next());
        if had_streams && self.streams.is_empty() && self.job.command.is_none() {
            // The job has ended. What `ctl` asked of it must not apply to the next job in this spool.
            _ = spool
                .order(|control| (control.tracing, control.graph_nodes_per_million) = (None, None));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use cupti_export_parquet::Dataset;
    use cupti_records::{FanOut, Kernel, Kind, MemorySink, Process, Sink, Span, Work, pump};

    use super::*;

    /// A kernel whose call never arrives, so that the linker holds it until it is drained.
    fn held_kernel(process: ProcessId, correlation: u64) -> Batch {
        let mut work = Work::new(process, Span::between(10, 20));
        work.origin.correlation = correlation;
        Batch::new(vec![Kernel::new(work, "held").into()])
    }

    fn correlations(sink: &MemorySink) -> Vec<u64> {
        let kernels = sink.take().into_iter().filter(|record| record.kind() == Kind::Kernel);
        let mut found = Vec::from_iter(kernels.filter_map(|it| Some(it.origin()?.correlation)));
        found.sort_unstable();
        found
    }

    #[test]
    fn after_failed_commits_the_live_sinks_and_the_dataset_have_each_record_once() {
        let (trace, process) = (tempfile::tempdir().unwrap(), ProcessId(7));
        let locked = LockedSpool::create(trace.path()).unwrap();
        let mut writer = locked.spool().writer(process, u64::MAX).unwrap();
        writer.write(&Batch::new(vec![Process::new(process, "node", 1, 5).into()])).unwrap();
        let job = Job { keep: None, command: None, problems: ProblemReporter::default() };
        let (live, mut sinks, stop) = (MemorySink::new(), FanOut::new(), AtomicBool::new(true));
        sinks.push(live.clone());
        let mut live_sinks = LiveSinks::new(sinks);

        for correlation in [1, 2] {
            writer.write(&held_kernel(process, correlation)).unwrap();
            let collector = SpoolCollector::open(&locked, &job, &mut live_sinks).unwrap();
            let name = locked.writer_name().unwrap().unwrap();
            let obstacle = trace.path().join(format!(".writers/{name}.next"));
            fs::create_dir(&obstacle).unwrap();
            assert!(collector.run(&stop).is_err());
            fs::remove_dir(obstacle).unwrap();
        }
        writer.write(&held_kernel(process, 3)).unwrap();
        drop(writer);
        collect_until(&locked, &job, &mut live_sinks, &stop).unwrap();

        let stored = MemorySink::new();
        pump(Dataset::open(trace.path()).unwrap(), stored.clone()).unwrap();
        assert_eq!([correlations(&live), correlations(&stored)], [[1, 2, 3]; 2]);
    }
}
