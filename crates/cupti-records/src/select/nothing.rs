//! The error of a selection that keeps nothing.

use std::fmt;
use std::ops::RangeInclusive;

/// The error inside the [`StreamError`](crate::StreamError) that a [`Selected`](super::Selected)
/// returns if it kept no record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NothingSelected {
    /// A message that says which criterion excluded every record.
    pub reason: String,
    /// Whether that criterion is the steps.
    pub is_by_steps: bool,
    /// The first and the last step that ranges mark, if steps were asked for and any range does.
    pub marked_steps: Option<RangeInclusive<u64>>,
}

impl fmt::Display for NothingSelected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing is selected: {}", self.reason)
    }
}

impl std::error::Error for NothingSelected {}
