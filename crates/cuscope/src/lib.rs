#![doc = include_str!("../README.md")]

#[cfg(feature = "record")]
pub mod recording;
pub mod render;
pub mod trace;
