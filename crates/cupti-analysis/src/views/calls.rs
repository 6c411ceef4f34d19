//! Calls into CUDA, by function.

use cupti_records::{ApiCall, Name};

use crate::Histogram;
use crate::distribution::Distribution;
use crate::groups::{Groups, others, ranked};
use crate::table::row;
use crate::units::{ratio, total};

row! {
    /// All the calls of one CUDA function.
    pub struct CallRow {
        /// The function.
        name: Name => Text "call",
        /// How many times it was called.
        count: u64 => Count "count",
        /// The host time spent in it.
        total_ns: i64 => Nanoseconds "total",
        /// Its part of the total of all calls.
        share: f64 => Fraction "share",
        /// Its mean duration.
        mean_ns: f64 => Nanoseconds "mean",
        /// Its median duration.
        median_ns: f64 => Nanoseconds "median",
        /// The duration that 99% of the calls stay within.
        p99_ns: f64 => Nanoseconds "p99",
        /// Its longest duration.
        max_ns: i64 => Nanoseconds "max",
        /// How many returned a status other than success, which includes "not ready".
        failed: u64 => Count "failed",
    }
}

#[derive(Debug, Default)]
pub(crate) struct Calls {
    /// The durations, and the failures.
    groups: Groups<Name, (Distribution, u64)>,
}

impl Calls {
    pub fn observe(&mut self, call: &ApiCall) {
        let (durations, failed) = self.groups.group(&call.name, others);
        durations.add(call.span.duration_ns());
        *failed += u64::from(call.result != 0);
    }

    pub fn histograms(&self) -> Vec<Histogram> {
        self.groups.iter().map(|(name, (durations, _))| Histogram::of(name, durations)).collect()
    }

    pub fn rows(&self) -> Vec<CallRow> {
        let all_ns = total(self.groups.iter().map(|(_, (durations, _))| durations.total()));
        let rows = self.groups.iter().map(|(name, (durations, failed))| CallRow {
            name: name.clone(),
            count: durations.count(),
            total_ns: durations.total(),
            share: ratio(durations.total(), all_ns),
            mean_ns: durations.mean(),
            median_ns: durations.quantile(0.5),
            p99_ns: durations.quantile(0.99),
            max_ns: durations.max(),
            failed: *failed,
        });
        ranked(rows, |row| row.total_ns)
    }
}
