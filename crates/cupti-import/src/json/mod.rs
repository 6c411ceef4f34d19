//! A streaming reader of the JSON that profilers really write.
//!
//! serde_json would refuse a whole trace for one invalid byte in a name or one `inf`, would round
//! times through a float, and cannot tell a file that is cut off from one that is damaged.

pub mod mend;
mod scan;
mod stream;
mod value;

pub use scan::{Fault, Scanner};
pub use stream::{Position, Stop, Stream};
pub use value::{FromJson, Object, Value};

/// The first bytes of a file, without the byte order mark and the space that may precede JSON.
pub fn trim_start(head: &[u8]) -> &[u8] {
    head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start()
}
