//! The trace that JAX's profiler writes, or that xprof makes of an xplane.
//!
//! Its events have no category. The name of an event's `pid` says whether it is of the host or of a
//! GPU, and these names come before the events.

mod annotations;
mod gpu;
mod operators;

use cupti_records::*;
use foldhash::HashMap;

use self::annotations::Annotations;
use self::operators::Operators;
use super::event::{Event, EventContext, id};
use crate::Remark;
use crate::builder::TraceBuilder;
use crate::python::carried;

/// XLA keeps this many events, unless it is told otherwise.
const EVENT_LIMIT: u64 = 1_000_000;

pub struct Xla {
    process: ProcessId,
    planes: HashMap<i64, Plane>,
    /// The names of each plane's lines, which are threads or streams.
    lines: HashMap<(i64, i64), Name>,
    annotations: Annotations,
    operators: Operators,
    events: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Plane {
    Host,
    Gpu(u32),
    /// Such as a TPU.
    OtherDevice,
}

impl Plane {
    /// The name is like `/device:GPU:0`, and may follow a host's.
    fn named(name: &str) -> Option<Self> {
        let name =
            name.split(' ').find(|it| it.starts_with("/device:") || it.starts_with("/host:"))?;
        Some(match name.strip_prefix("/device:") {
            Some(device) => device
                .strip_prefix("GPU:")
                .and_then(|it| it.parse().ok())
                .map_or(Self::OtherDevice, Self::Gpu),
            None => Self::Host,
        })
    }
}

impl Xla {
    pub fn new(process: ProcessId) -> Self {
        let (planes, lines, annotations, operators) = Default::default();
        Self { process, planes, lines, annotations, operators, events: 0 }
    }

    /// Whether the file is one of XLA's.
    pub fn is_found(&self) -> bool {
        self.events > 0
    }

    /// Reads an event that has no category. Returns true if the event was handled and needs nothing
    /// more.
    pub fn take(&mut self, event: &Event<'_>, builder: &mut TraceBuilder) -> Result<bool, String> {
        let line = (id(event.pid), id(event.tid));
        if event.phase == b"M" {
            match (event.name.raw(), event.args.name("name", &mut builder.names)) {
                (b"process_name", Some(name)) => {
                    self.planes.extend(Plane::named(&name).map(|it| (line.0, it)))
                }
                (b"thread_name", Some(name)) => _ = self.lines.insert(line, name),
                _ => {}
            }
            return Ok(false);
        }
        let Some(&plane) =
            self.planes.get(&line.0).filter(|_| matches!(event.phase, b"X" | b"i" | b"I"))
        else {
            // The list of events closes with an empty one.
            return Ok(event.phase.is_empty() && !self.planes.is_empty());
        };
        self.events += 1;
        let (span, ended) = event.span()?;
        let (at, line) = (EventContext { process: self.process, span }, self.lines.get(&line));
        let record = match plane {
            Plane::Host => self.host(event, at, builder)?,
            Plane::Gpu(ordinal) => {
                let mut record = gpu::work(event, at, ordinal, line.map(|it| &**it), builder)?;
                if let Some(work) = record.as_mut().and_then(Record::work_mut) {
                    self.operators.assign(work, event, builder);
                }
                record
            }
            Plane::OtherDevice => {
                builder.unmodelled.add(b"events of a TPU or another device", 1);
                builder.has_unread_gpu_events = true;
                None
            }
        };
        if let Some(record) = record {
            builder.push_if_ended(record, span.start_ns(), ended);
        }
        Ok(true)
    }

    fn host(
        &mut self,
        event: &Event<'_>,
        at: EventContext,
        builder: &mut TraceBuilder,
    ) -> Result<Option<Record>, String> {
        let (name, thread) = (event.name.name(&mut builder.names), ThreadId(id(event.tid)));
        if let Some(function) = name.strip_prefix('$').filter(|_| event.phase == b"X") {
            builder.has_python = true;
            let name = builder.names.intern(python_name(function));
            let range = Range::new(at.process, RangeId(0), at.span, thread, name);
            return Ok(Some(carried::function(range, None, None)));
        }
        if name == "BUFFER_FLUSH" || name == "<UNKNOWN>" {
            return Ok(Some(Overhead::new(at.process, at.span, name).into()));
        }
        let Some(correlation) = event.args.get("correlation_id")? else {
            let step = event.args.find("step_num").map(|it| it.name(&mut builder.names));
            self.annotations.push(thread, at.span, name, step, event.phase != b"X");
            return Ok(None);
        };
        let mut call = match function_in(&name) {
            Some(function) => {
                let function = builder.names.intern(function);
                builder.call(at.process, at.span, thread, function)
            }
            // On CUDA, XLA names a call after the GPU work that it launches, not after the API
            // function.
            None => {
                let details =
                    event.args.find("memcpy_details").or(event.args.find("memset_details"));
                let waits = details.is_some_and(|it| it.raw().ends_with(b"async:0"));
                let suffix = if waits { "" } else { "Async" };
                let (name, kind) = match name.get(..6) {
                    Some("Memcpy") => (format!("{name}{suffix}"), CallKind::Copy),
                    Some("Memset") => (format!("{name}{suffix}"), CallKind::Set),
                    _ => ("kernel launch".into(), CallKind::Launch),
                };
                ApiCall::new(at.process, at.span, thread, builder.names.intern(name), kind)
            }
        };
        call.correlation = correlation;
        call.api = if call.name.starts_with("cuda") || call.name.starts_with("hip") {
            Api::Runtime
        } else {
            Api::Driver
        };
        self.operators.saw_call(&call);
        Ok(Some(call.into()))
    }

    pub fn finish(&mut self, builder: &mut TraceBuilder) {
        let mut process = Process::new(self.process, Name::default(), 0, 0);
        process.tracer = Some(Process::XLA_PROFILER.into());
        builder.processes.insert(self.process, process);
        let lines =
            self.lines.iter().filter(|((pid, _), _)| self.planes.get(pid) == Some(&Plane::Host));
        let threads = lines.map(|((_, tid), name)| (ThreadId(*tid), name.clone())).collect();
        std::mem::take(&mut self.annotations).finish(self.process, &threads, builder);
        std::mem::take(&mut self.operators).finish(self.process, builder);
        let threads =
            threads.into_iter().map(|(id, name)| Thread::new(self.process, id, name).into());
        builder.descriptions.extend(threads);
        if self.events == EVENT_LIMIT {
            builder.remarks.push(Remark::EventLimit);
            builder.losses.push((
                LossCause::MissingEnd,
                0,
                "the profiler kept its first million events".into(),
            ));
        }
    }
}

/// The API function in a name such as `cuGraphLaunch (CudaGraph:24)`. A kernel's name has none.
fn function_in(name: &str) -> Option<&str> {
    let function = name.split(' ').next()?;
    let verb = ["cuda", "cu", "hip"].iter().find_map(|prefix| function.strip_prefix(prefix))?;
    let is_word = verb.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    (verb.starts_with(char::is_uppercase) && is_word).then_some(function)
}

/// `pjit.py:123 cache_miss` or `builtins len`, as torch.profiler would name it.
fn python_name(function: &str) -> String {
    let (place, function) = function.rsplit_once(' ').unwrap_or(("", function));
    match place.rsplit_once(':').filter(|(_, line)| line.parse::<u32>().is_ok()) {
        Some((file, line)) => format!("{file}({line}): {function}"),
        None => format!("<built-in function {function}>"),
    }
}
