#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod card;
mod follower;
mod library;
mod reader;
mod sampler;
mod shared;

pub use cupti_records;
pub use cupti_records::{DeviceUuid, Feed, ProcessId, Record, Sink, StreamError};
pub use follower::Follower;
pub use library::{Unavailable, check};
pub use sampler::HealthSampler;
