#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod folded;
mod pprof;
mod profile;
mod proto;

pub use profile::{Measure, Profile, Totals};
