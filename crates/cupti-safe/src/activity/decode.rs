//! Turns CUPTI's activity structs into records. It follows no pointer itself, so any bytes are safe.

use cupti_records::*;
use cupti_sys::{
    CUpti_ActivityDevice4, CUpti_ActivityGraphTrace, CUpti_ActivityGraphTrace2,
    CUpti_ActivityKernel9, CUpti_ActivityKind as RawKind, CUpti_ActivityMemcpy5,
    CUpti_ActivityMemcpyPtoP4, CUpti_ActivityMemory3, CUpti_ActivityMemoryOperationType,
    CUpti_ActivityMemset4, CUpti_ActivityObjectKind, CUpti_ActivityOverhead,
    CUpti_ActivitySynchronization, CUpti_ActivityUnifiedMemoryCounter2, Version,
};
use foldhash::HashMap;

use super::clock::Clock;
use super::layout::Plain;
use super::streams::StreamOwners;
use super::{descriptions, enums};

/// CUPTI's value for an id that does not apply.
const NO_ID: u32 = u32::MAX;
/// An upper limit on a struct's size. Without it, the last struct of a damaged buffer would include
/// the whole rest of the buffer.
const MAX_RECORD_BYTES: usize = 1024;

#[derive(Debug)]
pub(crate) struct Decoder {
    process: ProcessId,
    pub(super) cupti_version: Version,
    driver_version: u32,
    pub clock: Clock,
    owners: StreamOwners,
    interner: Interner,
}

/// The decoding of one buffer.
struct Pass<'a, F> {
    decoder: &'a mut Decoder,
    time_ns: i64,
    string_at: F,
    /// Kernel names by address. Valid for this buffer only, because an address may be reused once
    /// its module is unloaded.
    names: HashMap<usize, Name>,
    runs_without_device: u64,
}

/// The fields that every struct of GPU work has, under the same names.
struct Placement {
    start: u64,
    end: u64,
    device: u32,
    context: u32,
    stream: u32,
    correlation: u32,
    graph: Option<GraphNode>,
}

macro_rules! placement {
    ($raw:ident) => {{
        let node = GraphNode { graph: $raw.graphId, node: $raw.graphNodeId };
        placement!($raw, (node.node != 0).then_some(node))
    }};
    ($raw:ident, $graph:expr) => {
        Placement {
            start: $raw.start,
            end: $raw.end,
            device: $raw.deviceId,
            context: $raw.contextId,
            stream: $raw.streamId,
            correlation: $raw.correlationId,
            graph: $graph,
        }
    };
}

impl Decoder {
    pub(crate) fn new(process: ProcessId, cupti_version: Version, driver_version: u32) -> Self {
        let (clock, owners) = Default::default();
        Self { process, cupti_version, driver_version, clock, owners, interner: Interner::new() }
    }

    /// Decodes the structs of a buffer that was delivered at `time_ns`. `string_at` is given each
    /// non-null address of a name.
    pub(crate) fn decode<'s>(
        &mut self,
        structs: &[&[u8]],
        time_ns: i64,
        string_at: impl FnMut(usize) -> &'s [u8],
    ) -> Vec<Record> {
        let mut records = Vec::with_capacity(structs.len());
        let names = HashMap::default();
        let mut pass = Pass { decoder: self, time_ns, string_at, names, runs_without_device: 0 };
        let short =
            structs.iter().filter(|bytes| pass.decode(bytes, &mut records).is_none()).count();
        for (count, what) in [
            (short as u64, "records shorter than their kind"),
            (pass.runs_without_device, "runs of graphs that name no GPU"),
        ] {
            if count > 0 {
                let loss = self.loss(time_ns, LossCause::Undecodable, count);
                records.push(loss.with_detail(what).into());
            }
        }
        records
    }

    pub(crate) fn loss(&self, time_ns: i64, cause: LossCause, count: u64) -> Loss {
        Loss::new(self.process, time_ns, cause, count)
    }
}

