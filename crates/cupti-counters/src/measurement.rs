//! What replay finds for one range or kernel.

use cupti_records::{CounterValue, Name, ProcessId, now_ns};

use crate::{Metric, MetricSet};

/// The metrics of one range or kernel launch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Measurement {
    /// The kernel's name, or the names of the range and those around it, joined by `/`.
    pub name: Name,
    /// When the measurement ended.
    pub time_ns: i64,
    /// The GPU's ordinal.
    pub device: u32,
    /// How many times the work ran.
    pub passes: u32,
    readings: Vec<(Metric, f64)>,
}

impl Measurement {
    pub(crate) fn new(name: Name, device: u32, set: &MetricSet, values: Vec<f64>) -> Self {
        let readings = set.metrics().iter().cloned().zip(values);
        let readings = readings.filter(|(_, value)| value.is_finite()).collect();
        Self { name, time_ns: now_ns(), device, passes: set.passes(), readings }
    }

    /// The value of the metric with this short name or NVIDIA name.
    ///
    /// It is `None` if that was not asked for or has no value, as a hit rate with no requests.
    pub fn get(&self, name: &str) -> Option<f64> {
        let named = |metric: &Metric| metric.name == name || metric.hardware_name == name;
        self.readings().find_map(|(metric, value)| named(metric).then_some(value))
    }

    /// Each metric that has a value, in the order asked for.
    pub fn readings(&self) -> impl Iterator<Item = (&Metric, f64)> {
        self.readings.iter().map(|(metric, value)| (metric, *value))
    }

    /// The readings as records, for the `index`th measurement of `process`.
    pub fn records(&self, process: ProcessId, index: u64) -> impl Iterator<Item = CounterValue> {
        self.readings().map(move |(metric, value)| {
            let (name, metric) = (self.name.clone(), metric.name.clone());
            let mut record = CounterValue::new(process, self.time_ns, name, metric, value);
            (record.device, record.index, record.passes) = (self.device, index, self.passes);
            record
        })
    }
}
