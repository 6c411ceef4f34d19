//! Starts the session, and runs the thread that steers it and ends it.

use std::error::Error;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use cupti_records::{
    Batch, Ending, Loss, LossCause, Process, ProcessEnd, Record, Sink, StreamError, now_ns,
    with_causes,
};
use cupti_safe::hub::{Call, CallKind, Hub, Interests, Listener, Phase};
use cupti_safe::{Session, with_signals_blocked};
use cupti_spool::{Control, Presence, Spool, SpoolWriter};

use crate::counters::Counters;
use crate::exit::{self, Request};
use crate::hang::HangWatch;
use crate::host::{self, Host, complain, locked};
use crate::{Capture, Settings};

/// How often the schedule and the spool's control are looked at.
const TICK: Duration = Duration::from_millis(50);
/// What another profiler is told when it finds CUPTI taken.
const HOLDER: &str = "cuscope record";

/// Traces this process from now on, or says why not.
pub(crate) fn start() {
    let host = Host::get();
    let started = match &host.settings {
        Ok(settings) if settings.output.as_os_str().is_empty() => {
            Err("CUSCOPE_OUTPUT names no trace folder".into())
        }
        Ok(settings) => Tracer::start(host, settings),
        Err(error) => Err(error.to_string()),
    };
    if let Err(problem) = started {
        host.feed.set_paused(true);
        complain(problem);
    }
}

/// The record that tells the user why something is not traced.
pub(crate) fn unavailable(host: &Host, error: &dyn Error) -> Loss {
    let detail = Vec::from_iter(with_causes(error).lines().map(str::trim)).join(" ");
    Loss::new(host.feed.process(), now_ns(), LossCause::Unavailable, 0).with_detail(detail)
}

fn has_only_dead_writers(spool: &Spool) -> bool {
    spool.processes().is_ok_and(|all| !all.is_empty())
        && spool.acknowledgements().is_ok_and(|live| live.is_empty())
}

