#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate faces C")]

mod calls;
mod cupti;
mod driver;
mod error;
mod ffi;
mod library;
mod python;
mod search;
mod version;

pub use calls::{CallKind, DriverCall};
pub use cupti::Cupti;
pub use driver::Driver;
pub use error::{Attempt, Error};
pub use ffi::*;
pub use search::{Place, Search};
pub use version::Version;

/// The same type as [`CallKind`], under a name that `cupti-records` does not also use.
pub type DriverCallKind = CallKind;
