#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod checked_file;
mod codec;
mod control;
mod files;
mod frame;
mod reader;
mod segments;
mod spool;
mod stream;
mod version;
mod waiting_stacks;
mod writer;

pub use control::Control;
pub use cupti_records;
pub use cupti_records::{Batch, ProcessId, Record, Sink, Source};
pub use reader::{Bookmark, Next, SpoolReader};
pub use spool::Spool;
pub use stream::{FrameReader, write_frames};
pub use writer::{Presence, SpoolWriter};
