//! Runs a command under the tracer, and turns what its processes spool into a dataset.
//!
//! ```no_run
//! use std::process::Command;
//! use cuscope::recording::{Recording, Settings};
//!
//! let mut command = Command::new("python3");
//! command.arg("train.py");
//! let outcome = Recording::new(Settings::new("trace")).run(command)?;
//! println!("{}; {} records lost", outcome.status, outcome.summary.lost());
//! # Ok::<(), cuscope::recording::RecordError>(())
//! ```

mod collect;
mod collector;
mod control;
mod environment;
mod error;
mod health;
mod in_memory;
mod in_process;
mod live_sinks;
mod locked_spool;
mod os;
mod output_folder;
mod outputs;
mod part;
mod problems;
mod process_stream;
mod saved_state;
mod supervise;
mod suspend;
mod unpack;
mod untraced;

use std::process::{Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use cupti_counters::Sampler;
pub use cupti_export_parquet::Keep;
use cupti_health::HealthSampler;
pub use cupti_inject::{Capture, Settings};
use cupti_records::{FanOut, ProcessId, Record, Sink, Summary, now_ns};
pub use cupti_safe::GraphNodes;
use cupti_safe::with_signals_blocked;

pub use self::collect::{collect, collect_and_tell, settle};
use self::collector::Job;
pub use self::control::{Order, order, set_graph_nodes};
pub use self::environment::environment;
pub use self::error::RecordError;
pub use self::in_process::{InProcess, InProcessBuilder, Snippet};
use self::live_sinks::LiveSinks;
use self::locked_spool::LockedSpool;
use self::output_folder::OutputFolder;
pub use self::part::copy_part;
use self::problems::ProblemReporter;
use self::supervise::Supervisor;
pub use self::supervise::end_as;
pub use self::unpack::injected_library;
use self::untraced::UntracedWatcher;

/// A recording that is about to start.
#[derive(Debug)]
#[must_use = "nothing is recorded until `run`"]
pub struct Recording {
    settings: Settings,
    shared: bool,
    keep: Option<Keep>,
    torch: bool,
    relay_signals: bool,
    sinks: FanOut,
    sampler: Option<Sampler>,
    health_interval: Option<Duration>,
    problems: ProblemReporter,
}

/// How a recorded command ended, and what became of its trace.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The command's own status.
    pub status: ExitStatus,
    /// What was recorded and what was lost.
    pub summary: Summary,
    /// How many traced processes outlive the command. They go on spooling, for [`collect()`].
    pub survivors: usize,
    /// Why part of the trace is still in the spool, where [`collect()`] can get it later.
    pub unsaved: Option<RecordError>,
    /// Anything else that the user should know, in sentences.
    pub notes: Vec<String>,
}

