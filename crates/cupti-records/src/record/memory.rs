//! Memory that is allocated, freed or migrated.

use crate::label::labelled;
use crate::{MemoryKind, Origin, ProcessId, Span};

labelled! {
    /// Whether memory was allocated or freed.
    pub enum MemoryOperation {
        /// Allocated.
        Allocate = "allocate",
        /// Freed.
        Free = "free",
    }
}

/// One allocation or one free.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Allocation {
    /// The process that did it.
    pub process: ProcessId,
    /// When it happened.
    pub time_ns: i64,
    /// Whether it is an allocation or a free.
    pub operation: MemoryOperation,
    /// The size of the block.
    pub bytes: u64,
    /// The block's address, which pairs a free with its allocation.
    pub address: u64,
    /// Where the block lives.
    pub memory: MemoryKind,
    /// The device's ordinal.
    pub device: u32,
    /// CUPTI's id of the context.
    pub context: u32,
    /// The stream of a stream-ordered operation.
    pub stream: Option<u32>,
    /// The call and the range that it came from.
    pub origin: Origin,
    /// The total that the allocator had allocated on this device after the operation, if it reports
    /// that. It includes blocks that were allocated before the trace began.
    pub total_allocated_bytes: Option<u64>,
    /// The total that the allocator had reserved on this device after the operation, whether
    /// allocated or cached.
    pub total_reserved_bytes: Option<u64>,
}

impl Allocation {
    /// An operation on memory of unknown kind and address.
    pub fn new(process: ProcessId, time_ns: i64, operation: MemoryOperation, bytes: u64) -> Self {
        Self {
            process,
            time_ns,
            operation,
            bytes,
            address: 0,
            memory: MemoryKind::Unknown,
            device: 0,
            context: 0,
            stream: None,
            origin: Origin::default(),
            total_allocated_bytes: None,
            total_reserved_bytes: None,
        }
    }
}

labelled! {
    /// What the driver did with unified memory.
    pub enum UnifiedMemoryEvent {
        /// Something that has no variant here.
        Other = "other",
        /// Pages moved to a device.
        HostToDevice = "HtoD",
        /// Pages moved to the host.
        DeviceToHost = "DtoH",
        /// Pages moved between devices.
        DeviceToDevice = "DtoD",
        /// The host touched a page that it did not have.
        CpuFault = "cpu_fault",
        /// A device touched pages that it did not have.
        GpuFault = "gpu_fault",
    }
}

/// A transfer or a fault of unified memory.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UnifiedMemory {
    /// The process that owns the memory.
    pub process: ProcessId,
    /// When it happened. A host fault has no length.
    pub span: Span,
    /// What happened.
    pub event: UnifiedMemoryEvent,
    /// The bytes that a transfer moved.
    pub bytes: u64,
    /// How many host faults, or groups of device faults, this record represents.
    pub faults: u64,
    /// The first address involved.
    pub address: u64,
    /// The device that pages left.
    pub source_device: Option<u32>,
    /// The device that pages went to, or that faulted.
    pub device: Option<u32>,
}

impl UnifiedMemory {
    /// An event with nothing counted.
    pub fn new(process: ProcessId, span: Span, event: UnifiedMemoryEvent) -> Self {
        Self {
            process,
            span,
            event,
            bytes: 0,
            faults: 0,
            address: 0,
            source_device: None,
            device: None,
        }
    }
}
