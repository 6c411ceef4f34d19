//! The sink's settings. Any that the program does not set come from the `OTEL_*` environment
//! variables.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use cupti_records::{Attributes, TraceContext, Value};

use crate::delivery::{Delivery, Policy};
use crate::environment::Environment;
use crate::resource::Resources;
use crate::sampling::Sampler;
use crate::target::{Overrides, Signal, Target};
use crate::{Error, OtlpSink, Protocol};

const THRESHOLD: Duration = Duration::from_micros(100);
const SPANS_PER_SECOND: u32 = 10_000;
const QUEUE_BYTES: usize = 32 << 20;
const METRICS_INTERVAL: Duration = Duration::from_secs(10);

/// Sets up an [`OtlpSink`]. A setting made here wins over its `OTEL_*` variable.
#[derive(Default)]
#[must_use]
pub struct OtlpBuilder {
    overrides: Overrides,
    environment: Option<Environment>,
    resource: Attributes,
    threshold: Option<Duration>,
    trace_all: bool,
    spans_per_second: Option<u32>,
    metrics_interval: Option<Duration>,
    offline: bool,
    queue_bytes: Option<usize>,
    wait: Option<Duration>,
}

impl OtlpBuilder {
    /// The collector's base URL, such as `http://localhost:4318`.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.overrides.endpoint = Some(url.into());
        self
    }

    /// The protocol. By default it is gRPC for port 4317, and HTTP/protobuf for any other.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.overrides.protocol = Some(protocol);
        self
    }

    /// Adds a header to every request. Its value is never shown anywhere.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.overrides.headers.push((name.into(), value.into()));
        self
    }

    /// Whether to compress requests. By default they are not.
    pub fn gzip(mut self, gzip: bool) -> Self {
        self.overrides.gzip = Some(gzip);
        self
    }

    /// How long one request may take. The default is 10 s, and zero is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.overrides.timeout = Some(timeout);
        self
    }

    /// A PEM file of the authorities to trust, in place of the system's.
    pub fn certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.overrides.certificate = Some(path.into());
        self
    }

    /// The PEM files of a certificate chain and its key, for mutual TLS.
    pub fn identity(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.overrides.identity = Some((certificate.into(), key.into()));
        self
    }

    /// The `service.name`. By default it is the traced program's name.
    pub fn service_name(self, name: &str) -> Self {
        self.resource_attribute("service.name", name)
    }

    /// Adds an attribute to every resource, or replaces one of the sink's own.
    ///
    /// A `service.instance.id` becomes a prefix of the sink's, which keeps processes and GPUs apart.
    pub fn resource_attribute(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.resource.insert(key, value);
        self
    }

    /// GPU work that takes at least this long is slow, and becomes a span. The default is 100 µs.
    pub fn threshold(mut self, threshold: Duration) -> Self {
        self.threshold = Some(threshold);
        self
    }

    /// Makes a span of all GPU work, however short, and lifts the default cap on spans per second.
    pub fn trace_all(mut self, trace_all: bool) -> Self {
        self.trace_all = trace_all;
        self
    }

    /// Limits the spans per second of a live export. The default is 10,000, and 0 means no limit.
    pub fn spans_per_second(mut self, cap: u32) -> Self {
        self.spans_per_second = Some(cap);
        self
    }

    /// How often metrics are sent, on the trace's clock. The default is 10 s.
    pub fn metrics_interval(mut self, interval: Duration) -> Self {
        self.metrics_interval = Some(interval);
        self
    }

    /// Makes the sink an offline one, for exporting a stored trace. When its queue is full it waits
    /// for the collector, whereas a live sink drops data. It also has no cap on spans per second.
    pub fn offline(mut self, offline: bool) -> Self {
        self.offline = offline;
        self
    }

    /// The size limit of each of the two queues, for spans and for metrics. The default is 32 MiB.
    pub fn queue_bytes(mut self, bytes: usize) -> Self {
        self.queue_bytes = Some(bytes);
        self
    }

    /// How long to wait for a collector that is not accepting requests.
    ///
    /// A live sink waits only in `finish`, for 5 s by default. An offline one gives up when a
    /// request has failed for this long: by default 30 s, or 5 minutes if the collector asks for a
    /// delay before the retry.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Reads the `OTEL_*` variables and `TRACEPARENT` from here, and not from the process.
    pub fn environment<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Some(Environment::new(variables));
        self
    }

    /// Checks the settings and makes the sink. It connects once it has something to send.
    ///
    /// A bad endpoint, header or TLS setting is an error. Any other variable that makes no sense is
    /// ignored, and named in [`OtlpSink::warnings`].
    pub fn build(self) -> Result<OtlpSink, Error> {
        let environment = self.environment.unwrap_or_else(Environment::of_process);
        let target = |signal| Target::resolve(signal, &self.overrides, &environment);
        let policy = Policy {
            offline: self.offline,
            queue_bytes: self.queue_bytes.unwrap_or(QUEUE_BYTES),
            wait: self.wait,
        };
        let delivery = Delivery::new([target(Signal::Traces)?, target(Signal::Metrics)?], policy)?;

        let cap = self.spans_per_second.or((!self.trace_all).then_some(SPANS_PER_SECOND));
        let cap = cap.filter(|&cap| cap > 0 && !self.offline);
        let sampler = Sampler::new(self.threshold.unwrap_or(THRESHOLD), self.trace_all, cap);

        let parent = environment.get("TRACEPARENT").and_then(|it| TraceContext::parse(it.value));
        let resources = Resources::new(self.resource.over(&environment.resource()), parent);

        let variable = || environment.read("OTEL_METRIC_EXPORT_INTERVAL", |it| it.milliseconds());
        let interval = self.metrics_interval.or_else(variable).unwrap_or(METRICS_INTERVAL);
        Ok(OtlpSink::new(delivery, sampler, resources, interval, environment.into_warnings()))
    }
}

/// Leaves out the endpoint, the headers and the environment, which may hold secrets.
impl fmt::Debug for OtlpBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OtlpBuilder").field("offline", &self.offline).finish_non_exhaustive()
    }
}
