#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate reads the memory of an interpreter and of call stacks")]

mod cache;
mod describer;
mod error;
mod expected_text;
mod jax;
mod memory;
#[cfg(feature = "names")]
mod names;
mod native;
mod python;
mod sampler;
mod symbols;
mod torch;
mod tree;
mod walker;

pub use cupti_records;
pub use cupti_records::{ProcessId, Record};
pub use describer::Describer;
pub use error::Error;
#[cfg(feature = "names")]
pub use names::{Namer, source_text};
pub use sampler::{Sample, Sampler};
pub use tree::StackRef;
pub use walker::{Stacks, Walker, capture};
