#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod checkpoint;
pub mod columns;
mod dataset;
mod encoding;
mod error;
mod file;
mod layout;
mod manifest;
mod schema;
mod sink;

/// The crate that defines the records, so that depending on this crate alone is enough.
pub use cupti_records;
#[doc(no_inline)]
pub use cupti_records::{Record, Sink, Source, StreamBatch, StreamError, pump};
/// The version of `serde` whose traits [`Keep`] implements.
pub use serde;

pub use checkpoint::Checkpoint;
pub use dataset::{Dataset, FooterCache};
pub use error::Error;
pub use sink::{Builder, Keep, ParquetSink};

/// The version of the dataset's format that this crate writes. It reads this and every older one.
pub const FORMAT_VERSION: u32 = 5;
