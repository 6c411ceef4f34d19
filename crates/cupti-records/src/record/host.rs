//! What host threads did: calls into CUDA, waits, and CUPTI's own work.

use crate::label::labelled;
use crate::{Name, Origin, ProcessId, RangeRef, Span, StackId, ThreadId};

labelled! {
    /// The CUDA library that a call went to.
    pub enum Api {
        /// `libcuda`: names that start with `cu`.
        Driver = "driver",
        /// `libcudart`: names that start with `cuda`.
        Runtime = "runtime",
    }
}

labelled! {
    /// The purpose of a CUDA API call.
    pub enum CallKind {
        /// Anything else.
        Other = "other",
        /// Launches one kernel.
        Launch = "launch",
        /// Launches a graph.
        GraphLaunch = "graph_launch",
        /// Copies memory.
        Copy = "copy",
        /// Fills memory.
        Set = "set",
        /// Blocks the host until the GPU has caught up.
        Sync = "sync",
        /// Makes a stream or a context wait for an event or a value, without blocking the host.
        StreamWait = "stream_wait",
        /// Allocates, maps, pins or frees memory.
        Memory = "memory",
    }
}

/// The prefixes of API function names, each before any prefix of itself. ROCm's occur in imported
/// traces.
const LIBRARIES: &[&str] = &["cuda", "cu", "hipExt", "hipHcc", "hipDrv", "hip"];

/// How the name of a [`CallKind::StreamWait`] continues after the library's prefix.
const STREAM_WAITS: &[&str] = &[
    "StreamWait",
    "StreamBatchMemOp",
    "CtxWaitEvent",
    "GreenCtxWaitEvent",
    "ExecutionCtxWaitEvent",
    "WaitExternalSemaphores",
];

/// The [`CallKind::Memory`] functions that do not begin with `MemAlloc`, `MemFree`, `Malloc` or
/// `Free`.
const MEMORY_CALLS: &[&str] = &[
    "Array3DCreate",
    "ArrayCreate",
    "ArrayDestroy",
    "DeviceGraphMemTrim",
    "HostAlloc",
    "HostFree",
    "HostMalloc",
    "HostRegister",
    "HostUnregister",
    "IpcCloseMemHandle",
    "IpcOpenMemHandle",
    "MemAddressFree",
    "MemAddressReserve",
    "MemCreate",
    "MemHostAlloc",
    "MemHostRegister",
    "MemHostUnregister",
    "MemImportFromShareableHandle",
    "MemMap",
    "MemMapArrayAsync",
    "MemPoolCreate",
    "MemPoolDestroy",
    "MemPoolSetAccess",
    "MemPoolTrimTo",
    "MemRelease",
    "MemSetAccess",
    "MemUnmap",
    "MipmappedArrayCreate",
    "MipmappedArrayDestroy",
    "MulticastBindAddr",
    "MulticastBindMem",
    "MulticastCreate",
    "MulticastUnbind",
];

impl CallKind {
    /// Classifies a driver or runtime function by its name, with or without suffixes such as
    /// `_ptsz`.
    ///
    /// ```
    /// # use cupti_records::CallKind;
    /// assert_eq!(CallKind::of("cuMemcpyHtoDAsync_v2"), CallKind::Copy);
    /// assert_eq!(CallKind::of("cudaDeviceSynchronize"), CallKind::Sync);
    /// assert_eq!(CallKind::of("cuGraphAddMemcpyNode"), CallKind::Other);
    /// assert_eq!(CallKind::of("hipExtModuleLaunchKernel"), CallKind::Launch);
    /// ```
    pub fn of(function: &str) -> Self {
        let stem = function.split('_').next().unwrap_or(function);
        let Some(verb) = LIBRARIES.iter().find_map(|prefix| stem.strip_prefix(prefix)) else {
            return Self::Other;
        };
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| verb.starts_with(prefix));
        match verb {
            "GraphLaunch" => Self::GraphLaunch,
            _ if starts(STREAM_WAITS) => Self::StreamWait,
            _ if MEMORY_CALLS.contains(&verb) => Self::Memory,
            _ if starts(&["LaunchHostFunc"]) => Self::Other,
            _ if starts(&["Launch", "ModuleLaunch"]) => Self::Launch,
            _ if starts(&["Memcpy"]) => Self::Copy,
            _ if starts(&["Memset"]) => Self::Set,
            _ if starts(&["MemAlloc", "MemFree", "Malloc", "Free"]) => Self::Memory,
            _ if verb.ends_with("Synchronize") => Self::Sync,
            _ => Self::Other,
        }
    }
}

