#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod attributes;
mod builder;
mod busy;
mod delivery;
mod environment;
mod error;
mod estimate;
mod gauges;
mod health;
#[cfg(feature = "tracing")]
mod layer;
mod metrics;
mod packer;
mod protobuf;
mod ranges;
mod report;
mod resource;
mod sampling;
mod sink;
mod spans;
mod target;
#[cfg(feature = "test-collector")]
pub mod test_collector;

/// The crate that defines the records, so that depending on this crate alone is enough.
pub use cupti_records;
#[doc(no_inline)]
pub use cupti_records::{Record, Sink, StreamBatch, StreamError, pump};
/// The version of `rustls` whose `ServerConfig` the test collector takes.
#[cfg(feature = "test-collector")]
pub use rustls;
/// The versions of the `tracing` crates that [`GpuLayer`] works with.
#[cfg(feature = "tracing")]
pub use {tracing, tracing_subscriber};

pub use builder::OtlpBuilder;
pub use delivery::Monitor;
pub use error::Error;
#[cfg(feature = "tracing")]
pub use layer::GpuLayer;
pub use report::{Report, Tally};
pub use sink::OtlpSink;
pub use target::Protocol;

/// [`Report`] under a name that sets it apart from the report of an analysis.
pub type DeliveryReport = Report;
