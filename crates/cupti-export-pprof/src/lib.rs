#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod folded;
mod pprof;
mod profile;
mod proto;

/// The crate that defines the records, so that depending on this crate alone is enough.
pub use cupti_records;
#[doc(no_inline)]
pub use cupti_records::{Frame, Name};

pub use profile::{Measure, Profile, Totals};
