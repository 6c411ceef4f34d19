//! Turns the records of GPU health into metrics, with one point for each export interval.
//!
//! Every process on a GPU has a copy of that GPU's records. Only one of those processes, the
//! *owner*, reports the GPU at a time, so that a sum over resources counts it once.

use std::collections::BTreeMap;

use cupti_records::{DeviceUuid, GpuError, HealthSample, ProcessId, ThrottleReason};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Metric, NumberDataPoint, Sum,
};

use crate::attributes::List;
use crate::resource::Owner;

/// Backends compare times in milliseconds, and drop a point that is not later than the previous
/// one.
const SHORTEST_INTERVAL_NS: i64 = 1_000_000;
/// Records of one Xid that are this close are copies of one error.
const SAME_ERROR_NS: i64 = 1_000_000_000;
const MAX_CARDS: usize = 1 << 16;
/// How many different Xids of one card are counted.
const MAX_XIDS: usize = 256;

/// A name, a unit and a description.
struct Instrument(&'static str, &'static str, &'static str);

type Read = fn(&HealthSample) -> Option<f64>;

const GAUGES: [(Instrument, Read); 5] = [
    (Instrument("hw.power", "W", "Power drawn"), |it| it.watts),
    (Instrument("hw.temperature", "Cel", "The chip's temperature"), |it| it.celsius.map(f64::from)),
    (Instrument("gpu.power.limit", "W", "The power cap in force"), |it| it.limit_watts),
    (Instrument("gpu.clock.sm", "Hz", "The multiprocessors' clock"), |it| hertz(it.sm_clock_mhz)),
    (Instrument("gpu.clock.memory", "Hz", "The memory's clock"), |it| hertz(it.memory_clock_mhz)),
];
const THROTTLED: Instrument = Instrument(
    "gpu.throttled",
    "1",
    "The share of the time in which a reason held the clocks down",
);
const MEMORY: Instrument = Instrument("hw.gpu.memory.usage", "By", "Memory used by all processes");
const ENERGY: Instrument = Instrument("hw.energy", "J", "Energy used by the whole card");
const ERRORS: Instrument = Instrument("hw.errors", "{error}", "Errors that the driver reported");

fn hertz(megahertz: Option<u32>) -> Option<f64> {
    megahertz.map(|it| f64::from(it) * 1e6)
}

#[derive(Clone, Copy, Default)]
struct Mean {
    weighted_sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: Option<f64>, weight: f64) {
        if let Some(value) = value.filter(|it| it.is_finite()) {
            self.weighted_sum += value * weight;
            self.weight += weight;
        }
    }

    fn get(self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.weighted_sum / self.weight)
    }
}

/// The samples of one card in one interval.
#[derive(Default)]
struct Window {
    start_ns: i64,
    gauges: [Mean; GAUGES.len()],
    throttled: [Mean; ThrottleReason::ALL.len()],
    memory_bytes: Option<u64>,
}

struct Card {
    uuid: DeviceUuid,
    owner: Owner,
    /// Whether the owner has ended, so that another process may take over.
    has_ended: bool,
    /// When the owner's totals began, and the end of the samples so far.
    since_ns: i64,
    until_ns: i64,
    window: Option<Window>,
    joules: Option<f64>,
    /// By Xid, the count and the time of the last that was counted.
    errors: BTreeMap<Option<u32>, (u64, i64)>,
}

impl Card {
    /// A point, with any attribute that sets it apart from the others of its metric.
    fn point(&self, times: (i64, i64), value: f64, own: Option<(&str, &str)>) -> NumberDataPoint {
        let mut attributes = List::default();
        attributes.text("hw.id", &self.uuid.to_string());
        attributes.text("hw.type", "gpu");
        own.into_iter().for_each(|(key, text)| attributes.text(key, text));
        NumberDataPoint {
            attributes: attributes.decoded(),
            start_time_unix_nano: times.0.unsigned_abs(),
            time_unix_nano: times.1.unsigned_abs(),
            value: Some(Value::AsDouble(value)),
            ..NumberDataPoint::default()
        }
    }

    fn close_window(&mut self, ready: &mut Vec<Ready>) {
        let Some(window) = self.window.take() else { return };
        let (interval, all) = ((window.start_ns, self.until_ns), (self.since_ns, self.until_ns));
        let mut add = |instrument: &Instrument, shape, points: Vec<NumberDataPoint>| {
            ready.extend((!points.is_empty()).then(|| instrument.of(self.owner, shape, points)));
        };
        let single = |times, value: Option<f64>| {
            Vec::from_iter(value.map(|value| self.point(times, value, None)))
        };
        for ((instrument, _), mean) in GAUGES.iter().zip(window.gauges) {
            add(instrument, Shape::Gauge, single(interval, mean.get()));
        }
        let shares =
            ThrottleReason::ALL.iter().zip(window.throttled).filter_map(|(reason, mean)| {
                Some(self.point(
                    interval,
                    mean.get()?,
                    Some(("gpu.throttle.reason", reason.label())),
                ))
            });
        add(&THROTTLED, Shape::Gauge, shares.collect());
        add(&MEMORY, Shape::Level, single(all, window.memory_bytes.map(|it| it as f64)));
        add(&ENERGY, Shape::Counter, single(all, self.joules));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Gauge,
    /// OpenTelemetry's `UpDownCounter`.
    Level,
    Counter,
}

/// A metric, with its owner and its number of points.
type Ready = (Owner, Metric, u64);

impl Instrument {
    fn of(&self, owner: Owner, shape: Shape, data_points: Vec<NumberDataPoint>) -> Ready {
        let (count, is_monotonic) = (data_points.len() as u64, shape == Shape::Counter);
        let aggregation_temporality = AggregationTemporality::Cumulative as i32;
        let data = Some(match shape {
            Shape::Gauge => Data::Gauge(Gauge { data_points }),
            _ => Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic }),
        });
        let [name, unit, description] = [self.0, self.1, self.2].map(String::from);
        (owner, Metric { name, unit, description, data, ..Metric::default() }, count)
    }
}

