//! From what CUPTI delivers to records: activity structs, and the calls that the callback timed.

mod calls;
mod correlation;
mod decode;
mod delivery;
mod enums;
mod layout;
mod selection;

pub(crate) use calls::{CallNames, RawCall, Waited};
pub(crate) use correlation::Correlations;
pub(crate) use decode::Decoder;
pub(crate) use delivery::Delivery;
#[cfg(feature = "capture")]
pub(crate) use layout::string_address;
pub use selection::Activity;
pub(crate) use selection::Selection;
