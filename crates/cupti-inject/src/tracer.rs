//! Starts the tracing session when CUDA starts, and runs the control thread.
//!
//! The control thread wakes every 50 ms. It applies the schedule and the requests of `cuscope ctl`,
//! and checks for a hang. When the process ends, it flushes and ends the trace (see `exit`).

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cupti_records::{Batch, Ending, Process, ProcessEnd, Record, Sink, now_ns};
use cupti_safe::hub::{Call, CallKind, Hub, Interests, Listener, Phase};
use cupti_safe::{GraphNodes, Session, SessionBuilder, with_signals_blocked};
use cupti_spool::{Control, Spool};

use crate::counters::Counters;
use crate::exit::{self, Request};
use crate::file_thread::FileThread;
use crate::panics::{catch_panic, locked};
use crate::process_state::{self, ProcessState};
use crate::settings::{self, Capture, Settings};
use crate::spool_sink::SpoolSink;
use crate::{hooks, last_thread, thread_names, untraced};

/// How often the control thread checks the schedule and the spool's control file.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The name that CUPTI reports to another profiler that tries to subscribe while we do.
const HOLDER: &str = "cuscope record";

/// Starts tracing this process, or reports why it cannot be traced.
pub(crate) fn start() {
    let state = ProcessState::get();
    process_state::note_cuda_started();
    let started = match &state.settings {
        Ok(settings) if settings.output.as_os_str().is_empty() => {
            Err(format!("{} names no trace folder", settings::OUTPUT))
        }
        Ok(settings) => Tracer::start(state, settings),
        Err(error) => Err(error.to_string()),
    };
    if let Err(problem) = started {
        state.feed.set_paused(true);
        untraced::report_untraced(&problem);
    }
}

fn spawn_failed(error: io::Error) -> String {
    format!("cannot start a thread: {error}")
}

fn requested_graph_nodes(control: Control) -> Option<GraphNodes> {
    control.graph_nodes_per_million.and_then(GraphNodes::from_per_million)
}

struct Tracer {
    state: &'static ProcessState,
    settings: &'static Settings,
    /// Reads the control file. It is separate from the sink's thread, so that `cuscope ctl` is
    /// answered while the sink waits for a slow disk.
    reader: FileThread<Spool>,
    sink: SpoolSink,
    /// The contents of the control file that were last acted on.
    applied: Control,
    counters: Counters,
    is_exiting: bool,
}

impl Tracer {
    fn start(state: &'static ProcessState, settings: &'static Settings) -> Result<(), String> {
        let cannot_write =
            |why: &dyn Display| format!("cannot write to {:?}: {why}", settings.spool().path());
        let reader = FileThread::spawn(|_| Ok(settings.spool())).map_err(spawn_failed)?;
        let (sink, first_write) = SpoolSink::open(settings, state.feed.process())
            .map_err(|error| cannot_write(&error))?;
        if let Some(why) = sink.lack_of_room() {
            untraced::warn(&(cannot_write(&why) + "; what finds no room is counted as lost"));
        }
        let (applied, counters) = (Control::default(), Counters::default());
        let mut tracer =
            Self { state, settings, reader, sink, applied, counters, is_exiting: false };
        tracer.applied = tracer.control();
        state.update_schedule(|schedule| schedule.ctl_override = tracer.applied.tracing);

        let process = tracer.process();
        if let Err(error) = tracer.open_session(process.clone()) {
            state.update_schedule(|schedule| schedule.ctl_override = Some(false));
            let records = vec![process.into(), state.unavailable(&error).into()];
            tracer.end_stream(records, Ending::Stopped, None);
            return Ok(());
        }
        // The first write holds the process's own record. Wait for it, or a process that is killed
        // right after this would be missing from the trace.
        _ = first_write.recv_timeout(Duration::from_secs(1));
        tracer.counters = Counters::start(state, settings);
        tracer.sink.acknowledge(tracer.applied.generation);

        let builder = thread::Builder::new().name(thread_names::CONTROL.into());
        let thread =
            with_signals_blocked(|| builder.spawn(|| tracer.run())).map_err(spawn_failed)?;
        exit::install_exit_handler(thread.thread().clone());
        if settings.exit_hooks {
            hooks::install();
        }
        Ok(())
    }

    /// The contents of the control file, or the last contents that could be read.
    fn control(&self) -> Control {
        self.reader.run(|spool| spool.control().ok()).flatten().unwrap_or(self.applied)
    }

