//! Counts all GPU work as cumulative metrics, whether or not it became a span.

use std::collections::BTreeMap;

use cupti_records::{Direction, Name, ProcessId, Record, Span, Work};
use foldhash::HashMap;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, Gauge, Histogram};
use opentelemetry_proto::tonic::metrics::v1::{HistogramDataPoint, Metric, NumberDataPoint, Sum};

use crate::attributes::{List, cut};
use crate::busy::Busy;
use crate::estimate::SamplingError;
use crate::resource::Owner;

/// Kernel names per process and device. Later ones share the overflow series.
const MAX_NAMES: usize = 500;
/// Prometheus backends refuse a label of over 2 KiB by default.
const MAX_NAME_BYTES: usize = 1024;
const BOUNDS_US: [i64; 15] =
    [2, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 100_000, 1_000_000, 10_000_000];
const CUMULATIVE: i32 = AggregationTemporality::Cumulative as i32;

/// A metric's name, unit and description.
struct Instrument(&'static str, &'static str, &'static str);

const DURATION: Instrument = Instrument("gpu.kernel.duration", "s", "How long kernels ran");
const ERROR: Instrument = Instrument(
    "gpu.kernel.duration.error",
    "s",
    "How far the sum of a kernel's durations may be off, where it is estimated from samples of graphs",
);
const COUNT: Instrument = Instrument("gpu.kernel.count", "{kernel}", "Kernels run");
const COPIED: Instrument = Instrument("gpu.copy.bytes", "By", "Bytes copied");
const BUSY: Instrument = Instrument("gpu.busy.time", "s", "Time in which the GPU did any work");
const LOST: Instrument = Instrument("cuscope.records.lost", "{record}", "Records not in the trace");
const DROPPED: Instrument = Instrument("cuscope.spans.dropped", "{span}", "Spans not delivered");

#[derive(Default)]
struct Durations {
    buckets: [u64; BOUNDS_US.len() + 1],
    count: u64,
    sum_ns: i64,
    min_ns: i64,
    max_ns: i64,
    error: SamplingError,
}

impl Durations {
    fn add(&mut self, work: &Work) {
        let (ns, runs) = (work.span.duration_ns(), runs(work));
        let bucket = &mut self.buckets[BOUNDS_US.partition_point(|bound| bound * 1000 < ns)];
        *bucket = bucket.saturating_add(runs.into());
        self.min_ns = if self.count == 0 { ns } else { self.min_ns.min(ns) };
        self.max_ns = self.max_ns.max(ns);
        self.sum_ns = self.sum_ns.saturating_add(ns.saturating_mul(runs.into()));
        self.count = self.count.saturating_add(runs.into());
        self.error.add(work);
    }
}

/// How many executions `work` represents: more than 1 for a node of a sampled graph.
fn runs(work: &Work) -> u32 {
    (work.weight.round() as u32).max(1)
}

/// The series of one resource.
#[derive(Default)]
struct Series {
    /// When the series began, and the time of their latest data or exported point.
    start_ns: i64,
    latest_ns: i64,
    kernels: HashMap<Name, Durations>,
    other_kernels: Durations,
    copied: BTreeMap<Direction, u64>,
    busy: Busy,
    lost: BTreeMap<&'static str, u64>,
    dropped: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Metrics(BTreeMap<Owner, Series>);

impl Metrics {
    fn series(&mut self, owner: Owner, time: Span) -> &mut Series {
        let fresh = || Series { start_ns: time.start_ns(), ..Series::default() };
        let series = self.0.entry(owner).or_insert_with(fresh);
        series.latest_ns = series.latest_ns.max(time.end_ns());
        series
    }

    pub fn count_work(&mut self, record: &Record, work: &Work) {
        let series = self.series(Owner::new(work.process, Some(work.device)), work.span);
        series.busy.add(work.span);
        match record {
            Record::Kernel(kernel) => {
                let has_room = series.kernels.len() < MAX_NAMES;
                let durations = match series.kernels.get_mut(&kernel.name) {
                    Some(known) => known,
                    None if has_room => series.kernels.entry(kernel.name.clone()).or_default(),
                    None => &mut series.other_kernels,
                };
                durations.add(work);
            }
            Record::Memcpy(copy) => add(
                &mut series.copied,
                copy.direction,
                copy.bytes.saturating_mul(runs(work).into()),
            ),
            _ => {}
        }
    }

    pub fn count_lost(
        &mut self,
        process: ProcessId,
        time_ns: i64,
        cause: &'static str,
        count: u64,
    ) {
        let series = self.series(Owner::new(process, None), Span::between(time_ns, time_ns));
        add(&mut series.lost, cause, count);
    }

    /// Sets how many spans the exporter has dropped so far for `reason`.
    pub fn set_dropped(&mut self, time_ns: i64, reason: &'static str, total: u64) {
        if total > 0 {
            let series = self.series(Owner::default(), Span::between(time_ns, time_ns));
            series.dropped.insert(reason, total);
        }
    }

    /// Passes each metric of `process`, or of all processes, to `take` with its number of points.
    pub fn read(
        &mut self,
        process: Option<ProcessId>,
        clock_ns: i64,
        mut take: impl FnMut(Owner, &Metric, u64),
    ) {
        let chosen = self.0.iter_mut().filter(|(it, _)| process.is_none() || it.process == process);
        for (&owner, series) in chosen {
            // Backends compare times in milliseconds, and drop a point that is not later than the
            // previous one.
            let time = Span::between(series.start_ns, series.latest_ns.max(clock_ns));
            series.latest_ns = time.end_ns().saturating_add(1_000_000);
            for (metric, points) in series.metrics(time).into_iter().filter(|it| it.1 > 0) {
                take(owner, &metric, points as u64);
            }
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.0.retain(|owner, _| owner.process != Some(process));
    }
}

impl Series {
    fn metrics(&self, time: Span) -> [(Metric, usize); 7] {
        let named = |(name, it): (&Name, _)| (label("gpu.kernel.name", name), it);
        let mut kernels = Vec::from_iter(self.kernels.iter().map(named));
        if self.other_kernels.count > 0 {
            let mut overflow = List::default();
            overflow.flag("otel.metric.overflow", true);
            kernels.push((overflow.decoded(), &self.other_kernels));
        }
        let whole = |count: u64| Value::AsInt(count.try_into().unwrap_or(i64::MAX));
        let by = |key, text: &str, count: &u64| (label(key, text), whole(*count));
        let counts = kernels.iter().map(|(labels, it)| (labels.clone(), whole(it.count)));
        let errors = kernels.iter().filter_map(|(labels, it)| {
            Some((labels.clone(), Value::AsDouble(it.error.ns()? / 1e9)))
        });
        let copied = self.copied.iter().map(|(way, n)| by("gpu.copy.direction", way.label(), n));
        let busy = Some(self.busy.total_ns).filter(|&ns| ns > 0);
        [
            DURATION.histogram(time, &kernels),
            ERROR.gauge(time, errors),
            COUNT.sum(time, counts),
            COPIED.sum(time, copied),
            BUSY.sum(time, busy.map(|ns| (Vec::new(), Value::AsDouble(seconds(ns))))),
            LOST.sum(time, self.lost.iter().map(|(cause, count)| by("cause", cause, count))),
            DROPPED.sum(time, self.dropped.iter().map(|(cause, count)| by("cause", cause, count))),
        ]
    }
}

impl Instrument {
    fn sum(
        self,
        time: Span,
        values: impl IntoIterator<Item = (Vec<KeyValue>, Value)>,
    ) -> (Metric, usize) {
        let data_points = points(time, values);
        let count = data_points.len();
        let sum = Sum { data_points, aggregation_temporality: CUMULATIVE, is_monotonic: true };
        (self.with(Data::Sum(sum)), count)
    }

    fn gauge(
        self,
        time: Span,
        values: impl IntoIterator<Item = (Vec<KeyValue>, Value)>,
    ) -> (Metric, usize) {
        let data_points = points(time, values);
        let count = data_points.len();
        (self.with(Data::Gauge(Gauge { data_points })), count)
    }

    fn histogram(self, time: Span, values: &[(Vec<KeyValue>, &Durations)]) -> (Metric, usize) {
        let point = |(attributes, durations): &(Vec<KeyValue>, &Durations)| HistogramDataPoint {
            attributes: attributes.clone(),
            start_time_unix_nano: time.start_ns().unsigned_abs(),
            time_unix_nano: time.end_ns().unsigned_abs(),
            count: durations.count,
            sum: Some(seconds(durations.sum_ns)),
            min: Some(seconds(durations.min_ns)),
            max: Some(seconds(durations.max_ns)),
            bucket_counts: durations.buckets.into(),
            explicit_bounds: BOUNDS_US.map(|us| seconds(us * 1000)).into(),
            ..HistogramDataPoint::default()
        };
        let data_points = values.iter().map(point).collect();
        let histogram = Histogram { data_points, aggregation_temporality: CUMULATIVE };
        (self.with(Data::Histogram(histogram)), values.len())
    }

    fn with(self, data: Data) -> Metric {
        let [name, unit, description] = [self.0, self.1, self.2].map(String::from);
        Metric { name, unit, description, data: Some(data), ..Metric::default() }
    }
}

fn points(
    time: Span,
    values: impl IntoIterator<Item = (Vec<KeyValue>, Value)>,
) -> Vec<NumberDataPoint> {
    let point = |(attributes, value)| NumberDataPoint {
        attributes,
        start_time_unix_nano: time.start_ns().unsigned_abs(),
        time_unix_nano: time.end_ns().unsigned_abs(),
        value: Some(value),
        ..NumberDataPoint::default()
    };
    values.into_iter().map(point).collect()
}

fn add<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, count: u64) {
    let total = counts.entry(key).or_default();
    *total = total.saturating_add(count);
}

fn label(key: &str, text: &str) -> Vec<KeyValue> {
    let mut list = List::default();
    list.text(key, &cut(text, MAX_NAME_BYTES));
    list.decoded()
}

fn seconds(ns: i64) -> f64 {
    ns as f64 / 1e9
}
