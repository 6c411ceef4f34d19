//! Processes, threads and devices, pieced together from a file's header and metadata events.
//!
//! Which process an event belongs to depends on who wrote the file:
//! - A file of torch.profiler holds one process.
//! - A file that merges ranks has a label before each `pid`, as in `[TP01] 4711`. Each label is one
//!   process.
//! - A timeline of cuscope's may hold several processes. A metadata event names the process of each
//!   `pid` before that `pid` is used.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{
    Device, DeviceUuid, Name, Overhead, Process, ProcessId, Span, Thread, ThreadId,
};
use foldhash::HashMap;

use super::event::{Event, id};
use crate::Remark;
use crate::builder::TraceBuilder;
use crate::json::{Object, Value};

const MAX_LABELS: usize = 1 << 14;

pub struct Descriptions {
    /// What the header says of the file's process.
    implied: Process,
    /// The processes that no metadata event names. The first is for events without a label.
    parts: Vec<Part>,
    labels: BTreeMap<Vec<u8>, usize>,
    /// The part that the last event belongs to.
    current: usize,
    /// The process behind each `pid`, where the file says.
    owners: HashMap<i64, ProcessId>,
    /// The `pid` of the last host event, as it was written.
    last_host: Option<Vec<u8>>,
    /// What the header says of each ordinal.
    properties: BTreeMap<u32, Device>,
    /// The name and the UUID of each device that a named process used.
    devices: BTreeMap<(ProcessId, u32), (Name, Option<DeviceUuid>)>,
    driver_version: u32,
}

/// What is known of the process whose events have one label.
#[derive(Default)]
struct Part {
    /// Assigned at its first event.
    id: Option<ProcessId>,
    /// The `pid`s that have host events.
    hosts: BTreeSet<i64>,
    /// The devices of its work, and those of its allocations.
    ordinals: BTreeSet<u32>,
    memory_ordinals: BTreeSet<u32>,
    /// The times in which the profiler says that it was on.
    windows: Vec<Span>,
    programs: HashMap<i64, Name>,
    thread_names: BTreeMap<(i64, i64), Name>,
}

impl Descriptions {
    pub fn new(implied: ProcessId) -> Self {
        let mut implied = Process::new(implied, Name::default(), 0, 0);
        implied.tracer = Some("torch.profiler".into());
        Self {
            implied,
            parts: vec![Part::default()],
            labels: BTreeMap::new(),
            current: 0,
            owners: HashMap::default(),
            last_host: None,
            properties: BTreeMap::new(),
            devices: BTreeMap::new(),
            driver_version: 0,
        }
    }

    /// Whether the file is a timeline of cuscope's.
    pub fn are_ours(&self) -> bool {
        !self.owners.is_empty()
    }

    /// Makes the part that `event` belongs to the current one.
    #[inline]
    fn find_part(&mut self, event: &Event<'_>) -> Result<&mut Part, String> {
        self.current = 0;
        if let Some(pid) = event.pid.raw().strip_prefix(b"[")
            && let Some(length) = memchr::memchr(b']', pid)
        {
            if !self.labels.contains_key(&pid[..length]) {
                if self.labels.len() == MAX_LABELS {
                    return Err(format!(
                        "the file merges more ranks than the limit of {MAX_LABELS}"
                    ));
                }
                self.labels.insert(pid[..length].into(), self.parts.len());
                self.parts.push(Part::default());
            }
            self.current = self.labels[&pid[..length]];
        }
        Ok(&mut self.parts[self.current])
    }

    /// The process that `event` belongs to.
    #[inline]
    pub fn owner(
        &mut self,
        event: &Event<'_>,
        builder: &TraceBuilder,
    ) -> Result<ProcessId, String> {
        self.find_part(event)?;
        let named = if self.owners.is_empty() { None } else { self.owners.get(&id(event.pid)) };
        let (index, part) = (self.current, &mut self.parts[self.current]);
        Ok(*named
            .unwrap_or_else(|| part.id.get_or_insert_with(|| builder.process_id(index as i64))))
    }

    /// Notes that the last event was of a host thread.
    #[inline]
    pub fn saw_host(&mut self, event: &Event<'_>) {
        if self.last_host.as_deref() != Some(event.pid.raw()) {
            self.last_host = Some(event.pid.raw().into());
            self.parts[self.current].hosts.insert(id(event.pid));
        }
    }

    /// Notes that the last event was work on this device.
    #[inline]
    pub fn saw_device(&mut self, ordinal: u32) {
        self.parts[self.current].ordinals.insert(ordinal);
    }

    /// Notes that the last event was an allocation on this device.
    pub fn saw_memory(&mut self, ordinal: u32) {
        self.parts[self.current].memory_ordinals.insert(ordinal);
    }