/// One call into CUDA.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ApiCall {
    /// The process that made it.
    pub process: ProcessId,
    /// From entry to return.
    pub span: Span,
    /// The thread that made it.
    pub thread: ThreadId,
    /// The library called.
    pub api: Api,
    /// The function, without a version suffix.
    pub name: Name,
    /// The result of [`CallKind::of`] for its name. A source computes this once for each name.
    pub kind: CallKind,
    /// The correlation id, which the GPU work that the call caused has too. 0 means none.
    pub correlation: u64,
    /// The status returned. 0 is success.
    pub result: u32,
    /// The innermost range around it, once linked.
    pub range: Option<RangeRef>,
    /// The call stack at which it was made.
    pub stack: Option<StackId>,
}

impl ApiCall {
    /// A successful driver call with no correlation id.
    #[inline]
    pub fn new(
        process: ProcessId,
        span: Span,
        thread: ThreadId,
        name: impl Into<Name>,
        kind: CallKind,
    ) -> Self {
        let (name, api, range, stack) = (name.into(), Api::Driver, None, None);
        Self { process, span, thread, api, name, kind, correlation: 0, result: 0, range, stack }
    }
}

labelled! {
    /// What a synchronization waits for.
    pub enum SyncKind {
        /// The source did not say.
        Unknown = "unknown",
        /// The host waits for everything in a context.
        Device = "device",
        /// The host waits for a stream.
        Stream = "stream",
        /// The host waits for an event.
        Event = "event",
        /// A stream waits for an event, and the host does not block. If the record has no stream, a
        /// whole context waits.
        StreamWait = "stream_wait",
    }
}

/// One synchronization. The [`ApiCall`] of the same correlation id covers the same time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Synchronization {
    /// The process that asked for it.
    pub process: ProcessId,
    /// The time that the host spent on it.
    pub span: Span,
    /// What it waits for.
    pub kind: SyncKind,
    /// CUPTI's id of the context.
    pub context: u32,
    /// The stream waited for, or the one made to wait.
    pub stream: Option<u32>,
    /// An id of the CUDA event that is waited for. It is unique among the events that exist in the
    /// process at that time.
    pub event: Option<u64>,
    /// The call and the range that it came from.
    pub origin: Origin,
}

impl Synchronization {
    /// A synchronization with no stream or event.
    pub fn new(process: ProcessId, span: Span, kind: SyncKind) -> Self {
        let origin = Origin::default();
        Self { process, span, kind, context: 0, stream: None, event: None, origin }
    }
}

/// Time that CUPTI or the driver spent on work of its own, such as a flush or a lazy load.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Overhead {
    /// The process in which it happened.
    pub process: ProcessId,
    /// When it happened.
    pub span: Span,
    /// What the time was spent on.
    pub name: Name,
    /// The thread that spent it, where known.
    pub thread: Option<ThreadId>,
}

impl Overhead {
    /// The name of an overhead record that covers a time in which the process's recording was
    /// paused. The GPU may have been busy then, so this time is neither idle time nor a cost of
    /// tracing.
    pub const TRACING_OFF: &str = "tracing off";

    /// Overhead on an unknown thread.
    pub fn new(process: ProcessId, span: Span, name: impl Into<Name>) -> Self {
        Self { process, span, name: name.into(), thread: None }
    }
}

/// A CUPTI activity of a kind that has no record type here.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OtherActivity {
    /// The process that produced it.
    pub process: ProcessId,
    /// When it was read. Its own times are somewhere in `data`.
    pub time_ns: i64,
    /// Its `CUpti_ActivityKind`.
    pub activity_kind: u32,
    /// The bytes of CUPTI's activity struct. Any pointers in it are dangling.
    pub data: std::sync::Arc<[u8]>,
}

impl OtherActivity {
    /// An activity with a copy of its bytes.
    pub fn new(process: ProcessId, time_ns: i64, activity_kind: u32, data: &[u8]) -> Self {
        Self { process, time_ns, activity_kind, data: data.into() }
    }
}
