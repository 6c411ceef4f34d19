//! Turns one GPU's samples into records, and accounts for those that are missing.

use std::time::Duration;

use cupti_records::{CounterSample, Loss, LossCause, ProcessId, Record, Span};
use cupti_safe::profiler::PmSample;

use crate::dram::{self, Bus};
use crate::{ChipMetric, Error, Gpu, MetricSet, unavailable};

#[derive(Debug)]
pub(crate) struct Series {
    pub process: ProcessId,
    pub device: u32,
    pub set: MetricSet,
    pub interval: Duration,
    /// Whether the next sample is the first since the hardware was started.
    pub is_first: bool,
    /// One for each metric of the set.
    columns: Vec<Column>,
    has_samples: bool,
    /// 0 until a sample has come.
    last_end_ns: i64,
}

/// Where a metric is among a sample's values.
#[derive(Debug)]
struct Column {
    index: usize,
    /// For DRAM bytes that are computed: the bus, and the index of the memory clock's cycles.
    computed: Option<(Bus, usize)>,
    has_values: bool,
}

impl Series {
    pub fn new(
        process: ProcessId,
        gpu: &Gpu,
        set: MetricSet,
        interval: Duration,
    ) -> Result<Self, Error> {
        let names = set.collected_names();
        let index = |wanted| names.iter().take_while(|name| **name != wanted).count();
        let mut columns = Vec::new();
        for metric in set.metrics() {
            let bus = metric.computed_from.as_ref().map(|_| Bus::of(gpu)).transpose()?;
            let computed = bus.map(|bus| (bus, index(dram::CYCLES)));
            columns.push(Column {
                index: index(metric.collected_name()),
                computed,
                has_values: false,
            });
        }
        let device = gpu.ordinal();
        Ok(Self {
            process,
            device,
            set,
            interval,
            is_first: true,
            columns,
            has_samples: false,
            last_end_ns: 0,
        })
    }

    pub fn add(&mut self, sample: PmSample<'_>, records: &mut Vec<Record>) {
        let (start_ns, end_ns) = (sample.start_ns as i64, sample.end_ns as i64);
        // The first sample holds whatever the counters held before sampling began.
        if std::mem::take(&mut self.is_first) {
            self.report_missed_samples(end_ns, records);
            self.last_end_ns = end_ns.max(self.last_end_ns);
            return;
        }
        let Some(span) = Span::new(start_ns, end_ns) else { return };
        self.report_missed_samples(start_ns, records);
        (self.last_end_ns, self.has_samples) = (end_ns, true);
        for (ChipMetric { name, .. }, column) in self.set.metrics().iter().zip(&mut self.columns) {
            let value = sample.values[column.index];
            let value =
                column.computed.map_or(value, |(bus, at)| bus.bytes(value, sample.values[at]));
            if value.is_finite() {
                column.has_values = true;
                let reading =
                    CounterSample::new(self.process, span, self.device, name.clone(), value);
                records.push(reading.into());
            }
        }
    }

    pub fn report_missed_samples(&self, until_ns: i64, records: &mut Vec<Record>) {
        let missed = (until_ns - self.last_end_ns) / self.interval.as_nanos() as i64;
        if self.last_end_ns > 0 && missed > 0 {
            let count = missed as u64 * self.set.metrics().len() as u64;
            let loss = Loss::new(self.process, until_ns, LossCause::Dropped, count);
            records.push(loss.with_detail("counter samples; a longer interval would help").into());
        }
    }

    /// Names the wanted metrics that are not being sampled.
    pub fn omissions(&self) -> Option<Record> {
        self.set.omissions().map(|omissions| self.sampled_without(&omissions))
    }

    /// Names the metrics that were sampled and never had a value.
    pub fn empty_metrics(&self) -> Option<Record> {
        let all = self.set.metrics().iter().zip(&self.columns);
        let empty = all.filter(|(_, column)| self.has_samples && !column.has_values);
        let names = Vec::from_iter(empty.map(|(metric, _)| metric.name.as_str())).join(", ");
        (!names.is_empty())
            .then(|| self.sampled_without(&format!("{names}, for which no sample had a value")))
    }

    fn sampled_without(&self, metrics: &str) -> Record {
        let device = self.device;
        let why = format!("gpu_counter_metric_error: GPU {device} is sampled without {metrics}");
        unavailable(self.process, why).into()
    }
}
