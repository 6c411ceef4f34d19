//! Descriptions of what a trace ran on: processes, threads, devices, contexts and streams.
//!
//! A description may be sent again. The later one replaces the earlier.

use crate::label::labelled;
use crate::{DeviceUuid, Name, ProcessId, ThreadId, TraceContext};

/// A traced process. It comes before any other record of that process.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Process {
    /// Its id in the trace.
    pub id: ProcessId,
    /// The machine's name, or an empty one if the source has none.
    pub host: Name,
    /// The operating system's process id.
    pub pid: i64,
    /// When tracing began in it.
    pub start_ns: i64,
    /// Its rank in a distributed job.
    pub rank: Option<u32>,
    /// How many ranks the job has.
    pub world_size: Option<u32>,
    /// The program's name.
    pub name: Option<Name>,
    /// Its command line, unless the user left that out.
    pub command: Option<Name>,
    /// What made the records, such as `cuscope 0.1.0` or `torch.profiler`.
    pub tracer: Option<Name>,
    /// `CUPTI_API_VERSION` of the CUPTI that traced it.
    pub cupti_version: Option<u32>,
    /// The span of a distributed trace that the whole process runs under.
    pub trace: Option<TraceContext>,
    /// Whether the text of each frame's source line is to be recorded.
    pub source_text: bool,
    /// When the operating system created it, to about 10 ms.
    pub created_ns: Option<i64>,
}

impl Process {
    /// The [`tracer`](Self::tracer) of a trace that JAX or TensorFlow has written.
    pub const XLA_PROFILER: &str = "XLA's profiler";

    /// A process that belongs to no distributed job.
    pub fn new(id: ProcessId, host: impl Into<Name>, pid: i64, start_ns: i64) -> Self {
        Self {
            id,
            host: host.into(),
            pid,
            start_ns,
            rank: None,
            world_size: None,
            name: None,
            command: None,
            tracer: None,
            cupti_version: None,
            trace: None,
            source_text: false,
            created_ns: None,
        }
    }
}

labelled! {
    /// How the trace of a process came to its end.
    pub enum Ending {
        /// The process is gone, and how it ended was not observed.
        Unknown = "unknown",
        /// Tracing was stopped, and the process kept running.
        Stopped = "stopped",
        /// The process exited.
        Exited = "exited",
        /// A signal ended the process.
        Signalled = "signalled",
    }
}

/// The last record of a process.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProcessEnd {
    /// The process.
    pub process: ProcessId,
    /// When it ended, or else the last time at which it is known to have been running.
    pub time_ns: i64,
    /// How it ended.
    pub ending: Ending,
    /// The exit status or the signal's number, where known.
    pub code: Option<i32>,
}

impl ProcessEnd {
    /// An end with no status.
    pub fn new(process: ProcessId, time_ns: i64, ending: Ending) -> Self {
        Self { process, time_ns, ending, code: None }
    }
}

/// The name of a host thread.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Thread {
    /// Its process.
    pub process: ProcessId,
    /// The thread.
    pub id: ThreadId,
    /// Its name.
    pub name: Name,
}

impl Thread {
    /// Names thread `id`.
    pub fn new(process: ProcessId, id: ThreadId, name: impl Into<Name>) -> Self {
        Self { process, id, name: name.into() }
    }
}

/// A GPU, as one process sees it. A figure that the source did not report is 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Device {
    /// The process that uses the device.
    pub process: ProcessId,
    /// Its ordinal in that process, which is what GPU work refers to.
    pub ordinal: u32,
    /// Its product name.
    pub name: Name,
    /// What identifies it across processes.
    pub uuid: Option<DeviceUuid>,
    /// Major and minor compute capability.
    pub compute_capability: (u32, u32),
    /// The CUDA version that the driver supports: 13000 is 13.0.
    pub driver_version: u32,
    /// Its sizes and limits.
    pub limits: DeviceLimits,
}

impl Device {
    /// A device of which only the name is known.
    pub fn new(process: ProcessId, ordinal: u32, name: impl Into<Name>) -> Self {
        Self {
            process,
            ordinal,
            name: name.into(),
            uuid: None,
            compute_capability: (0, 0),
            driver_version: 0,
            limits: DeviceLimits::default(),
        }
    }
}

/// The sizes and limits of a [`Device`]. One that the source did not report is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceLimits {
    /// Streaming multiprocessors (SMs).
    pub multiprocessors: u32,
    /// Device memory.
    pub memory_bytes: u64,
    /// The peak bandwidth of device memory.
    pub memory_bytes_per_second: u64,
    /// The L2 cache.
    pub l2_bytes: u32,
    /// The core clock.
    pub clock_khz: u32,
    /// Threads in a warp.
    pub threads_per_warp: u32,
    /// The most threads in a block.
    pub threads_per_block: u32,
    /// The most warps resident on an SM.
    pub warps_per_sm: u32,
    /// The most blocks resident on an SM.
    pub blocks_per_sm: u32,
    /// The most registers for a block.
    pub registers_per_block: u32,
    /// Registers on an SM.
    pub registers_per_sm: u32,
    /// The most shared memory for a block that does not opt in to more.
    pub shared_bytes_per_block: u32,
    /// The most shared memory on an SM.
    pub shared_bytes_per_sm: u32,
}

/// A CUDA context.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Context {
    /// Its process.
    pub process: ProcessId,
    /// CUPTI's id for it.
    pub id: u32,
    /// The ordinal of its device.
    pub device: u32,
    /// CUPTI's id of its default stream.
    pub null_stream: Option<u32>,
    /// How many of the device's multiprocessors it has, if it is a green context.
    pub multiprocessors: Option<u32>,
}

impl Context {
    /// Context `id` on `device`.
    pub fn new(process: ProcessId, id: u32, device: u32) -> Self {
        Self { process, id, device, null_stream: None, multiprocessors: None }
    }
}

/// A CUDA stream.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stream {
    /// Its process.
    pub process: ProcessId,
    /// CUPTI's id for it.
    pub id: u32,
    /// CUPTI's id of its context.
    pub context: u32,
    /// Its priority. Lower runs first.
    pub priority: i32,
    /// Whether it runs independently of the default stream.
    pub non_blocking: bool,
    /// The name that the program gave it.
    pub name: Option<Name>,
}

impl Stream {
    /// An unnamed, blocking stream of default priority.
    pub fn new(process: ProcessId, id: u32, context: u32) -> Self {
        Self { process, id, context, priority: 0, non_blocking: false, name: None }
    }
}
