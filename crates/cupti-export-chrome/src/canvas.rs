//! The interface between the layout and a file format: groups of tracks, and slices and counters on
//! those tracks.

use cupti_records::{
    CallStacks, Catalog, Device, Name, Process, ProcessId, Record, Span, ThreadId,
};

/// A timeline format. It appends to a buffer, so none of its methods can fail.
pub(crate) trait Canvas {
    /// Called first. No event is expected much earlier than `first_ns`.
    fn start(&mut self, catalog: &Catalog, first_ns: i64);

    /// Declares a group before its tracks, or updates its description.
    fn group(&mut self, group: &Group<'_>);

    /// Declares a track before its events, or renames it.
    fn track(&mut self, track: Track, label: &TrackLabel<'_>);

    /// Draws a record. The slices of one track nest, and each is drawn after the slices that
    /// enclose it.
    fn slice(&mut self, slice: &Slice<'_>, stacks: &CallStacks);

    /// Opens a projection, which is a range drawn again over the GPU work that it launched. Its end
    /// is not known yet.
    fn open_projection(&mut self, track: Track, name: &Name, start_ns: i64);

    /// Ends an open projection. Of those that end together, the outermost comes first.
    fn close_projection(&mut self, track: Track, name: &Name, span: Span);

    /// Sets a counter from `time_ns` on.
    fn counter(&mut self, track: Track, category: Category, name: &Name, time_ns: i64, value: f64);

    /// Called last.
    fn finish(&mut self);

    /// The bytes so far, for the caller to take.
    fn buffer(&mut self) -> &mut Vec<u8>;
}

/// A process's host side, or one of its devices.
pub(crate) struct Group<'a> {
    pub(crate) id: GroupId,
    pub(crate) name: &'a str,
    /// Groups are shown in this order.
    pub(crate) order: i32,
    pub(crate) process_id: ProcessId,
    pub(crate) process: Option<&'a Process>,
    pub(crate) ordinal: Option<u32>,
    pub(crate) device: Option<&'a Device>,
}

#[derive(Clone, Copy)]
pub(crate) struct GroupId {
    /// Unique among all groups and tracks.
    pub(crate) serial: u32,
    /// Unique among groups: the real pid or the device's ordinal, unless that is taken.
    pub(crate) pid: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Track {
    pub(crate) group: GroupId,
    /// Unique among all groups and tracks.
    pub(crate) serial: u32,
    /// Unique in its group: the real thread or stream id, unless that is taken.
    pub(crate) tid: u32,
}

pub(crate) struct TrackLabel<'a> {
    pub(crate) name: &'a str,
    /// The tracks of a group are shown in this order.
    pub(crate) order: i32,
    pub(crate) kind: TrackKind<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum TrackKind<'a> {
    /// A host thread, with the name that the program gave it.
    Thread(Option<&'a Name>),
    Slices,
    /// The nth extra track for what overlaps on the track of the same name.
    Overlap(usize),
    /// A counter, with its unit.
    Counter(&'a str),
}

pub(crate) struct Slice<'a> {
    pub(crate) track: Track,
    pub(crate) category: Category,
    pub(crate) name: &'a Name,
    pub(crate) span: Span,
    /// Drawn as an arrowhead. A slice of no length is not one.
    pub(crate) is_instant: bool,
    pub(crate) flow: Flow,
    /// The thread of a host record that is not on that thread's own track.
    pub(crate) thread: Option<ThreadId>,
    pub(crate) record: &'a Record,
}

/// A slice's role in a flow, which is the arrow from a call to its GPU work.
#[derive(Clone, Copy)]
pub(crate) enum Flow {
    None,
    /// A call whose first piece of work, if there is one, will end the flow with this id.
    Start(u64),
    /// The `nth` piece of work, from 0, of a `call` on `track`. A graph launch has many.
    End {
        id: u64,
        track: Track,
        call: Span,
        nth: u32,
    },
}

macro_rules! categories {
    ($($variant:ident = $label:literal,)+) => {
        /// An event's `cat`, as torch.profiler spells it where it has one.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Category { $($variant,)+ }

        impl Category {
            pub(crate) const LABELS: &[&str] = &[$($label),+];

            pub(crate) fn label(self) -> &'static str {
                Self::LABELS[self as usize]
            }
        }
    };
}

categories! {
    Kernel = "kernel",
    Memcpy = "gpu_memcpy",
    Memset = "gpu_memset",
    Runtime = "cuda_runtime",
    Driver = "cuda_driver",
    Sync = "cuda_sync",
    Operator = "cpu_op",
    Annotation = "user_annotation",
    Projection = "gpu_user_annotation",
    Flow = "ac2g",
    Overhead = "overhead",
    DeviceSpan = "device_span",
    UnifiedMemory = "unified_memory",
    Memory = "memory",
    Counter = "counter",
    Loss = "loss",
    Unfinished = "unfinished",
    ProcessEnd = "process_end",
    SampledLine = "sampled_line",
    SampledFunction = "sampled_function",
    Health = "gpu_health",
}
