//! The descriptions seen so far, for a sink that needs to know what a record's ids stand for.

use std::hash::Hash;

use foldhash::HashMap;

use crate::{
    CallStacks, Context, Device, Kind, Metric, Name, Process, ProcessId, Record, Stream, ThreadId,
};

/// The most descriptions of one kind.
const MAX_PER_KIND: usize = 1 << 16;

/// Remembers processes, devices, contexts, streams, thread names, metrics and call stacks.
///
/// It holds up to 65,536 descriptions of each kind. Beyond that, it keeps the oldest quarter, which
/// tend to be long-lived, and the newest quarter, which are probably in use. It drops the rest and
/// [counts](Self::forgotten) them.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    processes: BoundedMap<ProcessId, Process>,
    devices: BoundedMap<(ProcessId, u32), Device>,
    contexts: BoundedMap<(ProcessId, u32), Context>,
    streams: BoundedMap<(ProcessId, u32), Stream>,
    threads: BoundedMap<(ProcessId, ThreadId), Name>,
    metrics: BoundedMap<Name, Metric>,
    stacks: CallStacks,
}

#[derive(Clone, Debug)]
struct BoundedMap<K, V> {
    /// Each value has its serial number of insertion.
    entries: HashMap<K, (u64, V)>,
    inserted: u64,
    forgotten: u64,
}

impl<K, V> Default for BoundedMap<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), inserted: 0, forgotten: 0 }
    }
}

impl<K: Eq + Hash, V> BoundedMap<K, V> {
    fn insert(&mut self, key: K, value: V) {
        self.inserted += 1;
        self.entries.insert(key, (self.inserted, value));
        if self.entries.len() > MAX_PER_KIND {
            let mut serials = Vec::from_iter(self.entries.values().map(|(serial, _)| *serial));
            serials.sort_unstable();
            let middle = serials[MAX_PER_KIND / 4]..serials[3 * MAX_PER_KIND / 4];
            self.entries.retain(|_, (serial, _)| !middle.contains(serial));
            self.forgotten += (serials.len() - self.entries.len()) as u64;
        }
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.values().map(|(_, value)| value)
    }
}

impl Catalog {
    /// An empty catalog.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores `record` if it is a description.
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Process(it) => self.processes.insert(it.id, it.clone()),
            Record::Device(it) => self.devices.insert((it.process, it.ordinal), it.clone()),
            Record::Context(it) => self.contexts.insert((it.process, it.id), it.clone()),
            Record::Stream(it) => self.streams.insert((it.process, it.id), it.clone()),
            Record::Thread(it) => self.threads.insert((it.process, it.id), it.name.clone()),
            Record::Metric(it) => self.metrics.insert(it.name.clone(), it.clone()),
            _ => self.stacks.observe(record),
        }
    }

    /// How many descriptions of `kind` were dropped to bound the memory.
    pub fn forgotten(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Process => self.processes.forgotten,
            Kind::Device => self.devices.forgotten,
            Kind::Context => self.contexts.forgotten,
            Kind::Stream => self.streams.forgotten,
            Kind::Thread => self.threads.forgotten,
            Kind::Metric => self.metrics.forgotten,
            Kind::Stack => self.stacks.forgotten(),
            _ => 0,
        }
    }

    /// The frames and stacks, which have a limit of their own.
    pub fn stacks(&self) -> &CallStacks {
        &self.stacks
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

    /// The metric with this [`Metric::name`].
    pub fn metric(&self, name: &Name) -> Option<&Metric> {
        self.metrics.get(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Thread;

    #[test]
    fn past_the_limit_the_oldest_and_newest_threads_are_kept_and_the_rest_counted() {
        const THREADS: i64 = 200_000;
        let (mut catalog, process, name) = (Catalog::new(), ProcessId(1), Name::from("worker"));
        for id in 0..THREADS {
            catalog.observe(&Thread::new(process, ThreadId(id), name.clone()).into());
        }
        let is_known = |id: &i64| catalog.thread_name(process, ThreadId(*id)).is_some();
        let known = (0..THREADS).filter(is_known).count();
        assert!(known <= MAX_PER_KIND && is_known(&0) && is_known(&(THREADS - 1)), "{known}");
        assert_eq!(known as u64 + catalog.forgotten(Kind::Thread), THREADS as u64);
        assert_eq!(catalog.forgotten(Kind::Process), 0);
    }
}
