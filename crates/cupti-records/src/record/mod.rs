//! Defines [`Record`], the enum that holds any record, and [`Kind`], which names its variants.

mod collective;
mod counters;
mod gpu;
mod health;
mod host;
mod loss;
mod memory;
mod range;
mod shift;
mod stack;
mod system;

pub use collective::*;
pub use counters::*;
pub use gpu::*;
pub use health::*;
pub use host::*;
pub use loss::*;
pub use memory::*;
pub use range::*;
pub use stack::*;
pub use system::*;

use crate::label::labelled;
use crate::{ProcessId, Span};

/// Declares [`Record`] and [`Kind`] from one list, so that the two cannot drift apart.
macro_rules! records {
    ($($(#[$doc:meta])* $variant:ident($record:ty) = $label:literal,)+) => {
        /// One item of a trace.
        ///
        /// There are two groups. A *timed* record, such as a kernel or an API call, has a
        /// [`span`](Self::span). A *description*, such as a device or a stack frame, has no time.
        /// It says what the ids in other records stand for.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Record { $($(#[$doc])* $variant($record),)+ }

        labelled! {
            /// Which variant a [`Record`] is.
            pub enum Kind { $($(#[$doc])* $variant = $label,)+ }
        }

        impl Record {
            /// Which variant this is.
            #[inline]
            pub const fn kind(&self) -> Kind {
                match self { $(Self::$variant(_) => Kind::$variant,)+ }
            }
        }
    };
}

records! {
    /// A traced process.
    Process(Process) = "process",
    /// How a process ended.
    ProcessEnd(ProcessEnd) = "process_end",
    /// A thread's name.
    Thread(Thread) = "thread",
    /// A GPU.
    Device(Device) = "device",
    /// A CUDA context.
    Context(Context) = "context",
    /// A CUDA stream.
    Stream(Stream) = "stream",
    /// One execution of a kernel.
    Kernel(Kernel) = "kernel",
    /// A memory copy.
    Memcpy(Memcpy) = "memcpy",
    /// A memset.
    Memset(Memset) = "memset",
    /// One launch of a CUDA graph, traced as a whole.
    GraphRun(GraphRun) = "graph_run",
    /// A span timed inside a kernel.
    DeviceSpan(DeviceSpan) = "device_span",
    /// An allocation or a free.
    Allocation(Allocation) = "allocation",
    /// A transfer or fault of unified memory.
    UnifiedMemory(UnifiedMemory) = "unified_memory",
    /// A call to the CUDA driver or runtime API.
    ApiCall(ApiCall) = "api_call",
    /// A synchronization.
    Synchronization(Synchronization) = "synchronization",
    /// A range that has opened and has not ended yet. Only live streams have these.
    RangeOpened(Range) = "range_opened",
    /// The end of an open range. The [`Linker`](crate::Linker) consumes these, so sinks never see
    /// them.
    RangeEnd(RangeEnd) = "range_end",
    /// A range with its start and its end.
    Range(Range) = "range",
    /// Time that CUPTI or the driver spent on work of its own.
    Overhead(Overhead) = "overhead",
    /// The description of a hardware counter's metric.
    Metric(Metric) = "metric",
    /// One sample of a hardware counter.
    CounterSample(CounterSample) = "counter_sample",
    /// A counter measured by replay.
    CounterValue(CounterValue) = "counter_value",
    /// The PC samples of one instruction.
    StallSample(StallSample) = "stall_sample",
    /// Work that began and never finished, such as a hung kernel.
    Unfinished(Unfinished) = "unfinished",
    /// A count of records that are missing from the trace.
    Loss(Loss) = "loss",
    /// Any other CUPTI activity.
    Other(OtherActivity) = "other",
    /// A stack frame: a function and a line in the program's source.
    Frame(Frame) = "frame",
    /// A call stack.
    Stack(Stack) = "stack",
    /// Samples of a host thread's call stack.
    HostSample(HostSample) = "host_sample",
    /// A process's membership of an NCCL communicator.
    Communicator(Communicator) = "communicator",
    /// A collective, send or receive that a rank issued.
    CollectiveCall(CollectiveCall) = "collective_call",
    /// A reading of a GPU's clocks, power and temperature.
    HealthSample(HealthSample) = "health_sample",
    /// An Xid error, or the loss of a GPU.
    GpuError(GpuError) = "gpu_error",
}

macro_rules! record_from {
    ($($variant:ident),+) => {$(
        impl From<$variant> for Record {
            #[inline]
            fn from(record: $variant) -> Self {
                Self::$variant(record)
            }
        }
    )+};
}

record_from!(Process, ProcessEnd, Thread, Device, Context, Stream, Kernel, Memcpy, Memset);
record_from!(GraphRun, DeviceSpan, Allocation, UnifiedMemory, ApiCall, Synchronization, RangeEnd);
record_from!(Range, Overhead, Metric, CounterSample, CounterValue, StallSample, Unfinished, Loss);
record_from!(Frame, Stack, HostSample, Communicator, CollectiveCall, HealthSample, GpuError);

impl From<OtherActivity> for Record {
    fn from(record: OtherActivity) -> Self {
        Self::Other(record)
    }
}

/// Borrows the field that holds a record's process: mutably if `$record` is a mutable reference.
macro_rules! process_of {
    ($record:expr) => {
        match $record {
            Record::Kernel(Kernel { work, .. })
            | Record::Memcpy(Memcpy { work, .. })
            | Record::Memset(Memset { work, .. })
            | Record::GraphRun(GraphRun { work, .. }) => {
                let Work { process, .. } = work;
                process
            }
            Record::Process(Process { id: process, .. })
            | Record::ProcessEnd(ProcessEnd { process, .. })
            | Record::Thread(Thread { process, .. })
            | Record::Device(Device { process, .. })
            | Record::Context(Context { process, .. })
            | Record::Stream(Stream { process, .. })
            | Record::DeviceSpan(DeviceSpan { process, .. })
            | Record::Allocation(Allocation { process, .. })
            | Record::UnifiedMemory(UnifiedMemory { process, .. })
            | Record::ApiCall(ApiCall { process, .. })
            | Record::Synchronization(Synchronization { process, .. })
            | Record::RangeOpened(Range { process, .. })
            | Record::RangeEnd(RangeEnd { process, .. })
            | Record::Range(Range { process, .. })
            | Record::Overhead(Overhead { process, .. })
            | Record::Metric(Metric { process, .. })
            | Record::CounterSample(CounterSample { process, .. })
            | Record::CounterValue(CounterValue { process, .. })
            | Record::StallSample(StallSample { process, .. })
            | Record::Unfinished(Unfinished { process, .. })
            | Record::Loss(Loss { process, .. })
            | Record::Frame(Frame { process, .. })
            | Record::Stack(Stack { process, .. })
            | Record::HostSample(HostSample { process, .. })
            | Record::Communicator(Communicator { process, .. })
            | Record::CollectiveCall(CollectiveCall { process, .. })
            | Record::HealthSample(HealthSample { process, .. })
            | Record::GpuError(GpuError { process, .. })
            | Record::Other(OtherActivity { process, .. }) => process,
        }
    };
}

impl Record {
    /// The process that it belongs to.
    #[inline]
    pub fn process(&self) -> ProcessId {
        *process_of!(self)
    }

    /// Changes the process that the record belongs to. Its other ids stay as they are.
    #[inline]
    pub fn set_process(&mut self, process: ProcessId) {
        *process_of!(self) = process;
    }

    /// When it happened: an empty span for an instant, and `None` for a description.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Kernel(Kernel { work, .. })
            | Self::Memcpy(Memcpy { work, .. })
            | Self::Memset(Memset { work, .. })
            | Self::GraphRun(GraphRun { work, .. }) => Some(work.span),
            Self::DeviceSpan(DeviceSpan { span, .. })
            | Self::UnifiedMemory(UnifiedMemory { span, .. })
            | Self::ApiCall(ApiCall { span, .. })
            | Self::Synchronization(Synchronization { span, .. })
            | Self::RangeOpened(Range { span, .. })
            | Self::Range(Range { span, .. })
            | Self::Overhead(Overhead { span, .. })
            | Self::HostSample(HostSample { span, .. })
            | Self::HealthSample(HealthSample { span, .. })
            | Self::CounterSample(CounterSample { span, .. }) => Some(*span),
            Self::ProcessEnd(ProcessEnd { time_ns, .. })
            | Self::Allocation(Allocation { time_ns, .. })
            | Self::RangeEnd(RangeEnd { time_ns, .. })
            | Self::CounterValue(CounterValue { time_ns, .. })
            | Self::StallSample(StallSample { time_ns, .. })
            | Self::Unfinished(Unfinished { time_ns, .. })
            | Self::Loss(Loss { time_ns, .. })
            | Self::CollectiveCall(CollectiveCall { time_ns, .. })
            | Self::GpuError(GpuError { time_ns, .. })
            | Self::Other(OtherActivity { time_ns, .. }) => Some(Span::between(*time_ns, *time_ns)),
            Self::Process(_)
            | Self::Thread(_)
            | Self::Device(_)
            | Self::Context(_)
            | Self::Stream(_)
            | Self::Metric(_)
            | Self::Communicator(_)
            | Self::Frame(_)
            | Self::Stack(_) => None,
        }
    }

    /// Whether the record is something that the program did. A trace's times count from its first
    /// event.
    ///
    /// These records are not events:
    /// - descriptions, process ends, losses and unfinished work;
    /// - host samples, whose span begins before anything was observed;
    /// - GPU health samples and GPU errors.
    #[inline]
    pub fn is_event(&self) -> bool {
        let others = Kinds::of(&[Kind::ProcessEnd, Kind::Loss, Kind::Unfinished, Kind::HostSample]);
        self.span().is_some() && !others.union(Kinds::HEALTH).contains(self.kind())
    }

    /// The fields that kernels, copies, memsets and graph runs share, or `None` for any other
    /// record.
    #[inline]
    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Kernel(Kernel { work, .. })
            | Self::Memcpy(Memcpy { work, .. })
            | Self::Memset(Memset { work, .. })
            | Self::GraphRun(GraphRun { work, .. }) => Some(work),
            _ => None,
        }
    }

    /// Like [`work`](Self::work), but mutable.
    #[inline]
    pub fn work_mut(&mut self) -> Option<&mut Work> {
        match self {
            Self::Kernel(Kernel { work, .. })
            | Self::Memcpy(Memcpy { work, .. })
            | Self::Memset(Memset { work, .. })
            | Self::GraphRun(GraphRun { work, .. }) => Some(work),
            _ => None,
        }
    }

    /// The API call, range and call stack that the record came from. GPU work, allocations,
    /// synchronizations, collective calls and unfinished work have an origin.
    #[inline]
    pub fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Allocation(Allocation { origin, .. })
            | Self::Synchronization(Synchronization { origin, .. })
            | Self::CollectiveCall(CollectiveCall { origin, .. })
            | Self::Unfinished(Unfinished { origin, .. }) => Some(origin),
            _ => self.work().map(|work| &work.origin),
        }
    }

    /// Like [`origin`](Self::origin), but mutable.
    #[inline]
    pub fn origin_mut(&mut self) -> Option<&mut Origin> {
        match self {
            Self::Allocation(Allocation { origin, .. })
            | Self::Synchronization(Synchronization { origin, .. })
            | Self::CollectiveCall(CollectiveCall { origin, .. })
            | Self::Unfinished(Unfinished { origin, .. }) => Some(origin),
            _ => self.work_mut().map(|work| &mut work.origin),
        }
    }

    /// The key that an ordered stream is sorted by. Descriptions come first, and then timed records
    /// by their start.
    ///
    /// Among records that start at the same time, a range comes before what it encloses, and a call
    /// comes before what it causes.
    #[inline]
    pub fn order(&self) -> impl Ord + Copy + use<> {
        let Some(span) = self.span() else {
            // Sorting by id puts a stack after its caller's stack, which has a lower id.
            let tie = match self {
                Self::Frame(frame) => frame.id.0.get(),
                Self::Stack(stack) => stack.id.0.get(),
                _ => 0,
            };
            return (i64::MIN, self.kind() as u8, tie);
        };
        let (rank, tie) = match self {
            Self::Range(_) | Self::RangeOpened(_) => (0, -span.end_ns()),
            Self::ApiCall(_) | Self::CollectiveCall(_) => (1, -span.end_ns()),
            Self::ProcessEnd(_) => (3, 0),
            _ => (2, 0),
        };
        (span.start_ns(), rank, tie)
    }
}

/// A set of record [`Kind`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u64);

impl Kinds {
    /// Every kind.
    pub const ALL: Self = Self(u64::MAX);
    /// Kernels, copies, memsets and graph runs.
    pub const GPU_WORK: Self =
        Self::of(&[Kind::Kernel, Kind::Memcpy, Kind::Memset, Kind::GraphRun]);
    /// Health samples and GPU errors.
    pub const HEALTH: Self = Self::of(&[Kind::HealthSample, Kind::GpuError]);

    /// Exactly these kinds.
    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    /// The kinds in either set.
    #[must_use]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether `kind` is in the set.
    #[inline]
    pub const fn contains(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 != 0
    }
}
