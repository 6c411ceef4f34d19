//! Turns sampled hardware counters into gauges, with one point for each export interval.
//!
//! The intervals follow the samples' timestamps, so the points do not depend on how records are
//! batched.

use std::collections::BTreeMap;

use cupti_records::{Catalog, CounterSample, Name, ProcessId};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{Gauge, Metric, NumberDataPoint};

use crate::attributes::cut;
use crate::resource::Owner;

/// Backends compare times in milliseconds, and drop a point that is not later than the previous
/// one.
const SHORTEST_INTERVAL_NS: i64 = 1_000_000;
/// OpenTelemetry's limit on an instrument's name.
const MAX_TEXT_BYTES: usize = 255;
/// Keeps one metric far below the size of a request.
const MAX_POINTS: usize = 10_000;

/// The samples of one metric of one GPU in one interval.
#[derive(Default)]
struct Window {
    start_ns: i64,
    end_ns: i64,
    /// The time that the samples cover. A gap between them is unknown, and not zero.
    sampled_ns: f64,
    sum: f64,
    /// The sum of each value times its sample's length.
    weighted_sum: f64,
}

impl Window {
    fn point(&self, is_rate: bool) -> NumberDataPoint {
        let total = if is_rate { self.sum * 1e9 } else { self.weighted_sum };
        NumberDataPoint {
            start_time_unix_nano: self.start_ns.unsigned_abs(),
            time_unix_nano: self.end_ns.unsigned_abs(),
            value: Some(Value::AsDouble(total / self.sampled_ns)),
            ..NumberDataPoint::default()
        }
    }
}

#[derive(Default)]
struct Series {
    open: Option<Window>,
    closed: Vec<Window>,
}

pub struct Gauges {
    interval_ns: i64,
    series: BTreeMap<(Owner, Name), Series>,
}

impl Gauges {
    pub fn new(interval_ns: i64) -> Self {
        Self { interval_ns: interval_ns.max(SHORTEST_INTERVAL_NS), series: BTreeMap::new() }
    }

    pub fn add(&mut self, sample: &CounterSample) {
        let CounterSample { span, value, .. } = *sample;
        if !value.is_finite() || span.duration_ns() == 0 {
            return;
        }
        let owner = Owner::new(sample.process, Some(sample.device));
        let Series { open, closed } =
            self.series.entry((owner, sample.metric.clone())).or_default();
        let is_over =
            |window: &Window, ns: i64| ns.saturating_sub(window.start_ns) >= self.interval_ns;
        closed.extend(open.take_if(|window| is_over(window, span.start_ns())));

        let window = open.get_or_insert(Window { start_ns: span.start_ns(), ..Window::default() });
        window.end_ns = window.end_ns.max(span.end_ns());
        window.sampled_ns += span.duration_ns() as f64;
        window.sum += value;
        window.weighted_sum += value * span.duration_ns() as f64;
        closed.extend(open.take_if(|window| is_over(window, window.end_ns)));
    }

    /// Closes the open intervals of `process`, or of all processes.
    pub fn end(&mut self, process: Option<ProcessId>) {
        for ((owner, _), series) in &mut self.series {
            if process.is_none() || owner.process == process {
                series.closed.extend(series.open.take());
            }
        }
    }

    /// Passes the closed intervals to `take`, as metrics with their numbers of points.
    pub fn drain(&mut self, catalog: &Catalog, mut take: impl FnMut(Owner, &Metric, u64)) {
        self.series.retain(|(owner, name), series| {
            for windows in std::mem::take(&mut series.closed).chunks(MAX_POINTS) {
                take(*owner, &gauge(name, catalog, windows), windows.len() as u64);
            }
            series.open.is_some()
        });
    }
}

fn gauge(name: &Name, catalog: &Catalog, windows: &[Window]) -> Metric {
    let known = catalog.metric(name);
    let unit = known.map_or("", |it| &it.unit);
    // An amount per sample would depend on the sampling interval.
    let is_rate = unit == "bytes" || known.map_or(name, |it| &it.hardware_name).ends_with(".sum");
    let unit = ucum(unit) + if is_rate { "/s" } else { "" };
    let data_points = windows.iter().map(|window| window.point(is_rate)).collect();
    Metric {
        name: cut(&format!("gpu.counter.{name}"), MAX_TEXT_BYTES).into(),
        description: cut(known.map_or("", |it| &it.label), MAX_TEXT_BYTES).into(),
        unit: cut(&unit, MAX_TEXT_BYTES).into(),
        data: Some(Data::Gauge(Gauge { data_points })),
        ..Metric::default()
    }
}

/// A unit as OpenTelemetry spells it.
fn ucum(unit: &str) -> String {
    match unit {
        "" => "1".into(),
        "bytes" => "By".into(),
        "bytes/s" => "By/s".into(),
        "%" | "ns" => unit.into(),
        things => format!("{{{things}}}"),
    }
}
