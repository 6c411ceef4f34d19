//! The views. Each module has the typed rows of one or a few views, and the running totals that the
//! rows are computed from.

pub(crate) mod blocked;
pub(crate) mod calls;
pub(crate) mod charts;
pub(crate) mod classes;
pub(crate) mod collectives;
pub(crate) mod copies;
pub(crate) mod counters;
pub(crate) mod ends;
pub(crate) mod gaps;
pub(crate) mod hang;
pub(crate) mod idle;
pub(crate) mod kernels;
pub(crate) mod last_seen;
pub(crate) mod lines;
pub(crate) mod losses;
pub(crate) mod memory;
pub(crate) mod ranges;
pub(crate) mod steps;
pub(crate) mod utilization;