pub struct Health {
    interval_ns: i64,
    cards: BTreeMap<DeviceUuid, Card>,
    ready: Vec<Ready>,
}

impl Health {
    pub fn new(interval_ns: i64) -> Self {
        let interval_ns = interval_ns.max(SHORTEST_INTERVAL_NS);
        Self { interval_ns, cards: BTreeMap::new(), ready: Vec::new() }
    }

    /// The state of the GPU `uuid`. `owner` becomes its owner if it has none or if its owner has
    /// ended.
    fn card(&mut self, uuid: DeviceUuid, owner: Owner, time_ns: i64) -> Option<&mut Card> {
        if self.cards.len() >= MAX_CARDS && !self.cards.contains_key(&uuid) {
            return None;
        }
        let (has_ended, until_ns, window, joules, errors) = Default::default();
        let new =
            Card { uuid, owner, has_ended, since_ns: time_ns, until_ns, window, joules, errors };
        let card = self.cards.entry(uuid).or_insert(new);
        if card.has_ended && card.owner != owner {
            card.close_window(&mut self.ready);
            card.since_ns = time_ns.max(card.until_ns);
            (card.owner, card.has_ended, card.joules) = (owner, false, None);
            card.errors.values_mut().for_each(|(count, _)| *count = 0);
        }
        Some(card)
    }

    pub fn add_sample(&mut self, sample: &HealthSample) {
        let (span, interval_ns) = (sample.span, self.interval_ns);
        let is_counted = |card: &Card| span.end_ns() <= card.until_ns;
        if span.duration_ns() == 0 || self.cards.get(&sample.uuid).is_some_and(is_counted) {
            return;
        }
        let owner = Owner::new(sample.process, Some(sample.device));
        let Some(card) = self.card(sample.uuid, owner, span.start_ns()) else { return };
        let start_ns = span.start_ns().max(card.until_ns);
        let mut closed = Vec::new();
        if start_ns > card.until_ns {
            card.close_window(&mut closed);
        }
        let weight = (span.end_ns() - start_ns) as f64;
        card.until_ns = span.end_ns();
        if let Some(joules) = sample.joules.filter(|it| it.is_finite()) {
            *card.joules.get_or_insert(0.0) += joules * (weight / span.duration_ns() as f64);
        }
        let window = card.window.get_or_insert(Window { start_ns, ..Window::default() });
        for ((_, read), mean) in GAUGES.iter().zip(&mut window.gauges) {
            mean.add(read(sample), weight);
        }
        for (reason, mean) in ThrottleReason::ALL.iter().zip(&mut window.throttled) {
            mean.add(sample.throttle_reasons.map(|all| all.contains(*reason).into()), weight);
        }
        window.memory_bytes = sample.memory_used_bytes.or(window.memory_bytes);
        if span.end_ns() - window.start_ns >= interval_ns {
            card.close_window(&mut closed);
        }
        self.ready.append(&mut closed);
    }

    /// An error is sent at once, since the job may not live to the end of the interval.
    pub fn add_error(&mut self, error: &GpuError) {
        let (owner, time_ns) = (Owner::new(error.process, Some(error.device)), error.time_ns);
        let Some(card) = self.card(error.uuid, owner, time_ns) else { return };
        if card.errors.len() >= MAX_XIDS && !card.errors.contains_key(&error.xid) {
            return;
        }
        let (count, last_ns) = card.errors.entry(error.xid).or_insert((0, i64::MIN));
        if time_ns.saturating_sub(*last_ns) < SAME_ERROR_NS {
            return;
        }
        (*count, *last_ns) = (*count + 1, time_ns);
        let (count, times) = (*count as f64, (card.since_ns.min(time_ns), time_ns));
        let kind = error.xid.map_or("gpu_lost".into(), |xid| format!("xid_{xid}"));
        let point = card.point(times, count, Some(("error.type", &kind)));
        let metric = ERRORS.of(card.owner, Shape::Counter, vec![point]);
        self.ready.push(metric);
    }

    /// Closes the open intervals of `process`, or of all processes.
    pub fn end(&mut self, process: Option<ProcessId>) {
        let own =
            self.cards.values_mut().filter(|it| process.is_none() || it.owner.process == process);
        for card in own {
            card.close_window(&mut self.ready);
            card.has_ended = true;
        }
    }

    /// Passes the metrics that are ready to `take`, with their numbers of points.
    pub fn drain(&mut self, mut take: impl FnMut(Owner, &Metric, u64)) {
        self.ready.drain(..).for_each(|(owner, metric, points)| take(owner, &metric, points));
    }
}
