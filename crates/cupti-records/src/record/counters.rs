//! Readings of a GPU's hardware counters.

use crate::{Name, ProcessId, Span};

/// Describes a metric. It comes before the first reading of that metric.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// The process that reads it.
    pub process: ProcessId,
    /// The name that readings refer to it by: a stable short name if it has one, or else NVIDIA's
    /// name.
    pub name: Name,
    /// NVIDIA's name, such as `dram__bytes_read.sum`.
    pub hardware_name: Name,
    /// A title for display.
    pub label: Name,
    /// Its unit: `bytes`, `%` or whatever the catalogue says. Empty for a plain count.
    pub unit: Name,
}

impl Metric {
    /// A metric that goes by NVIDIA's name throughout, with no unit.
    pub fn new(process: ProcessId, name: impl Into<Name>) -> Self {
        let name = name.into();
        let (hardware_name, label) = (name.clone(), name.clone());
        Self { process, name, hardware_name, label, unit: Name::default() }
    }
}

/// The value of one metric over one sampling interval. It covers the whole device, whichever
/// processes were using it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CounterSample {
    /// The sampling process, whose [`Device`](crate::Device) record gives the GPU's UUID.
    pub process: ProcessId,
    /// The interval.
    pub span: Span,
    /// The device's ordinal in the sampling process.
    pub device: u32,
    /// The [`Metric`]'s name.
    pub metric: Name,
    /// The sum or the average over the interval, as the metric defines.
    pub value: f64,
}

impl CounterSample {
    /// A sample of `metric` on `device`.
    pub fn new(process: ProcessId, span: Span, device: u32, metric: Name, value: f64) -> Self {
        Self { process, span, device, metric, value }
    }
}

/// One metric for one kernel launch or range, measured exactly by replay.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CounterValue {
    /// The process measured.
    pub process: ProcessId,
    /// When it was measured.
    pub time_ns: i64,
    /// The kernel's name, or the path of the range.
    pub name: Name,
    /// The [`Metric`]'s name.
    pub metric: Name,
    /// The result.
    pub value: f64,
    /// The device's ordinal.
    pub device: u32,
    /// The number of the measured launch or range within the process. Values with the same index
    /// belong to the same launch or range.
    pub index: u64,
    /// How many times the work was run to collect all the metrics.
    pub passes: u32,
}

impl CounterValue {
    /// The first measurement on device 0, taken in one pass.
    pub fn new(process: ProcessId, time_ns: i64, name: Name, metric: Name, value: f64) -> Self {
        Self { process, time_ns, name, metric, value, device: 0, index: 0, passes: 1 }
    }
}

/// A result of PC sampling: how many samples found a warp at one instruction with one stall reason.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StallSample {
    /// The process sampled.
    pub process: ProcessId,
    /// When the samples were collected.
    pub time_ns: i64,
    /// The function that holds the instruction, demangled once linked.
    pub function: Name,
    /// The instruction's offset in that function.
    pub offset: u64,
    /// The stall reason, such as `long_scoreboard`.
    pub reason: Name,
    /// How many samples had this instruction and this reason.
    pub samples: u64,
    /// The device's ordinal.
    pub device: u32,
    /// The source file, if the module has line information.
    pub file: Option<Name>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl StallSample {
    /// Samples on device 0, with no source line.
    pub fn new(
        process: ProcessId,
        time_ns: i64,
        function: Name,
        offset: u64,
        reason: Name,
        samples: u64,
    ) -> Self {
        Self {
            process,
            time_ns,
            function,
            offset,
            reason,
            samples,
            device: 0,
            file: None,
            line: None,
        }
    }
}
