#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// Live records first pass through `reorder`. `layout` then decides which track each record goes on,
// and draws it on a `canvas`, which is either `json` or `perfetto`. `output` writes the bytes.
mod args;
mod canvas;
mod code;
mod json;
mod layout;
mod output;
mod perfetto;
mod ranks;
mod reorder;
mod shared_file;
mod sink;

/// The crate that defines the records, so that depending on this crate alone is enough.
pub use cupti_records;
#[doc(no_inline)]
pub use cupti_records::{Record, Sink, StreamBatch, StreamError, pump};

pub use ranks::RankFiles;
pub use sink::{Format, TimelineSink};
