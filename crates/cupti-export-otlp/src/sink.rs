//! The sink, which passes each record to the range tracker, the sampler and the metrics, and sends
//! what they produce.

use std::fmt;
use std::time::{Duration, Instant};

use cupti_records::{
    Batch, Catalog, Kind, Kinds, LossCause, ProcessId, Record, Sink, StreamError, Work,
};
use opentelemetry_proto::tonic::metrics::v1::Metric;

use crate::delivery::Delivery;
use crate::gauges::Gauges;
use crate::health::Health;
use crate::metrics::Metrics;
use crate::packer::Packer;
use crate::ranges::{PendingRange, Ranges};
use crate::resource::{Owner, Resources};
use crate::sampling::Sampler;
use crate::spans::{SpanContext, SpanWriter};
use crate::target::Signal;
use crate::{Monitor, OtlpBuilder};

/// How long spans wait for their request to fill.
const BATCH_TIMEOUT: Duration = Duration::from_secs(1);

/// Sends linked records, live or stored, to an OpenTelemetry collector.
///
/// [`finish`](Sink::finish) fails with [`Error::Undelivered`](crate::Error::Undelivered) if the
/// collector did not get everything. A sink that is dropped unfinished discards what it holds.
pub struct OtlpSink {
    ranges: Ranges,
    metrics: Metrics,
    gauges: Gauges,
    health: Health,
    output: Output,
    /// The time in the trace that the stream has reached.
    clock_ns: i64,
    metrics_interval_ns: i64,
    metrics_sent_ns: Option<i64>,
    work_seen: u64,
    warnings: Vec<String>,
}

/// The stages that a span passes through on its way to the collector.
struct Output {
    sampler: Sampler,
    writer: SpanWriter,
    packer: Packer,
    resources: Resources,
    delivery: Delivery,
    sent: Instant,
}

impl OtlpSink {
    /// The kinds of record that it reads, beside descriptions and losses.
    pub const KINDS: Kinds = Kinds::GPU_WORK.union(Kinds::of(&[
        Kind::ApiCall,
        Kind::RangeOpened,
        Kind::Range,
        Kind::CounterSample,
        Kind::HealthSample,
        Kind::GpuError,
    ]));

    /// Starts from the defaults, which are those of a live export.
    pub fn builder() -> OtlpBuilder {
        OtlpBuilder::default()
    }

    pub(crate) fn new(
        delivery: Delivery,
        sampler: Sampler,
        resources: Resources,
        metrics_interval: Duration,
        warnings: Vec<String>,
    ) -> Self {
        let (writer, packer, sent) = (SpanWriter::default(), Packer::default(), Instant::now());
        let metrics_interval_ns = metrics_interval.as_nanos().try_into().unwrap_or(i64::MAX);
        Self {
            ranges: Ranges::default(),
            gauges: Gauges::new(metrics_interval_ns),
            health: Health::new(metrics_interval_ns),
            metrics: Metrics::default(),
            output: Output { sampler, writer, packer, resources, delivery, sent },
            clock_ns: 0,
            metrics_interval_ns,
            metrics_sent_ns: None,
            work_seen: 0,
            warnings,
        }
    }

    /// A line for each `OTEL_*` variable that was ignored because its value is not supported.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A view of what has been delivered, which outlives the sink.
    pub fn monitor(&self) -> Monitor {
        self.output.delivery.monitor()
    }

    fn take_context(&mut self, record: &Record) {
        match record {
            Record::Process(_)
            | Record::Device(_)
            | Record::Metric(_)
            | Record::Frame(_)
            | Record::Stack(_) => {
                // The catalog counts frames with stacks.
                let kind = if record.kind() == Kind::Frame { Kind::Stack } else { record.kind() };
                let resources = &mut self.output.resources;
                let before = resources.catalog().forgotten(kind);
                resources.observe(record);
                if let count @ 1.. = resources.catalog().forgotten(kind) - before {
                    let cause = LossCause::Forgotten.label();
                    self.metrics.count_lost(record.process(), self.clock_ns, cause, count);
                }
            }
            Record::Range(range) | Record::RangeOpened(range) => {
                let is_open = record.kind() == Kind::RangeOpened;
                let root = self.output.resources.parent(range.process);
                if !self.ranges.note(range, is_open, root, self.clock_ns) && !is_open {
                    self.metrics.count_lost(range.process, self.clock_ns, "too_many_ranges", 1);
                }
            }
            _ => {}
        }
    }

    fn take_activity(&mut self, record: &Record) {
        match record {
            Record::ApiCall(call) => self.ranges.note_call(call),
            Record::CounterSample(sample) => self.gauges.add(sample),
            Record::HealthSample(sample) => self.health.add_sample(sample),
            Record::GpuError(error) => self.health.add_error(error),
            Record::Loss(it) => {
                self.metrics.count_lost(it.process, it.time_ns, it.cause.label(), it.count);
            }
            Record::Unfinished(it) => {
                self.metrics.count_lost(it.process, it.time_ns, "unfinished", 1);
                if Kinds::GPU_WORK.contains(it.kind) {
                    self.ranges.note_unfinished(&it.origin, it.time_ns);
                }
            }
            _ => record.work().into_iter().for_each(|work| self.take_work(record, work)),
        }
    }

