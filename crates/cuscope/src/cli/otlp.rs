//! The OpenTelemetry flags that `record` and `export` share.

use std::time::Duration;

use cupti_export_otlp::{OtlpBuilder, OtlpSink, Protocol};
use cupti_records::{Batch, Sink, StreamError};

use super::output::say;

// Headers have no flag, because they hold secrets and any user can read a command line.
#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "OpenTelemetry")]
#[group(id = "opentelemetry")]
pub struct Flags {
    /// Send spans and metrics to this collector [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<Option<String>>,

    /// The protocol [default: $OTEL_EXPORTER_OTLP_PROTOCOL, or grpc for port 4317]
    #[arg(long, value_name = "PROTOCOL")]
    otlp_protocol: Option<Transport>,

    /// Send a span for GPU work that lasts at least this long [default: 100us]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    otlp_threshold: Option<Duration>,

    /// Send a span for all GPU work, however short
    #[arg(long, visible_alias = "otlp-trace-all")]
    trace_all: bool,

    /// The most spans to send per second while recording; 0 means no limit [default: 10000]
    #[arg(long, value_name = "SPANS")]
    otlp_rate: Option<u32>,

    /// Compress the requests
    #[arg(long)]
    otlp_gzip: bool,

    /// The service's name [default: $OTEL_SERVICE_NAME, or the program's name]
    #[arg(long, value_name = "NAME")]
    otlp_service: Option<String>,

    /// How long to keep retrying a collector that fails [default: 5s after a recording, 30s in an
    /// export]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    otlp_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Transport {
    Grpc,
    #[value(name = "http/protobuf", alias = "http")]
    Http,
}

impl Flags {
    /// Whether any of these flags was passed.
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// The sink for a recording, if `--otlp` was given. A failing collector does not fail the
    /// recording.
    #[cfg(feature = "record")]
    pub fn live(&self) -> anyhow::Result<Option<impl Sink + use<>>> {
        let is_consistent = self.otlp.is_some() || !self.is_given();
        anyhow::ensure!(is_consistent, "the OpenTelemetry flags do nothing without --otlp");
        let build = || ReportingSink::new(self.builder(), false);
        self.is_given().then(build).transpose()
    }

    /// The sink of an export, which waits for the collector.
    pub fn offline(&self) -> anyhow::Result<impl Sink + use<>> {
        ReportingSink::new(self.builder().offline(true), true)
    }

    fn builder(&self) -> OtlpBuilder {
        let mut builder = OtlpSink::builder().trace_all(self.trace_all);
        if let Some(Some(url)) = &self.otlp {
            builder = builder.endpoint(url);
        }
        if let Some(transport) = self.otlp_protocol {
            builder = builder.protocol(match transport {
                Transport::Grpc => Protocol::Grpc,
                Transport::Http => Protocol::HttpProtobuf,
            });
        }
        if let Some(threshold) = self.otlp_threshold {
            builder = builder.threshold(threshold);
        }
        if let Some(rate) = self.otlp_rate {
            builder = builder.spans_per_second(rate);
        }
        if let Some(name) = &self.otlp_service {
            builder = builder.service_name(name);
        }
        if let Some(wait) = self.otlp_wait {
            builder = builder.wait(wait);
        }
        if self.otlp_gzip { builder.gzip(true) } else { builder }
    }
}

/// Prints one line on the result when it finishes. With `may_fail`, a failure is returned instead.
struct ReportingSink {
    sink: OtlpSink,
    may_fail: bool,
}

impl ReportingSink {
    fn new(builder: OtlpBuilder, may_fail: bool) -> anyhow::Result<Self> {
        let sink = builder.build()?;
        sink.warnings().iter().for_each(|warning| say(format_args!("OTLP: {warning}")));
        Ok(Self { sink, may_fail })
    }
}

impl Sink for ReportingSink {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        self.sink.write(batch)
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        self.sink.flush()
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        let line = match self.sink.finish() {
            Ok(()) => self.sink.monitor().report().to_string(),
            Err(error) if self.may_fail => return Err(error),
            Err(error) => error.to_string(),
        };
        say(line);
        Ok(())
    }
}
