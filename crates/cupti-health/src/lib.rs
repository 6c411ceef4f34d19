#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod card;
mod follower;
mod library;
mod reader;
mod sampler;
mod shared;

pub use follower::Follower;
pub use library::{Unavailable, check};
pub use sampler::HealthSampler;
