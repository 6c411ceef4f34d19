//! Processes, threads and devices, pieced together from a file's header and metadata events.
//!
//! A file of torch.profiler is one process. One of cuscope may hold several, and then says whose
//! each `pid` is before it uses it.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{Device, DeviceUuid, Name, Process, ProcessId, Thread, ThreadId};
use foldhash::HashMap;

use super::event::{Event, id};
use crate::Remark;
use crate::harvest::Harvest;
use crate::json::{Object, Value};

pub struct Descriptions {
    /// The process of a file that names none.
    implied: Process,
    implied_is_used: bool,
    /// The process behind each `pid`, where the file says.
    owners: HashMap<i64, ProcessId>,
    /// The `pid`s that have host events.
    hosts: BTreeSet<i64>,
    /// The `pid` of the last host event, as it was written.
    last_host: Option<Vec<u8>>,
    programs: HashMap<i64, Name>,
    thread_names: BTreeMap<(i64, i64), Name>,
    /// What the header says of each ordinal.
    properties: BTreeMap<u32, Device>,
    /// The name and the UUID of each device that a named process used.
    devices: BTreeMap<(ProcessId, u32), (Name, Option<DeviceUuid>)>,
    driver_version: u32,
}

impl Descriptions {
    pub fn new(implied: ProcessId) -> Self {
        let mut implied = Process::new(implied, Name::default(), 0, 0);
        implied.tracer = Some("torch.profiler".into());
        Self {
            implied,
            implied_is_used: false,
            owners: HashMap::default(),
            hosts: BTreeSet::new(),
            last_host: None,
            programs: HashMap::default(),
            thread_names: BTreeMap::new(),
            properties: BTreeMap::new(),
            devices: BTreeMap::new(),
            driver_version: 0,
        }
    }

    /// Whether the file is a timeline of cuscope's.
    pub fn are_ours(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The process that `event` belongs to.
    #[inline]
    pub fn owner(&mut self, event: &Event<'_>) -> ProcessId {
        let named = if self.owners.is_empty() { None } else { self.owners.get(&id(event.pid)) };
        self.implied_is_used |= named.is_none();
        named.copied().unwrap_or(self.implied.id)
    }

    #[inline]
    pub fn saw_host(&mut self, event: &Event<'_>) {
        if self.last_host.as_deref() != Some(event.pid.raw()) {
            self.last_host = Some(event.pid.raw().into());
            self.hosts.insert(id(event.pid));
        }
    }

    /// Takes note of a member of the object around the events.
    pub fn header(
        &mut self,
        key: &[u8],
        value: Value<'_>,
        harvest: &mut Harvest,
    ) -> Result<(), String> {
        match key {
            _ if value.is_null() => {}
            b"baseTimeNanoseconds" => harvest.base_ns = Some(value.decode("baseTimeNanoseconds")?),
            b"host_name" => self.implied.host = value.name(&mut harvest.names),
            b"cupti_version" => self.implied.cupti_version = value.decode("").ok(),
            b"cuda_driver_version" => self.driver_version = value.decode("").unwrap_or(0),
            b"distributedInfo" => {
                let info = value.object().unwrap_or_default();
                // PyTorch gives -1 for a process outside the group.
                let count =
                    |key| info.get::<i64>(key).map(|it| it.and_then(|it| it.try_into().ok()));
                (self.implied.rank, self.implied.world_size) =
                    (count("rank")?, count("world_size")?);
            }
            b"deviceProperties" => {
                let devices = value.elements().unwrap_or_default().into_iter();
                for (properties, index) in devices.filter_map(Value::object).zip(0..) {
                    let device = device(self.implied.id, index, &properties, harvest)?;
                    self.properties.insert(device.ordinal, device);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn metadata(&mut self, event: &Event<'_>, harvest: &mut Harvest) -> Result<(), String> {
        let (args, pid) = (&event.args, id(event.pid));
        match event.name.raw() {
            b"process_name" => match args.get("process")? {
                Some(process) => self.named_process(pid, ProcessId(process), args, harvest)?,
                None => {
                    self.programs.extend(args.name("name", &mut harvest.names).map(|it| (pid, it)))
                }
            },
            b"thread_name" => {
                // cuscope labels every track, and says apart what the program called the thread.
                let key = if self.owners.contains_key(&pid) { "thread name" } else { "name" };
                let name = args.name(key, &mut harvest.names);
                self.thread_names.extend(name.map(|name| ((pid, id(event.tid)), name)));
            }
            _ => harvest.redundant.add(b"layout hints", 1),
        }
        Ok(())
    }

    fn named_process(
        &mut self,
        pid: i64,
        id: ProcessId,
        args: &Object<'_>,
        harvest: &mut Harvest,
    ) -> Result<(), String> {
        let mut text = |key| args.name(key, &mut harvest.names);
        let host = text("host").unwrap_or_default();
        let mut process =
            Process::new(id, host, args.or_zero("os pid")?, args.or_zero("start ns")?);
        (process.rank, process.world_size) = (args.get("rank")?, args.get("world size")?);
        (process.name, process.command) = (text("program"), text("command"));
        process.tracer = text("tracer");
        if let Some((ordinal, name)) = args.get("device")?.zip(text("device name")) {
            self.devices.insert((id, ordinal), (name, args.parsed("uuid", DeviceUuid::parse)));
        }
        harvest.processes.insert(id, process);
        self.owners.insert(pid, id);
        Ok(())
    }

    /// Hands the descriptions over.
    pub fn finish(&mut self, harvest: &mut Harvest) {
        harvest.has_thread_0 = self.hosts.contains(&0);
        for (&(pid, tid), name) in &self.thread_names {
            let implied = self.hosts.contains(&pid).then_some(self.implied.id);
            let process = self.owners.get(&pid).copied().or(implied);
            harvest
                .descriptions
                .extend(process.map(|it| Thread::new(it, ThreadId(tid), name).into()));
        }
        for (&(process, ordinal), (name, uuid)) in &self.devices {
            // The header has one device per ordinal, which may be another process's.
            let alike = self.properties.values().find(|device| device.name == *name);
            let mut device = alike.cloned().unwrap_or_else(|| Device::new(process, ordinal, name));
            (device.process, device.ordinal, device.uuid) = (process, ordinal, *uuid);
            harvest.descriptions.push(device.into());
        }
        if !self.implied_is_used && self.are_ours() {
            return;
        }
        let mut hosts = self.hosts.iter().filter(|pid| !self.owners.contains_key(pid));
        self.implied.pid = hosts.next().copied().unwrap_or(0);
        self.implied.name = self.programs.get(&self.implied.pid).cloned();
        harvest.remarks.extend(hosts.next().map(|_| Remark::SeveralProcesses));
        harvest.processes.insert(self.implied.id, self.implied.clone());
        for mut device in std::mem::take(&mut self.properties).into_values() {
            device.driver_version = self.driver_version;
            harvest.descriptions.push(device.into());
        }
    }
}

fn device(
    process: ProcessId,
    index: u32,
    it: &Object<'_>,
    harvest: &mut Harvest,
) -> Result<Device, String> {
    let name = it.name("name", &mut harvest.names).unwrap_or_default();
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
    Ok(device)
}
