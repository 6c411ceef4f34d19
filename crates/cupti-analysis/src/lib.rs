#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod blame;
mod call_tree;
mod class;
mod clocks;
mod cycle;
pub mod detail;
pub mod diff;
mod distribution;
pub mod efficiency;
mod findings;
mod graphs;
mod groups;
mod hang;
mod health;
mod host;
mod live;
mod name_test;
mod pass;
mod query;
mod range_paths;
mod range_tree;
mod ranks;
mod rates;
mod reorder;
mod report;
mod short_name;
mod short_paths;
mod stack_totals;
mod steps;
mod sweep;
mod table;
mod tracer;
pub mod units;
mod view;
mod views;
mod work_name;

pub use cupti_records;
pub use cupti_records::select::Selection;
pub use cupti_records::{MemorySource, Name, Record, Sink, Source, StreamError};
pub use serde;

pub use class::KernelClass;
pub use findings::{Finding, FindingKind};
pub use health::{GpuErrorRow, HealthRow};
pub use live::LiveSummary;
pub use pass::{analyze, analyze_with_stacks};
pub use query::{BrokenOff, Conflict, Input, Part, Query, QueryError, ReadOnce};
pub use range_paths::{RangePathRow, RangePaths};
pub use report::{FindingsStatus, Report, SteadyState, StepKindRow};
pub use short_name::short_name;
pub use short_paths::ShortPaths;
pub use stack_totals::{StackTotal, StackTotals};
pub use table::{Cell, CellType, Column, Priority, Row, Table, Unit};
pub use view::View;
pub use views::blocked::BlockedRow;
pub use views::calls::CallRow;
pub use views::charts::{Bin, Histogram, Overview, OverviewLane};
pub use views::classes::ClassRow;
pub use views::collectives::{CollectiveRow, StragglerRow};
pub use views::copies::CopyRow;
pub use views::counters::{CounterRow, StallRow};
pub use views::ends::FailedEnd;
pub use views::gaps::GapRow;
pub use views::hang::HangRow;
pub use views::idle::IdleRow;
pub use views::kernels::{DelayRow, KernelRow, OccupancyRow};
pub use views::lines::{FunctionRow, LineRow};
pub use views::losses::{LossRow, UnfinishedRow};
pub use views::memory::MemoryRow;
pub use views::ranges::RangeRow;
pub use views::steps::StepRow;
pub use views::utilization::UtilizationRow;

/// Another name for [`Report`]. Use it to tell this type from the `Report` of `cupti-export-otlp`.
pub type TraceReport = Report;

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    pub fn seeded() -> Config {
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }
}
