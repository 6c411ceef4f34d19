//! Building blocks that put records in time order in bounded memory.
//!
//! - A [`ReorderBuffer`] sorts one stream that is nearly in order. It holds the newest records back,
//!   so that a record that arrives late can still take its place before them.
//! - A [`Merge`] combines several runs, each already in order, into one ordered stream.
//!
//! They are for writing a [`Source`](crate::Source) or a [`Sink`](crate::Sink). To sort records
//! that all fit in memory, use [`MemorySource`](crate::MemorySource).

mod merge;
mod reorder;

pub use merge::{EarliestRun, Merge, SortedRun};
pub use reorder::{Order, ReorderBuffer, StreamOrder};