    /// Notes the event with which the profiler marks the time in which it was on.
    pub fn saw_window(&mut self, event: &Event<'_>, span: Span) -> Result<(), String> {
        self.find_part(event).map(|part| part.windows.push(span))
    }

    /// Reads one member of the top-level JSON object, other than the list of events.
    pub fn header(
        &mut self,
        key: &[u8],
        value: Value<'_>,
        builder: &mut TraceBuilder,
    ) -> Result<(), String> {
        match key {
            _ if value.is_null() => {}
            b"baseTimeNanoseconds" => builder.base_ns = Some(value.decode("baseTimeNanoseconds")?),
            b"host_name" => self.implied.host = value.name(&mut builder.names),
            b"cupti_version" => self.implied.cupti_version = value.decode("").ok(),
            b"cuda_driver_version" => self.driver_version = value.decode("").unwrap_or(0),
            b"distributedInfo" => {
                let info = value.object().unwrap_or_default();
                self.implied.rank = info.unless_negative("rank")?;
                self.implied.world_size = info.unless_negative("world_size")?;
            }
            b"deviceProperties" => {
                let devices = value.elements().unwrap_or_default().into_iter();
                for (properties, index) in devices.filter_map(Value::object).zip(0..) {
                    let device = device(self.implied.id, index, &properties, builder)?;
                    self.properties.insert(device.ordinal, device);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn metadata(
        &mut self,
        event: &Event<'_>,
        builder: &mut TraceBuilder,
    ) -> Result<(), String> {
        let (args, pid) = (&event.args, id(event.pid));
        match event.name.raw() {
            b"process_name" => match args.get("process")? {
                Some(process) => self.named_process(pid, ProcessId(process), args, builder)?,
                None => {
                    let name = args.name("name", &mut builder.names);
                    self.find_part(event)?.programs.extend(name.map(|it| (pid, it)))
                }
            },
            b"thread_name" => {
                // cuscope puts its own track label in `name`, and the program's name for the thread
                // in `thread name`.
                let key = if self.owners.contains_key(&pid) { "thread name" } else { "name" };
                let name = args.name(key, &mut builder.names);
                self.find_part(event)?
                    .thread_names
                    .extend(name.map(|name| ((pid, id(event.tid)), name)));
            }
            _ => builder.redundant.add(b"layout hints", 1),
        }
        Ok(())
    }

    fn named_process(
        &mut self,
        pid: i64,
        id: ProcessId,
        args: &Object<'_>,
        builder: &mut TraceBuilder,
    ) -> Result<(), String> {
        let mut text = |key| args.name(key, &mut builder.names);
        let host = text("host").unwrap_or_default();
        let mut process =
            Process::new(id, host, args.or_zero("os pid")?, args.or_zero("start ns")?);
        (process.rank, process.world_size) = (args.get("rank")?, args.get("world size")?);
        (process.name, process.command) = (text("program"), text("command"));
        process.tracer = text("tracer");
        if let Some((ordinal, name)) = args.get("device")?.zip(text("device name")) {
            self.devices.insert((id, ordinal), (name, args.parsed("uuid", DeviceUuid::parse)));
        }
        builder.processes.insert(id, process);
        self.owners.insert(pid, id);
        Ok(())
    }

    /// Adds the descriptions to `builder`. For a file of XLA's, the process is already described.
    pub fn finish(&mut self, is_from_xla: bool, builder: &mut TraceBuilder) {
        builder.has_thread_0 = self.parts.iter().any(|part| part.hosts.contains(&0));
        builder.is_ours = self.are_ours();
        if is_from_xla {
            return;
        }
        builder.is_merged =
            !self.are_ours() && (!self.labels.is_empty() || self.parts[0].hosts.len() > 1);
        if !self.are_ours() && self.parts.iter().all(|part| part.id.is_none()) {
            self.parts[0].id = Some(self.implied.id);
        }
        for part in &self.parts {
            for (&(pid, tid), name) in &part.thread_names {
                let implied = part.id.filter(|_| part.hosts.contains(&pid));
                let process = self.owners.get(&pid).copied().or(implied);
                let thread = process.map(|it| Thread::new(it, ThreadId(tid), name).into());
                builder.descriptions.extend(thread);
            }
        }
        for (&(process, ordinal), (name, uuid)) in &self.devices {
            // The header has one device per ordinal, which may be another process's.
            let alike = self.properties.values().find(|device| device.name == *name);
            let mut device = alike.cloned().unwrap_or_else(|| Device::new(process, ordinal, name));
            (device.process, device.ordinal, device.uuid) = (process, ordinal, *uuid);
            builder.descriptions.push(device.into());
        }
        self.describe(&self.parts[0], self.implied.clone(), builder);
        let ranks = BTreeSet::from_iter(self.labels.keys().filter_map(|label| rank_in(label)));
        for (label, index) in &self.labels {
            // The header is that of one of the merged files.
            let mut process = self.implied.clone();
            process.rank = rank_in(label).filter(|_| ranks.len() == self.labels.len());
            self.describe(&self.parts[*index], process, builder);
        }
    }

    /// Adds the process of `part`, using `process` as a template, and its devices.
    fn describe(&self, part: &Part, mut process: Process, builder: &mut TraceBuilder) {
        let Some(id) = part.id else { return };
        let mut hosts = part.hosts.iter().filter(|pid| !self.owners.contains_key(pid));
        (process.id, process.pid) = (id, hosts.next().copied().unwrap_or(0));
        process.name = part.programs.get(&process.pid).cloned();
        if hosts.next().is_some() && !builder.remarks.contains(&Remark::SeveralProcesses) {
            builder.remarks.push(Remark::SeveralProcesses);
        }
        builder.processes.insert(id, process);
        let marked = if part.windows.is_empty() { &self.parts[0] } else { part };
        mark_time_between(marked.windows.clone(), id, builder);
        // On ROCm, work names its GPU by another number than the header does.
        let first = self.properties.values().next().filter(|it| is_amd(it));
        let any = first.filter(|first| self.properties.values().all(|it| it.name == first.name));
        if let ([ordinal], 1, Some(_)) =
            (&Vec::from_iter(&part.ordinals)[..], part.memory_ordinals.len(), first)
        {
            builder.memory_devices.push((id, **ordinal));
        }
        // In a merged file, describe only the devices that each rank used. Otherwise every rank
        // would repeat all the devices of the header.
        let listed = self.properties.keys().filter(|_| self.labels.is_empty());
        for &ordinal in BTreeSet::from_iter(listed.chain(&part.ordinals)) {
            if let Some(mut device) = self.properties.get(&ordinal).or(any).cloned() {
                (device.process, device.ordinal) = (id, ordinal);
                device.driver_version = self.driver_version;
                builder.descriptions.push(device.into());
            }
        }
    }
}

/// Marks the time between profiler windows as not traced, for a file in which a tool has joined
/// several windows.
fn mark_time_between(mut windows: Vec<Span>, process: ProcessId, builder: &mut TraceBuilder) {
    windows.sort_by_key(|it| it.start_ns());
    let mut end_ns = windows.first().map_or(0, |it| it.end_ns());
    for window in windows {
        if window.start_ns() > end_ns {
            let between = Span::between(end_ns, window.start_ns());
            builder.push(Overhead::new(process, between, Overhead::TRACING_OFF).into());
        }
        end_ns = end_ns.max(window.end_ns());
    }
}

/// The number in a label such as `TP01`, if it has just one.
fn rank_in(label: &[u8]) -> Option<u32> {
    let mut numbers = label.split(|it| !it.is_ascii_digit()).filter(|it| !it.is_empty());
    str::from_utf8(numbers.next().filter(|_| numbers.next().is_none())?).ok()?.parse().ok()
}

fn is_amd(device: &Device) -> bool {
    device.limits.threads_per_warp == 64
        || ["AMD", "Radeon"].iter().any(|it| device.name.contains(it))
}

fn device(
    process: ProcessId,
    index: u32,
    it: &Object<'_>,
    builder: &mut TraceBuilder,
) -> Result<Device, String> {
    let name = it.name("name", &mut builder.names).unwrap_or_default();
    let mut device = Device::new(process, it.get("id")?.unwrap_or(index), name);
    device.compute_capability = (it.or_zero("computeMajor")?, it.or_zero("computeMinor")?);
    let limits = &mut device.limits;
    limits.multiprocessors = it.or_zero("numSms")?;
    limits.memory_bytes = it.or_zero("totalGlobalMem")?;
    limits.threads_per_warp = it.or_zero("warpSize")?;
    limits.threads_per_block = it.or_zero("maxThreadsPerBlock")?;
    limits.registers_per_block = it.or_zero("regsPerBlock")?;
    limits.registers_per_sm = it.or_zero("regsPerMultiprocessor")?;
    limits.shared_bytes_per_block = it.or_zero("sharedMemPerBlock")?;
    limits.shared_bytes_per_sm = it.or_zero("sharedMemPerMultiprocessor")?;
    let threads_per_sm: u32 = it.or_zero("maxThreadsPerMultiprocessor")?;
    limits.warps_per_sm = threads_per_sm.checked_div(limits.threads_per_warp).unwrap_or(0);
    // AMD's version numbers, such as 9.4 for gfx942, would be mistaken for an NVIDIA compute
    // capability.
    if is_amd(&device) {
        device.compute_capability = (0, 0);
    }
    Ok(device)
}