    fn take_work(&mut self, record: &Record, work: &Work) {
        self.metrics.count_work(record, work);
        self.work_seen += 1;
        let held = self.ranges.note_work(record, work, self.clock_ns);
        if held.is_none() && work.origin.range.is_some() {
            self.metrics.count_lost(work.process, work.span.end_ns(), "range_not_held", 1);
        }
        let Output { sampler, writer, packer, resources, .. } = &mut self.output;
        let identity = (work.process, work.span, self.work_seen);
        let place = match &held {
            Some(held) => held.place.child(identity),
            None => SpanContext::under(resources.parent(work.process), identity),
        };
        if place.is_sampled && sampler.admits_work(work) {
            held.into_iter().for_each(|held| held.has_child_span = true);
            let (is_slow, stacks) = (sampler.is_slow(work), resources.catalog().stacks());
            let (span, attributes) = writer.work(record, work, place, is_slow, stacks);
            packer.push(Owner::new(work.process, Some(work.device)), span, attributes, 1);
            self.output.send_if_full();
        }
    }

    /// Sends the metrics of `process`, or all of them.
    fn send_metrics(&mut self, process: Option<ProcessId>) {
        let report = self.monitor().report();
        self.metrics.set_dropped(self.clock_ns, "capped", report.capped);
        self.metrics.set_dropped(self.clock_ns, "undelivered", report.spans.undelivered);
        self.output.metrics(|_, take| self.metrics.read(process, self.clock_ns, take));
    }

    fn send_gauges(&mut self) {
        self.output.metrics(|catalog, take| {
            self.gauges.drain(catalog, &mut *take);
            self.health.drain(take);
        });
    }

    /// Sends the remaining spans and metrics of `process`, or of all processes.
    fn end(&mut self, process: Option<ProcessId>, time_ns: i64) {
        self.ranges.end(process, time_ns, |held: &PendingRange| self.output.range(held));
        self.output.send();
        self.send_metrics(process);
        self.gauges.end(process);
        self.health.end(process);
        self.send_gauges();
        process.into_iter().for_each(|process| self.metrics.forget(process));
    }
}

impl Output {
    fn range(&mut self, held: &PendingRange) -> bool {
        let is_admitted = held.place.is_sampled && self.sampler.admits_range(held);
        if is_admitted {
            let owner = Owner::new(held.range.process, held.totals.device);
            let (span, attributes) = self.writer.range(held);
            self.packer.push(owner, span, attributes, 1);
            self.send_if_full();
        }
        is_admitted
    }

    /// Sends each metric that `read` gives, with its owner and its number of points.
    fn metrics(&mut self, read: impl FnOnce(&Catalog, &mut dyn FnMut(Owner, &Metric, u64))) {
        let Self { resources, delivery, .. } = self;
        let mut packer = Packer::default();
        read(resources.catalog(), &mut |owner, metric, points| {
            packer.push(owner, metric, &[], points);
            if packer.is_full() {
                delivery.submit(Signal::Metrics, packer.pack(resources));
            }
        });
        delivery.submit(Signal::Metrics, packer.pack(resources));
    }

    fn send_if_full(&mut self) {
        if self.packer.is_full() {
            self.send();
        }
    }

    fn send(&mut self) {
        self.delivery.set_capped(self.sampler.capped);
        self.delivery.submit(Signal::Traces, self.packer.pack(&self.resources));
        self.sent = Instant::now();
    }
}

impl Sink for OtlpSink {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let now = Instant::now();
        self.output.sampler.refill(now);
        let samples = Kinds::HEALTH.union(Kinds::of(&[Kind::HostSample]));
        let events = batch.records.iter().filter(|record| !samples.contains(record.kind()));
        let starts = || events.filter_map(Record::span).map(|it| it.start_ns());
        let reached_ns = batch.watermark_ns.or_else(|| starts().max());
        self.clock_ns = self.clock_ns.max(reached_ns.unwrap_or(0));

        // Within a live batch, a kernel may come before the range that it belongs to.
        batch.records.iter().for_each(|record| self.take_context(record));
        batch.records.iter().for_each(|record| self.take_activity(record));
        for record in &batch.records {
            if let Record::ProcessEnd(end) = record {
                self.end(Some(end.process), end.time_ns);
                self.output.resources.observe(record);
            }
        }
        self.ranges.sweep(self.clock_ns, |held: &PendingRange| self.output.range(held));

        if now.duration_since(self.output.sent) >= BATCH_TIMEOUT {
            self.output.send();
        }
        self.send_gauges();
        if self.clock_ns > 0 {
            let sent_ns = self.metrics_sent_ns.get_or_insert(self.clock_ns);
            if self.clock_ns - *sent_ns >= self.metrics_interval_ns {
                *sent_ns = self.clock_ns;
                self.send_metrics(None);
            }
        }
        Ok(self.output.delivery.check()?)
    }

    /// Queues the spans that are ready. It does not wait for the collector's answer.
    fn flush(&mut self) -> Result<(), StreamError> {
        self.output.send();
        Ok(self.output.delivery.check()?)
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        self.output.sampler.refill(Instant::now());
        self.end(None, self.clock_ns);
        Ok(self.output.delivery.finish()?)
    }
}

impl fmt::Debug for OtlpSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OtlpSink").field("monitor", &self.monitor()).finish_non_exhaustive()
    }
}
