#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod attributes;
mod call_stacks;
mod catalog;
mod feed;
mod fields;
mod id;
mod label;
mod link;
mod name;
pub mod native_code;
mod occupancy;
mod queue;
mod record;
pub mod select;
mod sinks;
pub mod sorting;
#[cfg(feature = "specimens")]
pub mod specimens;
mod stream;
mod summary;
mod time;
mod torch_range;
mod trace_context;
mod watched;

pub use attributes::{Attributes, Value};
pub use call_stacks::CallStacks;
pub use catalog::Catalog;
pub use feed::{Feed, RangeBuilder, RangeGuard};
pub use fields::{Fields, lists_all_fields};
pub use id::{DeviceUuid, FrameId, ProcessId, RangeId, StackId, ThreadId};
pub use link::{Linked, Linker, demangle};
pub use name::{Interner, Name};
pub use occupancy::{Limiter, Occupancy};
pub use queue::ThreadQueue;
pub use record::*;
pub use sinks::{Collector, FanOut, Filter};
pub use stream::{
    Batch, Excerpt, MemorySource, Needs, Sink, Source, StreamError, pump, with_causes,
};
pub use summary::Summary;
pub use time::{Span, now_ns};
pub use torch_range::TorchRange;
pub use trace_context::TraceContext;
pub use watched::Watched;

/// [`CallKind`] under a name that says which calls it classifies: those of the CUDA API.
pub type ApiCallKind = CallKind;
/// [`Metric`] under a name that sets it apart from the metrics that `cupti-counters` lists for a chip.
pub type MetricDescription = Metric;
/// [`Collector`] under a name that pairs it with [`MemorySource`].
pub type MemorySink = Collector;
/// [`Batch`] under a name that sets it apart from `cupti-ring`'s `Batch` and Arrow's `RecordBatch`.
pub type StreamBatch = Batch;
