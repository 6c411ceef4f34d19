#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// Records pass through `reorder` (if they are live) to `layout`, which decides what goes on which
// track and draws it on a `canvas`: `json` or `perfetto`. The bytes leave through `output`.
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
