#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod ahead;
mod chrome;
mod collectives;
mod error;
mod gzip;
mod harvest;
mod import;
mod inputs;
mod json;
mod note;
#[cfg(feature = "nsys")]
mod nsys;
mod python;
mod runs;
pub mod text;
mod timing;

pub use error::Error;
pub use import::Import;
pub use note::{Note, Remark};
