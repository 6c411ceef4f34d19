//! Converts CUPTI's activity structs, and the API calls that the callback timed, into records.

mod calls;
mod clock;
mod correlation;
mod decode;
mod delivery;
mod descriptions;
mod enums;
mod layout;
mod selection;
mod streams;

pub(crate) use calls::{CallNames, RawCall, Waited};
pub(crate) use clock::ClockReading;
pub(crate) use correlation::Correlations;
pub(crate) use decode::Decoder;
pub(crate) use delivery::Delivery;
pub(crate) use layout::graph_run_correlation;
#[cfg(feature = "capture")]
pub(crate) use layout::string_address;
pub use selection::Activity;
pub(crate) use selection::Selection;