    fn process(&self) -> Process {
        let mut process = cupti_safe::this_process();
        process.id = self.state.feed.process();
        process.command.take_if(|_| !self.settings.command_line);
        process
    }

    fn open_session(&self, process: Process) -> Result<(), cupti_safe::Error> {
        let Self { state, settings, .. } = *self;
        let mut switch = state.switch();
        let builder = requested_graph_nodes(self.applied)
            .into_iter()
            .fold(settings.session(), SessionBuilder::graph_nodes)
            .holder(HOLDER)
            .link(false)
            .process(process)
            .feed(state.feed.clone())
            .paused(!switch.tracing)
            .sink(self.sink.clone());
        if settings.capture == Some(Capture::Profiler) {
            let calls = Interests::calls([CallKind::ProfilerStart, CallKind::ProfilerStop]);
            // The listener is leaked, so that it stays for as long as the process lives.
            std::mem::forget(Hub::get()?.listen(HOLDER, calls, Arc::new(ProfilerSwitch(state)))?);
        }
        switch.session = Some(builder.start()?.into());
        Ok(())
    }

    fn run(mut self) {
        loop {
            thread::park_timeout(POLL_INTERVAL);
            let request = exit::request();
            catch_panic(|| match request {
                None => self.poll(),
                Some(Request::Flush) => self.flush(false),
                Some(Request::End(ending, code)) => self.finish(ending, code),
            });
            if request.is_some() {
                exit::complete_request();
            }
            // The thread stays until the process ends, or a leak checker would report what it holds.
            if let Some(Request::End(..)) = request {
                loop {
                    thread::park();
                }
            }
        }
    }

    fn poll(&mut self) {
        let control = self.control();
        self.state.update_schedule(|schedule| schedule.ctl_override = control.tracing);
        if let Some(share) = requested_graph_nodes(control)
            && Some(share) != requested_graph_nodes(self.applied)
        {
            // Flush first, so that work which ran under the old share gets that share's weight.
            self.flush(false);
            let session = self.state.switch().session.clone();
            // This fails only if CUPTI has failed, and the session records that as a loss.
            _ = session.map(|session| session.set_graph_nodes(share));
        }
        if control != self.applied {
            self.flush(control.snapshots != self.applied.snapshots);
            self.applied = control;
            self.sink.acknowledge(control.generation);
        }
        let expired = |timeout| locked(&self.sink.hang_detector).expired(timeout, Instant::now());
        if self.settings.hang_timeout.is_some_and(expired) {
            self.flush(true);
        }
        if !self.is_exiting && self.reader.run(|_| last_thread::program_has_ended()) == Some(true) {
            self.is_exiting = last_thread::exit();
        }
    }

    fn flush(&self, include_unfinished: bool) {
        self.counters.flush();
        // Release the lock before flushing. The program's threads take it too, and must not wait
        // for a disk.
        let session = self.state.switch().session.clone();
        if let Some(session) = session {
            // If the flush fails, its records come with the next one, or are counted as lost at the
            // end.
            _ = if include_unfinished { session.flush_unfinished() } else { session.flush() };
        }
    }

    fn finish(&mut self, ending: Ending, code: i32) {
        self.counters.flush();
        let session = self.state.switch().session.take();
        // The result can be ignored: every loss is already a record in the spool.
        _ = session.and_then(Arc::into_inner).map(Session::finish);
        self.end_stream(Vec::new(), ending, Some(code));
    }

    fn end_stream(&mut self, mut records: Vec<Record>, ending: Ending, code: Option<i32>) {
        let mut end = ProcessEnd::new(self.state.feed.process(), now_ns(), ending);
        end.code = code;
        records.push(end.into());
        // The spool's writer counts a failed write as a loss.
        _ = self.sink.write(&Batch::new(records));
    }
}

/// Traces between `cudaProfilerStart` and `cudaProfilerStop`.
struct ProfilerSwitch(&'static ProcessState);

impl Listener for ProfilerSwitch {
    fn call(&self, call: &Call<'_>) {
        // Act as the call returns, when the driver holds no lock that enabling CUPTI could need.
        if call.phase == Phase::Exit {
            let started = call.kind == CallKind::ProfilerStart;
            self.0.update_schedule(|schedule| schedule.captures = Some(started.into()));
        }
    }
}
