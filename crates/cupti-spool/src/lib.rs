#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod codec;
mod control;
mod files;
mod frame;
mod held_file;
mod reader;
mod segments;
mod spool;
mod stream;
mod version;
mod waiting_stacks;
mod writer;

pub use control::Control;
pub use reader::{Bookmark, Next, SpoolReader};
pub use spool::Spool;
pub use stream::{FrameReader, write_frames};
pub use writer::{Presence, SpoolWriter};
