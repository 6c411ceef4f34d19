#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod chrome;
mod collectives;
mod error;
mod harvest;
mod import;
mod inputs;
mod json;
mod note;
#[cfg(feature = "nsys")]
mod nsys;
mod other_formats;
mod python;
mod repeats;
mod runs;
mod scratch;
mod tally;
pub mod text;
mod timing;
mod windows;

pub use error::Error;
pub use import::Import;
pub use inputs::{FileCache, STANDARD_INPUT};
pub use note::{Note, Remark};