impl<'s, F: FnMut(usize) -> &'s [u8]> Pass<'_, F> {
    /// `None` if the bytes are too few for their kind.
    #[inline]
    fn decode(&mut self, bytes: &[u8], out: &mut Vec<Record>) -> Option<()> {
        let record = match RawKind::read(bytes)? {
            RawKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
            | RawKind::CUPTI_ACTIVITY_KIND_KERNEL => self.kernel(&Plain::read(bytes)?),
            RawKind::CUPTI_ACTIVITY_KIND_MEMCPY => self.copy(&Plain::read(bytes)?),
            RawKind::CUPTI_ACTIVITY_KIND_MEMCPY2 => self.peer_copy(&Plain::read(bytes)?),
            RawKind::CUPTI_ACTIVITY_KIND_MEMSET => self.set(&Plain::read(bytes)?),
            RawKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE => {
                match self.graph_run(&Plain::read(bytes)?, bytes) {
                    Some(run) => run,
                    None => {
                        self.runs_without_device += 1;
                        return Some(());
                    }
                }
            }
            RawKind::CUPTI_ACTIVITY_KIND_MEMORY2 => self.allocation(&Plain::read(bytes)?),
            RawKind::CUPTI_ACTIVITY_KIND_SYNCHRONIZATION => {
                self.synchronization(&Plain::read(bytes)?)
            }
            RawKind::CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER => {
                self.unified_memory(&Plain::read(bytes)?)
            }
            RawKind::CUPTI_ACTIVITY_KIND_OVERHEAD => self.overhead(&Plain::read(bytes)?),
            RawKind::CUPTI_ACTIVITY_KIND_CONTEXT => {
                let Decoder { process, cupti_version, owners, .. } = &mut *self.decoder;
                let context = descriptions::context(*process, *cupti_version, bytes)?;
                owners.add_context(context.id, context.device);
                context.into()
            }
            RawKind::CUPTI_ACTIVITY_KIND_STREAM => {
                let stream = descriptions::stream(self.decoder.process, &Plain::read(bytes)?);
                self.decoder.owners.add_stream(stream.id, stream.context);
                stream.into()
            }
            RawKind::CUPTI_ACTIVITY_KIND_DEVICE => match CUpti_ActivityDevice4::read(bytes)? {
                // CUPTI also lists the devices that `CUDA_VISIBLE_DEVICES` hides.
                hidden if hidden.isCudaVisible == 0 => return Some(()),
                visible => {
                    let name = self.name(visible.name as usize);
                    let Decoder { process, driver_version, .. } = *self.decoder;
                    descriptions::device(process, driver_version, name, &visible).into()
                }
            },
            RawKind(kind) => {
                let bytes = &bytes[..bytes.len().min(MAX_RECORD_BYTES)];
                OtherActivity::new(self.decoder.process, self.time_ns, kind, bytes).into()
            }
        };
        out.push(record);
        Some(())
    }

    #[inline]
    fn name(&mut self, address: usize) -> Name {
        if address == 0 {
            return Name::default();
        }
        let intern = || self.decoder.interner.intern((self.string_at)(address));
        self.names.entry(address).or_insert_with(intern).clone()
    }

    /// The record that `finished` builds from the work and its name, or an `Unfinished` record if
    /// the work has no valid timestamps.
    #[inline]
    fn work<N: Into<Option<Name>>>(
        &self,
        at: Placement,
        kind: Kind,
        name: N,
        finished: impl FnOnce(Work, N) -> Record,
    ) -> Record {
        let Some(span) = self.decoder.clock.span(at.start, at.end) else {
            let mut work = self.unfinished(kind, at.correlation);
            (work.name, work.device, work.stream) = (name.into(), Some(at.device), Some(at.stream));
            return work.into();
        };
        let mut work = Work::new(self.decoder.process, span);
        (work.device, work.context, work.stream) = (at.device, at.context, at.stream);
        (work.graph, work.origin.correlation) = (at.graph, at.correlation.into());
        finished(work, name)
    }

    fn unfinished(&self, kind: Kind, correlation: u32) -> Unfinished {
        let mut record = Unfinished::new(self.decoder.process, self.time_ns, kind);
        record.origin.correlation = correlation.into();
        record
    }

    #[inline]
    fn kernel(&mut self, raw: &CUpti_ActivityKernel9) -> Record {
        let name = self.name(raw.name as usize);
        self.work(placement!(raw), Kind::Kernel, name, |work, name| {
            let mut kernel = Kernel::new(work, name);
            kernel.grid = [raw.gridX, raw.gridY, raw.gridZ].map(i32::cast_unsigned);
            kernel.block = [raw.blockX, raw.blockY, raw.blockZ].map(i32::cast_unsigned);
            kernel.cluster = [raw.clusterX, raw.clusterY, raw.clusterZ];
            kernel.static_shared_bytes = raw.staticSharedMemory.cast_unsigned();
            kernel.dynamic_shared_bytes = raw.dynamicSharedMemory.cast_unsigned();
            kernel.local_bytes = raw.localMemoryPerThread;
            kernel.registers = raw.registersPerThread;
            kernel.shared_carveout_percent = if raw.isSharedMemoryCarveoutRequested != 0 {
                // The "no preference" of -1 arrives as 255.
                Some(raw.sharedMemoryCarveoutRequested).filter(|percent| *percent <= 100)
            } else {
                // SAFETY: both members of the union are this one byte.
                enums::carveout_of_cache_preference(unsafe { raw.cacheConfig.both } & 0xf)
            };
            kernel.into()
        })
    }

    fn copy(&self, raw: &CUpti_ActivityMemcpy5) -> Record {
        self.work(placement!(raw), Kind::Memcpy, None, |work, _| {
            copy_between(work, raw.copyKind, raw.bytes, raw.srcKind, raw.dstKind).into()
        })
    }

    fn peer_copy(&self, raw: &CUpti_ActivityMemcpyPtoP4) -> Record {
        self.work(placement!(raw), Kind::Memcpy, None, |work, _| {
            let mut copy = copy_between(work, raw.copyKind, raw.bytes, raw.srcKind, raw.dstKind);
            copy.peers = Some(Peers { source: raw.srcDeviceId, destination: raw.dstDeviceId });
            copy.into()
        })
    }

    fn set(&self, raw: &CUpti_ActivityMemset4) -> Record {
        self.work(placement!(raw), Kind::Memset, None, |work, _| {
            let mut set = Memset::new(work, raw.bytes);
            (set.value, set.memory) = (raw.value, enums::memory_kind(raw.memoryKind.into()));
            set.into()
        })
    }

    /// A graph that begins with a host node is put on the device of its last node, or else on that
    /// of its stream. `None` if neither is known.
    fn graph_run(&self, raw: &CUpti_ActivityGraphTrace, bytes: &[u8]) -> Option<Record> {
        let mut at = placement!(raw, None);
        if at.device == GraphRun::ON_HOST {
            let names_end = self.decoder.cupti_version >= Version::new(12, 3);
            (at.device, at.context) = CUpti_ActivityGraphTrace2::read(bytes)
                .filter(|raw| names_end && raw.endDeviceId < GraphRun::ON_HOST)
                .map(|raw| (raw.endDeviceId, raw.endContextId))
                .or_else(|| self.decoder.owners.device_and_context(at.stream))?;
        }
        Some(self.work(at, Kind::GraphRun, None, |work, _| GraphRun::new(work, raw.graphId).into()))
    }

    fn allocation(&self, raw: &CUpti_ActivityMemory3) -> Record {
        let Some(at) = self.decoder.clock.span(raw.timestamp, raw.timestamp) else {
            return self.unfinished(Kind::Allocation, raw.correlationId).into();
        };
        let release =
            CUpti_ActivityMemoryOperationType::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
        let is_free = { raw.memoryOperationType } == release;
        let operation = if is_free { MemoryOperation::Free } else { MemoryOperation::Allocate };
        let mut record = Allocation::new(self.decoder.process, at.start_ns(), operation, raw.bytes);
        (record.address, record.memory) = (raw.address, enums::memory_kind(raw.memoryKind.0));
        (record.device, record.context) = (raw.deviceId, raw.contextId);
        record.stream = id(raw.streamId).filter(|_| raw.isAsync != 0);
        record.origin.correlation = raw.correlationId.into();
        record.into()
    }

    fn synchronization(&self, raw: &CUpti_ActivitySynchronization) -> Record {
        let Some(span) = self.decoder.clock.span(raw.start, raw.end) else {
            return self.unfinished(Kind::Synchronization, raw.correlationId).into();
        };
        let mut sync =
            Synchronization::new(self.decoder.process, span, enums::sync_kind(raw.type_));
        (sync.context, sync.stream) = (raw.contextId, id(raw.streamId));
        sync.event = id(raw.cudaEventId).map(u64::from);
        sync.origin.correlation = raw.correlationId.into();
        sync.into()
    }

    fn unified_memory(&self, raw: &CUpti_ActivityUnifiedMemoryCounter2) -> Record {
        use UnifiedMemoryEvent::*;
        let event = enums::unified_memory_event(raw.counterKind);
        let end = if matches!(event, CpuFault | Other) { raw.start } else { raw.end };
        let Some(span) = self.decoder.clock.span(raw.start, end) else {
            return self.unfinished(Kind::UnifiedMemory, 0).into();
        };
        let mut record = UnifiedMemory::new(self.decoder.process, span, event);
        record.address = raw.address;
        // What `value` and the two ids mean depends on the event.
        let (source, destination) = (Some(raw.srcId), Some(raw.dstId));
        (record.bytes, record.faults, record.source_device, record.device) = match event {
            HostToDevice => (raw.value, 0, None, destination),
            DeviceToHost => (raw.value, 0, source, None),
            DeviceToDevice => (raw.value, 0, source, destination),
            GpuFault => (0, raw.value, None, source),
            CpuFault => (0, 1, None, None),
            _ => (0, 0, None, None),
        };
        record.into()
    }

    fn overhead(&mut self, raw: &CUpti_ActivityOverhead) -> Record {
        let Some(span) = self.decoder.clock.span(raw.start, raw.end) else {
            return self.unfinished(Kind::Overhead, 0).into();
        };
        let name = self.decoder.interner.intern(enums::overhead_name(raw.overheadKind));
        let mut overhead = Overhead::new(self.decoder.process, span, name);
        if { raw.objectKind } == CUpti_ActivityObjectKind::CUPTI_ACTIVITY_OBJECT_THREAD {
            // SAFETY: both members of the union are plain integers.
            overhead.thread = Some(ThreadId(unsafe { raw.objectId.pt.threadId }.into()));
        }
        overhead.into()
    }
}

fn copy_between(work: Work, direction: u8, bytes: u64, source: u8, destination: u8) -> Memcpy {
    let mut copy = Memcpy::new(work, enums::direction(direction.into()), bytes);
    copy.source = enums::memory_kind(source.into());
    copy.destination = enums::memory_kind(destination.into());
    copy
}

fn id(raw: u32) -> Option<u32> {
    Some(raw).filter(|id| *id != NO_ID)
}