/// Does it on a thread that takes no signal, since a limit on the size of files raises one.
fn create_writer(spool: &Spool, host: &Host, settings: &Settings) -> io::Result<SpoolWriter> {
    let create = || spool.writer(host.feed.process(), settings.spool_limit_bytes);
    thread::scope(|scope| {
        let thread = with_signals_blocked(|| thread::Builder::new().spawn_scoped(scope, create))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Tracer {
    host: &'static Host,
    settings: &'static Settings,
    spool: Spool,
    presence: Presence,
    outlet: Outlet,
    obeyed: Control,
    counters: Counters,
}

impl Tracer {
    fn start(host: &'static Host, settings: &'static Settings) -> Result<(), String> {
        let spool = settings.spool();
        // A recorder gives an epoch, and has a spool for one job. Any other may serve job after job.
        if settings.epoch_ns.is_none() && has_only_dead_writers(&spool) {
            _ = spool.order(|control| control.tracing = None);
        }
        let writer = create_writer(&spool, host, settings)
            .map_err(|error| format!("cannot write to {:?}: {error}", spool.path()))?;
        let presence = writer.presence();
        let hangs = Arc::new(HangWatch::new(Instant::now()).into());
        let (wrote, first_write) = mpsc::sync_channel(1);
        let outlet = Outlet { writer: Arc::new(writer.into()), hangs, wrote };
        let obeyed = spool.control().unwrap_or_default();
        host.steer(|schedule| schedule.ordered = obeyed.tracing);

        let counters = Counters::default();
        let mut tracer = Self { host, settings, spool, presence, outlet, obeyed, counters };
        let process = tracer.process();
        if let Err(error) = tracer.open_session(process.clone()) {
            host.steer(|schedule| schedule.ordered = Some(false));
            let records = vec![process.into(), unavailable(host, &error).into()];
            tracer.end_stream(records, Ending::Stopped, None);
            return Ok(());
        }
        // That is the process's record. Without it, a death just after this would leave no trace.
        _ = first_write.recv_timeout(Duration::from_secs(1));
        tracer.counters = Counters::start(host);
        _ = tracer.presence.acknowledge(obeyed.generation);
        host::close_in_children(tracer.presence.as_fd().as_raw_fd());

        let builder = thread::Builder::new().name("cuscope-control".into());
        let thread = with_signals_blocked(|| builder.spawn(|| tracer.run()))
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        exit::watch(thread.thread().clone(), settings.exit_hooks);
        Ok(())
    }

    fn process(&self) -> Process {
        let mut process = cupti_safe::this_process();
        process.id = self.host.feed.process();
        process.command.take_if(|_| !self.settings.command_line);
        process
    }

    fn open_session(&self, process: Process) -> Result<(), cupti_safe::Error> {
        let Self { host, settings, .. } = *self;
        let mut gate = host.gate();
        let builder = settings
            .session()
            .holder(HOLDER)
            .link(false)
            .process(process)
            .feed(host.feed.clone())
            .paused(!gate.tracing)
            .sink(self.outlet.clone());
        if settings.capture == Some(Capture::Profiler) {
            let calls = Interests::calls([CallKind::ProfilerStart, CallKind::ProfilerStop]);
            // It listens for as long as the process lives.
            std::mem::forget(Hub::get()?.listen(HOLDER, calls, Arc::new(ProfilerSwitch(host)))?);
        }
        gate.session = Some(builder.start()?.into());
        Ok(())
    }

    fn run(mut self) {
        loop {
            thread::park_timeout(TICK);
            let request = exit::request();
            crate::contained(|| match request {
                None => self.tick(),
                Some(Request::Flush) => self.flush(false),
                Some(Request::End(ending, code)) => self.finish(ending, code),
            });
            if let Some(request) = request {
                exit::answer();
                if request != Request::Flush {
                    // Forked children close our descriptor, so its number must not be reused.
                    return std::mem::forget(self);
                }
            }
        }
    }

    fn tick(&mut self) {
        let control = self.spool.control().unwrap_or(self.obeyed);
        self.host.steer(|schedule| schedule.ordered = control.tracing);
        if control != self.obeyed {
            self.flush(control.snapshots != self.obeyed.snapshots);
            self.obeyed = control;
            _ = self.presence.acknowledge(control.generation);
        }
        let expired = |timeout| locked(&self.outlet.hangs).expired(timeout, Instant::now());
        if self.settings.hang_timeout.is_some_and(expired) {
            self.flush(true);
        }
    }

    fn flush(&self, unfinished_too: bool) {
        self.counters.flush();
        // The gate is not held meanwhile: the program's threads pass it, and must not wait for a disk.
        let session = self.host.gate().session.clone();
        if let Some(session) = session {
            // What a failed flush leaves behind comes with the next, or is counted at the end.
            _ = if unfinished_too { session.flush_unfinished() } else { session.flush() };
        }
    }

    fn finish(&mut self, ending: Ending, code: i32) {
        self.counters.flush();
        let session = self.host.gate().session.take();
        // The stream holds every loss, and there is nobody else to tell.
        _ = session.and_then(Arc::into_inner).map(Session::finish);
        self.end_stream(Vec::new(), ending, Some(code));
    }

    fn end_stream(&mut self, mut records: Vec<Record>, ending: Ending, code: Option<i32>) {
        let mut end = ProcessEnd::new(self.host.feed.process(), now_ns(), ending);
        end.code = code;
        records.push(end.into());
        // A spool turns its failures into losses.
        _ = self.outlet.write(&Batch::new(records));
    }
}

/// Traces between `cudaProfilerStart` and `cudaProfilerStop`.
struct ProfilerSwitch(&'static Host);

impl Listener for ProfilerSwitch {
    fn call(&self, call: &Call<'_>) {
        // On the way out, the driver holds no lock that turning CUPTI on could need.
        if call.phase == Phase::Exit {
            let started = call.kind == CallKind::ProfilerStart;
            self.0.steer(|schedule| schedule.captures = Some(started.into()));
        }
    }
}

/// The session's sink. The tracer keeps a clone.
#[derive(Clone)]
struct Outlet {
    writer: Arc<Mutex<SpoolWriter>>,
    hangs: Arc<Mutex<HangWatch>>,
    wrote: SyncSender<()>,
}

impl Sink for Outlet {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        locked(&self.hangs).observe(&batch.records, Instant::now());
        locked(&self.writer).write(batch).inspect(|()| _ = self.wrote.try_send(()))
    }
}
