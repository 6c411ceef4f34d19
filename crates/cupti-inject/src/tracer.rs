//! Starts the session, and runs the thread that steers it and ends it.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cupti_records::{
    Batch, Ending, Loss, LossCause, Process, ProcessEnd, Record, Sink, now_ns, with_causes,
};
use cupti_safe::hub::{Call, CallKind, Hub, Interests, Listener, Phase};
use cupti_safe::{GraphNodes, Session, SessionBuilder, with_signals_blocked};
use cupti_spool::{Control, Spool};

use crate::counters::Counters;
use crate::exit::{self, Request};
use crate::file_thread::FileThread;
use crate::host::{self, Host, locked};
use crate::outlet::Outlet;
use crate::{Capture, Settings, hooks, last_thread, untraced};

pub(crate) const THREAD_NAME: &str = "cuscope-control";
/// How often the schedule and the spool's control are looked at.
const TICK: Duration = Duration::from_millis(50);
/// What another profiler is told when it finds CUPTI taken.
const HOLDER: &str = "cuscope record";

/// Traces this process from now on, or says why not.
pub(crate) fn start() {
    let host = Host::get();
    host::note_cuda_started();
    let started = match &host.settings {
        Ok(settings) if settings.output.as_os_str().is_empty() => {
            Err("CUSCOPE_OUTPUT names no trace folder".into())
        }
        Ok(settings) => Tracer::start(host, settings),
        Err(error) => Err(error.to_string()),
    };
    if let Err(problem) = started {
        host.feed.set_paused(true);
        untraced::announce(&problem);
    }
}

/// The record that tells the user why something is not traced.
pub(crate) fn unavailable(host: &Host, error: &dyn Error) -> Loss {
    let detail = Vec::from_iter(with_causes(error).lines().map(str::trim)).join(" ");
    Loss::new(host.feed.process(), now_ns(), LossCause::Unavailable, 0).with_detail(detail)
}

fn no_thread(error: io::Error) -> String {
    format!("cannot start a thread: {error}")
}

fn ordered_share(control: Control) -> Option<GraphNodes> {
    control.graph_nodes_per_million.and_then(GraphNodes::from_per_million)
}

struct Tracer {
    host: &'static Host,
    settings: &'static Settings,
    /// Not the outlet's thread, so that orders are heard while that writes to a slow disk.
    reader: FileThread<Spool>,
    outlet: Outlet,
    obeyed: Control,
    counters: Counters,
    is_exiting: bool,
}

impl Tracer {
    fn start(host: &'static Host, settings: &'static Settings) -> Result<(), String> {
        let cannot_write =
            |why: &dyn Display| format!("cannot write to {:?}: {why}", settings.spool().path());
        let reader = FileThread::spawn(|_| Ok(settings.spool())).map_err(no_thread)?;
        let (outlet, first_write) =
            Outlet::open(settings, host.feed.process()).map_err(|error| cannot_write(&error))?;
        if let Some(why) = outlet.lack_of_room() {
            untraced::warn(&(cannot_write(&why) + "; what finds no room is counted as lost"));
        }
        let (obeyed, counters) = (Control::default(), Counters::default());
        let mut tracer =
            Self { host, settings, reader, outlet, obeyed, counters, is_exiting: false };
        tracer.obeyed = tracer.control();
        host.steer(|schedule| schedule.ordered = tracer.obeyed.tracing);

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
        tracer.outlet.acknowledge(tracer.obeyed.generation);

        let builder = thread::Builder::new().name(THREAD_NAME.into());
        let thread = with_signals_blocked(|| builder.spawn(|| tracer.run())).map_err(no_thread)?;
        exit::watch(thread.thread().clone());
        if settings.exit_hooks {
            hooks::install();
        }
        Ok(())
    }

    /// The standing orders, or the last that could be read.
    fn control(&self) -> Control {
        self.reader.run(|spool| spool.control().ok()).flatten().unwrap_or(self.obeyed)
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
        let builder = ordered_share(self.obeyed)
            .into_iter()
            .fold(settings.session(), SessionBuilder::graph_nodes)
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
            if request.is_some() {
                exit::answer();
            }
            // The thread stays until the process ends, or a leak checker would report what it holds.
            if let Some(Request::End(..)) = request {
                loop {
                    thread::park();
                }
            }
        }
    }

    fn tick(&mut self) {
        let control = self.control();
        self.host.steer(|schedule| schedule.ordered = control.tracing);
        if let Some(share) = ordered_share(control)
            && Some(share) != ordered_share(self.obeyed)
        {
            // What has finished under the old share is weighed under it.
            self.flush(false);
            let session = self.host.gate().session.clone();
            // It fails only where CUPTI has, which the stream reports.
            _ = session.map(|session| session.set_graph_nodes(share));
        }
        if control != self.obeyed {
            self.flush(control.snapshots != self.obeyed.snapshots);
            self.obeyed = control;
            self.outlet.acknowledge(control.generation);
        }
        let expired = |timeout| locked(&self.outlet.hangs).expired(timeout, Instant::now());
        if self.settings.hang_timeout.is_some_and(expired) {
            self.flush(true);
        }
        if !self.is_exiting && self.reader.run(|_| last_thread::program_has_ended()) == Some(true) {
            self.is_exiting = last_thread::exit();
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
