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

pub use builder::OtlpBuilder;
pub use delivery::Monitor;
pub use error::Error;
#[cfg(feature = "tracing")]
pub use layer::GpuLayer;
pub use report::{Report, Tally};
pub use sink::OtlpSink;
pub use target::Protocol;
