#![doc = include_str!("../README.md")]

pub mod export;
mod filters;
#[cfg(feature = "record")]
pub mod recording;
pub mod render;
pub mod tables;
pub mod trace;

pub use cupti_analysis::{Finding, FindingKind, Input, Query, QueryError, Report, View};
pub use cupti_records::select::Selection;
pub use cupti_records::{Record, Sink, Source};
pub use filters::Filters;
// The crates whose types are in this crate's signatures, so that it is the only dependency needed.
pub use {anyhow, clap, cupti_analysis, cupti_export_parquet, cupti_records};
#[cfg(feature = "record")]
pub use {cupti_counters, cupti_inject, cupti_safe};

/// An invalid argument, such as the name of a column that does not exist. It would be invalid for
/// any trace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(String);

impl Misuse {
    /// Creates the error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl From<cupti_analysis::Conflict> for Misuse {
    fn from(conflict: cupti_analysis::Conflict) -> Self {
        Self::new(conflict.to_string())
    }
}
