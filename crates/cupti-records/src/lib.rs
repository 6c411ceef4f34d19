#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod attributes;
mod catalog;
mod id;
mod label;
mod name;
mod occupancy;
mod record;
mod sinks;
#[cfg(feature = "specimens")]
pub mod specimens;
mod stream;
mod summary;
mod time;
mod trace_context;

pub use attributes::{Attributes, Value};
pub use catalog::Catalog;
pub use id::{DeviceUuid, ProcessId, RangeId, ThreadId};
pub use name::{Interner, Name};
pub use occupancy::{Limiter, Occupancy};
pub use record::*;
pub use sinks::{Collector, FanOut, Filter};
pub use stream::{Batch, MemorySource, Needs, Sink, Source, StreamError, pump};
pub use summary::Summary;
pub use time::{Span, now_ns};
pub use trace_context::TraceContext;
