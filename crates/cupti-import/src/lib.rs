#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod chrome;
mod collectives;
mod error;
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

/// The crate that defines the records, so that depending on this crate alone is enough.
pub use cupti_records;
#[doc(no_inline)]
pub use cupti_records::{Record, Source, StreamBatch, StreamError, pump};

pub use error::Error;
pub use import::Import;
pub use inputs::{FileCache, STANDARD_INPUT};
pub use note::{Note, Remark};
