//! What the benchmarks share: synthetic traces, measuring, and one way to print a figure.
//!
//! ```
//! use cupti_records::Summary;
//! use cuscope_benches::{Figure, Synthetic, measure_sink};
//!
//! let run = measure_sink(Synthetic::records(10_000), Summary::new())?;
//! Figure::rate("counting", run.records, "records", run.cpu).at_least(1e6).print();
//! # Ok::<(), cupti_records::StreamError>(())
//! ```

mod cluster;
mod figure;
mod measure;
mod synthetic;

pub use cluster::Cluster;
pub use figure::Figure;
pub use measure::{Run, cpu_time, measure, measure_sink, measure_source, peak_memory_bytes};
pub use synthetic::Synthetic;
