#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate calls NVRTC and launches kernels")]

mod compiler;
mod device;
mod error;
mod launch;
mod nvrtc;
mod source;

pub use compiler::{CacheStats, Compiled, Compiler};
pub use cudarc;
pub use device::{Architecture, Module, driver_version, open_device};
pub use error::Error;
pub use launch::{Argument, ByValue};
pub use source::Source;
