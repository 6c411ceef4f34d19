//! Graphs whose launches were sampled: each run that was timed whole counts as another launch of its
//! graph's latest sample.
//!
//! Counting the runs here, and not taking the samples' weights, keeps counts exact in any selection
//! of time, steps or ranges.

mod cost;
mod estimates;
mod latest;
mod previews;

pub(crate) use self::cost::{IdleInLaunches, note_on_cost};
pub(crate) use self::estimates::{Estimates, Piece, Totals};
pub(crate) use self::latest::{Latest, sampled_graph};
pub(crate) use self::previews::{WithPreviews, as_preview, is_preview};
