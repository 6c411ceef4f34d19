//! Converts CUPTI's enums to those of `cupti-records`. A value that is newer than these bindings
//! maps to "unknown".

use cupti_records::{Direction, MemoryKind, SyncKind, UnifiedMemoryEvent};
use cupti_sys::{
    CUpti_ActivityMemcpyKind as Copy, CUpti_ActivityMemoryKind as Memory,
    CUpti_ActivityOverheadKind as Overhead, CUpti_ActivitySynchronizationType as Sync,
    CUpti_ActivityUnifiedMemoryCounterKind as Counter,
};

pub(super) fn direction(raw: u32) -> Direction {
    match Copy(raw) {
        Copy::CUPTI_ACTIVITY_MEMCPY_KIND_HTOD | Copy::CUPTI_ACTIVITY_MEMCPY_KIND_HTOA => {
            Direction::HostToDevice
        }
        Copy::CUPTI_ACTIVITY_MEMCPY_KIND_DTOH | Copy::CUPTI_ACTIVITY_MEMCPY_KIND_ATOH => {
            Direction::DeviceToHost
        }
        Copy::CUPTI_ACTIVITY_MEMCPY_KIND_DTOD
        | Copy::CUPTI_ACTIVITY_MEMCPY_KIND_DTOA
        | Copy::CUPTI_ACTIVITY_MEMCPY_KIND_ATOD
        | Copy::CUPTI_ACTIVITY_MEMCPY_KIND_ATOA => Direction::DeviceToDevice,
        Copy::CUPTI_ACTIVITY_MEMCPY_KIND_HTOH => Direction::HostToHost,
        Copy::CUPTI_ACTIVITY_MEMCPY_KIND_PTOP => Direction::Peer,
        _ => Direction::Unknown,
    }
}

pub(super) fn memory_kind(raw: u32) -> MemoryKind {
    match Memory(raw) {
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE => MemoryKind::Pageable,
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_PINNED => MemoryKind::Pinned,
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_DEVICE => MemoryKind::Device,
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_ARRAY => MemoryKind::Array,
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_MANAGED => MemoryKind::Managed,
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC => MemoryKind::DeviceStatic,
        Memory::CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC => MemoryKind::ManagedStatic,
        _ => MemoryKind::Unknown,
    }
}

pub(super) fn sync_kind(raw: Sync) -> SyncKind {
    match raw {
        Sync::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE => SyncKind::Device,
        Sync::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE => SyncKind::Stream,
        Sync::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE => SyncKind::Event,
        Sync::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT => SyncKind::StreamWait,
        _ => SyncKind::Unknown,
    }
}

pub(super) fn unified_memory_event(raw: Counter) -> UnifiedMemoryEvent {
    use UnifiedMemoryEvent::*;
    match raw {
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD => HostToDevice,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH => DeviceToHost,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD => DeviceToDevice,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT => CpuFault,
        Counter::CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT => GpuFault,
        _ => Other,
    }
}

pub(super) fn overhead_name(raw: Overhead) -> &'static str {
    match raw {
        Overhead::CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER => "JIT compilation",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH => "buffer flush",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION => "instrumentation",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE => "resource tracking",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_RUNTIME_TRIGGERED_MODULE_LOADING => "module loading",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING => "lazy function loading",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL => "command buffer full",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST => "buffer request",
        Overhead::CUPTI_ACTIVITY_OVERHEAD_UVM_ACTIVITY_INIT => "unified memory set-up",
        _ => "unknown",
    }
}

/// The carve-out that a `CUfunc_cache` preference stands for.
pub(super) fn carveout_of_cache_preference(preference: u8) -> Option<u8> {
    const PREFER_SHARED: u8 = 1;
    const PREFER_L1: u8 = 2;
    const PREFER_EQUAL: u8 = 3;
    match preference {
        PREFER_SHARED => Some(100),
        PREFER_L1 => Some(0),
        PREFER_EQUAL => Some(50),
        _ => None,
    }
}
