//! What ran on a GPU: kernels, copies, memsets and whole graphs.

use std::sync::Arc;

use crate::label::labelled;
use crate::{
    Attributes, Collective, Name, Occupancy, ProcessId, RangeRef, Span, StackId, ThreadId,
};

/// When and where a piece of GPU work ran, and which call launched it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Work {
    /// The process that launched it.
    pub process: ProcessId,
    /// Its start and end on the GPU.
    pub span: Span,
    /// The device's ordinal within that process.
    pub device: u32,
    /// CUPTI's id of the context.
    pub context: u32,
    /// CUPTI's id of the stream.
    pub stream: u32,
    /// The graph that it is a node of.
    pub graph: Option<GraphNode>,
    /// The call and the range that it came from.
    pub origin: Origin,
    /// How many executions this record represents. It is more than 1 for a node of a graph of which
    /// only a sample of the launches was traced node by node.
    pub weight: f32,
}

impl Work {
    /// Work on device, context and stream 0, of unknown origin.
    #[inline]
    pub fn new(process: ProcessId, span: Span) -> Self {
        let origin = Origin::default();
        Self { process, span, device: 0, context: 0, stream: 0, graph: None, origin, weight: 1.0 }
    }
}

/// The API call, range and call stack that a record came from. A source sets `correlation`, and the
/// [`Linker`](crate::Linker) fills in the rest.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Origin {
    /// The correlation id of the [`ApiCall`](crate::ApiCall) that caused the record. It is unique
    /// only within one process, and 0 means none.
    pub correlation: u64,
    /// When and on which thread that call began, if it was traced.
    pub launch: Option<Launch>,
    /// The innermost range around that call.
    pub range: Option<RangeRef>,
    /// The attributes of that range and of those around it.
    pub attributes: Attributes,
    /// The call stack of that call. For a node of a graph, it is the stack at which the node was
    /// captured, if that is known.
    pub stack: Option<StackId>,
    /// For a graph's node, the stack that launched the graph.
    pub replay_stack: Option<StackId>,
}

impl Origin {
    /// The stack that the work's GPU time is attributed to: `stack` if that is known, or else
    /// `replay_stack`.
    #[inline]
    pub fn blamed_stack(&self) -> Option<StackId> {
        self.stack.or(self.replay_stack)
    }

    /// The host's call stack at the [`launch`](Self::launch): `replay_stack` for a node of a graph,
    /// or else `stack`.
    #[inline]
    pub fn launch_stack(&self) -> Option<StackId> {
        self.replay_stack.or(self.stack)
    }
}

/// The start of the host call that caused some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// When the call began.
    pub time_ns: i64,
    /// The thread that made it.
    pub thread: ThreadId,
}

/// A node of a CUDA graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphNode {
    /// CUPTI's id of the graph.
    pub graph: u32,
    /// CUPTI's id of the node.
    pub node: u64,
}

/// One run of a kernel. A size that the source did not report is 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Kernel {
    /// When and where it ran.
    pub work: Work,
    /// Its name, demangled once linked.
    pub name: Name,
    /// The symbol, where that differs from `name`.
    pub mangled_name: Option<Name>,
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads per block along x, y and z.
    pub block: [u32; 3],
    /// Blocks per cluster along x, y and z, or zeros for a launch without clusters.
    pub cluster: [u32; 3],
    /// Shared memory per block that the kernel declares.
    pub static_shared_bytes: u32,
    /// Shared memory per block that the launch adds.
    pub dynamic_shared_bytes: u32,
    /// Local memory per thread.
    pub local_bytes: u32,
    /// Registers per thread.
    pub registers: u16,
    /// The share of the L1 cache that the kernel asked to have as shared memory, in percent.
    pub shared_carveout_percent: Option<u8>,
    /// Theoretical occupancy. The linker computes it if it knows the GPU's architecture.
    pub occupancy: Option<Occupancy>,
    /// The collective that it performs, where the source says so.
    pub collective: Option<Arc<Collective>>,
}

impl Kernel {
    /// A kernel of unknown shape.
    #[inline]
    pub fn new(work: Work, name: impl Into<Name>) -> Self {
        Self {
            work,
            name: name.into(),
            mangled_name: None,
            grid: [0; 3],
            block: [0; 3],
            cluster: [0; 3],
            static_shared_bytes: 0,
            dynamic_shared_bytes: 0,
            local_bytes: 0,
            registers: 0,
            shared_carveout_percent: None,
            occupancy: None,
            collective: None,
        }
    }

    /// Blocks in the grid.
    pub fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    /// Threads in one block.
    pub fn threads_per_block(&self) -> u64 {
        volume(self.block)
    }

