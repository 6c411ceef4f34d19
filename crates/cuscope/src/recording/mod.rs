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

mod environment;
mod error;
mod harvest;
mod health;
mod in_memory;
mod in_process;
mod live;
mod os;
mod outputs;
mod part;
mod problems;
mod run;
mod stream;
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

pub use self::environment::environment;
pub use self::error::RecordError;
use self::harvest::{Audience, Job};
pub use self::in_process::{InProcess, InProcessBuilder, Snippet};
pub use self::live::{Order, collect, collect_and_tell, order, set_graph_nodes, settle};
pub use self::part::copy_part;
use self::problems::Problems;
use self::run::{Folder, Run};
use self::supervise::Supervisor;
pub use self::supervise::end_as;
pub use self::unpack::injected_library;
use self::untraced::Watch;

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
    problems: Problems,
}

/// How a recorded command ended, and what became of its trace.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The command's own status.
    pub status: ExitStatus,
    /// What was recorded and what was lost.
    pub summary: Summary,
    /// How many traced processes outlive the command. They go on spooling, for [`collect`].
    pub survivors: usize,
    /// Why part of the trace is still in the spool, where [`collect`] can get it later.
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
            problems: Problems::default(),
        }
    }

    /// Lets the folder hold other recordings too, such as the other ranks of a job.
    pub fn shared(mut self, shared: bool) -> Self {
        self.shared = shared;
        self
    }

    /// Holds on to the newest data only.
    pub fn keep(mut self, keep: Option<Keep>) -> Self {
        self.keep = keep;
        self
    }

    /// Has PyTorch name its operators, with their input shapes.
    pub fn torch(mut self, torch: bool) -> Self {
        self.torch = torch;
        self
    }

    /// Passes the signals that this process gets on to the command, and stops while that is stopped.
    ///
    /// They no longer end this process, even after the recording: see [`end_as`]. Only Ctrl-C does,
    /// while the spool of a command that has ended is being collected.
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

    /// Gives `tell` each failure to collect, once, while the command runs. It is tried again, and if
    /// it lasts it is also [`Outcome::unsaved`].
    pub fn on_problem(mut self, tell: impl Fn(&RecordError) + Send + Sync + 'static) -> Self {
        self.problems = Problems::new(tell);
        self
    }

    /// Runs `command` to its end. An error means that it never started.
    pub fn run(mut self, mut command: Command) -> Result<Outcome, RecordError> {
        if self.relay_signals {
            supervise::survive_file_size_limit();
        }
        let folder = Folder::claim(&self.settings.output, self.shared)?;
        let run = Run::start(folder.path())?;
        self.settings.output = folder.path().into();
        self.settings.run = run.name().into();
        self.settings.epoch_ns = Some(now_ns() as u64);
        let mut notes = environment::apply(&mut command, &self.settings, self.torch)?;
        let (watch, library) = (Watch::new(&run), environment::library_of(&command));
        let mut supervisor = Supervisor::spawn(&mut command, self.relay_signals)?;

        let pid = supervisor.pid();
        let job =
            Job { keep: self.keep, command: Some((pid, OnceLock::new())), problems: self.problems };
        let health =
            self.health_interval.map(|it| health::sampler(it, run.spool(), &self.settings));
        health.iter().for_each(|sampler| self.sinks.push(sampler.follower()));
        let (mut audience, over) = (Audience::new(self.sinks), AtomicBool::new(false));
        let (command_ended, job_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        let mut unspooled = Vec::new();
        let (status, harvested) = thread::scope(|scope| {
            let harvester = spawn(scope, || harvest::follow(&run, &job, &mut audience, &over));
            let watcher = spawn(scope, || watch.run(pid, library, &job_ended));
            // Samples take the same way as all else, and so outlast a crash too.
            let sampling = self.sampler.map(|sampler| {
                spawn(scope, || {
                    let writer =
                        run.spool().writer(ProcessId::random(), self.settings.spool_limit_bytes)?;
                    writer.presence().acknowledge(live::TAKES_NO_ORDERS)?;
                    sampler.run(writer, &command_ended)
                })
            });
            let status = supervisor.wait(&run);
            command_ended.store(true, SeqCst);
            if let Some(Ok(Err(error))) = sampling.map(|thread| thread.join()) {
                notes.push(format!("sampling ended early: {error}"));
            }
            if let Some(Err(error)) = health.map(HealthSampler::finish) {
                notes.push(format!("the readings of GPU health ended early: {error}"));
            }
            job.command.iter().for_each(|(_, ended)| _ = ended.set(status));
            run.await_stragglers();
            job_ended.store(true, SeqCst);
            watcher.thread().unpark();
            unspooled = watcher.join().unwrap_or_default();
            over.store(true, SeqCst);
            harvester.thread().unpark();
            (status, harvester.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });

        for stream in &unspooled {
            audience.show(stream);
            notes.extend(stream.records.iter().filter_map(|record| match record {
                Record::Loss(loss) => {
                    Some(format!("{}; the trace had no room to say so", loss.detail.as_ref()?))
                }
                _ => None,
            }));
        }
        let (summary, finished) = audience.finish();
        notes.extend(finished.err().map(|error| error.to_string()));
        let survivors = run.live_writers();
        Ok(Outcome { status, summary, survivors, unsaved: harvested.err(), notes })
    }
}

/// Starts a thread that takes no signal, so that a write past `ulimit -f` is only an error there.
fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> thread::ScopedJoinHandle<'scope, T> {
    with_signals_blocked(|| scope.spawn(work))
}