impl Recording {
    /// A recording into the folder [`Settings::output`], which must hold no other.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            shared: false,
            keep: None,
            torch: false,
            relay_signals: false,
            sinks: FanOut::new(),
            sampler: None,
            health_interval: Some(HealthSampler::DEFAULT_INTERVAL),
            problems: ProblemReporter::default(),
        }
    }

    /// Lets the folder hold other recordings too, such as the other ranks of a job.
    pub fn shared(mut self, shared: bool) -> Self {
        self.shared = shared;
        self
    }

    /// Keeps only the newest data, as a flight recorder does.
    pub fn keep(mut self, keep: Option<Keep>) -> Self {
        self.keep = keep;
        self
    }

    /// Makes PyTorch emit a range for each operator, with its input shapes.
    pub fn torch(mut self, torch: bool) -> Self {
        self.torch = torch;
        self
    }

    /// Forwards this process's signals to the command, and stops this process while the command is
    /// stopped.
    ///
    /// Those signals then do not end this process, even after the recording, so finish with [`end_as`].
    /// The exception is Ctrl-C while the spool of a command that has ended is still being collected.
    pub fn relay_signals(mut self, relay: bool) -> Self {
        self.relay_signals = relay;
        self
    }

    /// Also gives the linked records of all processes to `sink`, as they come.
    pub fn sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sinks.push(sink);
        self
    }

    /// Adds the samples that `sampler` takes while the command runs.
    pub fn sampler(mut self, sampler: Sampler) -> Self {
        self.sampler = Some(sampler);
        self
    }

    /// Sets the time between readings of the GPUs' health, which is 200 ms. `None` turns them off.
    pub fn health(mut self, interval: Option<Duration>) -> Self {
        self.health_interval = interval;
        self
    }

    /// Calls `tell` once for each failure to collect, while the command runs. Collecting is
    /// retried, and a failure that persists is also returned as [`Outcome::unsaved`].
    pub fn on_problem(mut self, tell: impl Fn(&RecordError) + Send + Sync + 'static) -> Self {
        self.problems = ProblemReporter::new(tell);
        self
    }

    /// Runs `command` to its end. An error means that it never started.
    pub fn run(mut self, mut command: Command) -> Result<Outcome, RecordError> {
        if self.relay_signals {
            supervise::survive_file_size_limit();
        }
        let folder = OutputFolder::claim(&self.settings.output, self.shared)?;
        let locked = LockedSpool::create(folder.path())?;
        self.settings.output = folder.path().into();
        self.settings.run = locked.name().into();
        self.settings.epoch_ns = Some(now_ns() as u64);
        let mut notes = environment::apply(&mut command, &self.settings, self.torch)?;
        let (watch, library) = (UntracedWatcher::new(&locked), environment::library_of(&command));
        let mut supervisor = Supervisor::spawn(&mut command, self.relay_signals)?;

        let pid = supervisor.pid();
        let job =
            Job { keep: self.keep, command: Some((pid, OnceLock::new())), problems: self.problems };
        let health =
            self.health_interval.map(|it| health::sampler(it, locked.spool(), &self.settings));
        health.iter().for_each(|sampler| self.sinks.push(sampler.follower()));
        let (mut live_sinks, stop_collecting) =
            (LiveSinks::new(self.sinks), AtomicBool::new(false));
        let (command_ended, job_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        let mut unspooled = Vec::new();
        let (status, collected) = thread::scope(|scope| {
            let collector_thread = spawn(scope, || {
                collector::collect_until(&locked, &job, &mut live_sinks, &stop_collecting)
            });
            let watcher = spawn(scope, || watch.run(pid, library, &job_ended));
            // Samples go through the spool like all other records, so they survive a crash too.
            let sampling = self.sampler.map(|sampler| {
                spawn(scope, || {
                    let writer = locked
                        .spool()
                        .writer(ProcessId::random(), self.settings.spool_limit_bytes)?;
                    writer.presence().acknowledge(control::TAKES_NO_ORDERS)?;
                    sampler.run(writer, &command_ended)
                })
            });
            let status = supervisor.wait(&locked);
            command_ended.store(true, SeqCst);
            if let Some(Ok(Err(error))) = sampling.map(|thread| thread.join()) {
                notes.push(format!("sampling ended early: {error}"));
            }
            if let Some(Err(error)) = health.map(HealthSampler::finish) {
                notes.push(format!("the readings of GPU health ended early: {error}"));
            }
            job.command.iter().for_each(|(_, ended)| _ = ended.set(status));
            locked.wait_for_writers_to_exit();
            job_ended.store(true, SeqCst);
            watcher.thread().unpark();
            unspooled = watcher.join().unwrap_or_default();
            stop_collecting.store(true, SeqCst);
            collector_thread.thread().unpark();
            let collected = collector_thread.join();
            (status, collected.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });

        for stream in &unspooled {
            live_sinks.write(stream);
            notes.extend(stream.records.iter().filter_map(|record| match record {
                Record::Loss(loss) => {
                    Some(format!("{}; the trace had no room to say so", loss.detail.as_ref()?))
                }
                _ => None,
            }));
        }
        let (summary, finished) = live_sinks.finish();
        notes.extend(finished.err().map(|error| error.to_string()));
        let survivors = locked.live_writers();
        Ok(Outcome { status, summary, survivors, unsaved: collected.err(), notes })
    }
}

/// Starts a thread with signals blocked, so that a write past `ulimit -f` is only an error there.
fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> thread::ScopedJoinHandle<'scope, T> {
    with_signals_blocked(|| scope.spawn(work))
}
