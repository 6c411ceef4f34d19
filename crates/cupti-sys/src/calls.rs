//! The driver calls that start or await GPU work, as CUPTI's callbacks number them.

/// What a driver call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    /// Launches a kernel.
    Launch,
    /// Launches a graph.
    GraphLaunch,
    /// Copies or prefetches memory.
    Copy,
    /// Fills memory.
    Set,
    /// Waits for all the work of a context.
    ContextSynchronize,
    /// Waits for a stream.
    StreamSynchronize,
    /// Waits for an event.
    EventSynchronize,
    /// Makes a stream wait for an event.
    StreamWait,
    /// Allocates, maps or pins memory.
    Allocate,
    /// Frees, unmaps or unpins memory.
    Free,
    /// `cuProfilerStart`.
    ProfilerStart,
    /// `cuProfilerStop`.
    ProfilerStop,
    /// Makes all of a context, or of a green context, wait for an event.
    ContextWait,
    /// Makes a stream wait for a value in memory or for a semaphore, or queues a batch that may.
    ValueWait,
    /// Queues something that has no activity record here, such as the write of a value.
    Enqueue,
    /// Makes an executable graph.
    GraphInstantiate,
    /// Destroys an executable graph.
    GraphDestroy,
}

/// A driver call worth tracing. A CUPTI that is older than the call refuses its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverCall {
    /// Its callback id in the driver domain.
    pub id: u32,
    /// Its name, with any `_v2`, `_ptsz` or `_ptds` suffix.
    pub name: &'static str,
    /// What it does.
    pub kind: CallKind,
}

impl DriverCall {
    /// Every such call, in order of id.
    pub const ALL: &[Self] = include!("generated/driver_calls.rs");

    /// The call with this callback id, if it is one of [`Self::ALL`].
    pub fn from_id(id: u32) -> Option<&'static Self> {
        Self::ALL.binary_search_by_key(&id, |call| call.id).ok().map(|index| &Self::ALL[index])
    }
}
