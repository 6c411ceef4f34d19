//! The descriptions seen so far, for a sink that needs to know what a record's ids stand for.

use foldhash::HashMap;

use crate::{Context, Device, Metric, Name, Process, ProcessId, Record, Stream, ThreadId};

/// Remembers processes, devices, contexts, streams, thread names and metrics.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    processes: HashMap<ProcessId, Process>,
    devices: HashMap<(ProcessId, u32), Device>,
    contexts: HashMap<(ProcessId, u32), Context>,
    streams: HashMap<(ProcessId, u32), Stream>,
    threads: HashMap<(ProcessId, ThreadId), Name>,
    metrics: HashMap<Name, Metric>,
}

impl Catalog {
    /// A catalog that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes note of `record` if it is a description.
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Process(it) => _ = self.processes.insert(it.id, it.clone()),
            Record::Device(it) => _ = self.devices.insert((it.process, it.ordinal), it.clone()),
            Record::Context(it) => _ = self.contexts.insert((it.process, it.id), it.clone()),
            Record::Stream(it) => _ = self.streams.insert((it.process, it.id), it.clone()),
            Record::Thread(it) => _ = self.threads.insert((it.process, it.id), it.name.clone()),
            Record::Metric(it) => _ = self.metrics.insert(it.name.clone(), it.clone()),
            _ => {}
        }
    }

    /// The process with this id.
    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.processes.get(&id)
    }

    /// Every process, in no particular order.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    /// The device that `process` knows by `ordinal`.
    pub fn device(&self, process: ProcessId, ordinal: u32) -> Option<&Device> {
        self.devices.get(&(process, ordinal))
    }

    /// Every device of every process, in no particular order.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.values()
    }

    /// A context of `process`.
    pub fn context(&self, process: ProcessId, id: u32) -> Option<&Context> {
        self.contexts.get(&(process, id))
    }

    /// A stream of `process`.
    pub fn stream(&self, process: ProcessId, id: u32) -> Option<&Stream> {
        self.streams.get(&(process, id))
    }

    /// The name of a thread of `process`.
    pub fn thread_name(&self, process: ProcessId, id: ThreadId) -> Option<&Name> {
        self.threads.get(&(process, id))
    }

    /// The metric that readings call `name`.
    pub fn metric(&self, name: &Name) -> Option<&Metric> {
        self.metrics.get(name)
    }
}
