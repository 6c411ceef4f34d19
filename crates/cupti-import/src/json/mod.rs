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
