//! Estimates the kernels inside CUDA graphs whose launches were sampled.
//!
//! With `--graph-nodes 2%`, most launches of a graph are timed as a whole (a *run*), and a few have
//! every node traced (a *sample*). Each run is counted as a repeat of the latest sample of its
//! graph. For example, if a sample has one 40 µs matmul and 49 runs follow it, the matmul is
//! reported 50 times, with a total of 2 ms.
//!
//! Each sample also carries a weight, but counting the runs keeps the counts exact under any
//! selection by time, step or range.

mod cost;
mod estimates;
mod latest;
mod previews;

pub(crate) use self::cost::{IdleInLaunches, note_on_cost};
pub(crate) use self::estimates::{Estimates, SampledNode, Totals};
pub(crate) use self::latest::{LatestSamples, sampled_graph};
pub(crate) use self::previews::{WithPreviews, as_preview, is_preview};