    /// Threads in the whole grid.
    pub fn total_threads(&self) -> u64 {
        self.blocks().saturating_mul(self.threads_per_block())
    }

    /// Static and dynamic shared memory per block.
    pub fn shared_bytes(&self) -> u64 {
        u64::from(self.static_shared_bytes) + u64::from(self.dynamic_shared_bytes)
    }
}

fn volume(sides: [u32; 3]) -> u64 {
    sides.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

labelled! {
    /// Which way a copy goes. CUDA arrays count as device memory.
    pub enum Direction {
        /// The source did not say.
        Unknown = "unknown",
        /// Host to device.
        HostToDevice = "HtoD",
        /// Device to host.
        DeviceToHost = "DtoH",
        /// Within one device.
        DeviceToDevice = "DtoD",
        /// Within the host.
        HostToHost = "HtoH",
        /// From one device to another.
        Peer = "PtoP",
    }
}

labelled! {
    /// Where some memory lives.
    pub enum MemoryKind {
        /// The source did not say.
        Unknown = "unknown",
        /// Ordinary host memory, which the driver has to stage.
        Pageable = "pageable",
        /// Page-locked host memory.
        Pinned = "pinned",
        /// Device memory.
        Device = "device",
        /// A CUDA array.
        Array = "array",
        /// Unified memory.
        Managed = "managed",
        /// A `__device__` variable.
        DeviceStatic = "device_static",
        /// A `__managed__` variable.
        ManagedStatic = "managed_static",
    }
}

/// The two ends of a copy between devices, as ordinals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peers {
    /// The device read from.
    pub source: u32,
    /// The device written to.
    pub destination: u32,
}

/// One memory copy.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Memcpy {
    /// When and where it ran.
    pub work: Work,
    /// Which way it went.
    pub direction: Direction,
    /// How much it moved.
    pub bytes: u64,
    /// The memory read.
    pub source: MemoryKind,
    /// The memory written.
    pub destination: MemoryKind,
    /// Both devices of a [`Direction::Peer`] copy.
    pub peers: Option<Peers>,
}

impl Memcpy {
    /// A copy between unknown kinds of memory.
    pub fn new(work: Work, direction: Direction, bytes: u64) -> Self {
        let unknown = MemoryKind::Unknown;
        Self { work, direction, bytes, source: unknown, destination: unknown, peers: None }
    }

    /// Its speed in GB/s (10⁹ bytes), or `None` if it took no measurable time.
    pub fn gb_per_second(&self) -> Option<f64> {
        let duration_ns = self.work.span.duration_ns();
        (duration_ns > 0).then(|| self.bytes as f64 / duration_ns as f64)
    }
}

/// One memset, which fills memory with a value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Memset {
    /// When and where it ran.
    pub work: Work,
    /// How much it filled.
    pub bytes: u64,
    /// The value written.
    pub value: u32,
    /// The memory written.
    pub memory: MemoryKind,
}

impl Memset {
    /// A memset that writes zeros to memory of unknown kind.
    pub fn new(work: Work, bytes: u64) -> Self {
        Self { work, bytes, value: 0, memory: MemoryKind::Unknown }
    }
}

/// One run of a graph that was traced as a whole. Its nodes have no records of their own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GraphRun {
    /// When and where it ran.
    pub work: Work,
    /// CUPTI's id of the graph.
    pub graph: u32,
    /// Set if some launches of this graph are traced node by node, and their weighted records
    /// represent this run too. The value is the share of launches that were to be traced that way.
    pub sampled_share: Option<f32>,
}

impl GraphRun {
    /// The device id that CUPTI reports for a graph whose first node runs on the host. No GPU has
    /// this id.
    pub const ON_HOST: u32 = i32::MAX as u32;

    /// A run of `graph`.
    pub fn new(work: Work, graph: u32) -> Self {
        Self { work, graph, sampled_share: None }
    }
}

/// A span, or a mark of no length, that a kernel timed from the inside.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceSpan {
    /// The process whose kernel it was.
    pub process: ProcessId,
    /// Its start and end, on the trace's clock.
    pub span: Span,
    /// What the kernel called it.
    pub label: Name,
    /// The device's ordinal.
    pub device: u32,
    /// CUPTI's id of the kernel's stream, where known.
    pub stream: Option<u32>,
    /// The block's linear index in its grid.
    pub block: u64,
    /// The multiprocessor that ran the block.
    pub sm: u32,
}

impl DeviceSpan {
    /// A span in block 0 on device 0.
    pub fn new(process: ProcessId, span: Span, label: impl Into<Name>) -> Self {
        Self { process, span, label: label.into(), device: 0, stream: None, block: 0, sm: 0 }
    }
}
