//! A kernel arrives at an OTLP collector under the `tracing` span that launched it.

use std::time::Duration;

use anyhow::{Context, Result};
use cupti_export_otlp::test_collector::TestCollector;
use cupti_export_otlp::{GpuLayer, Protocol};
use cupti_safe::Session;
use opentelemetry::trace::{SpanContext, TraceContextExt, TracerProvider};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::Known;

/// Longer than a closed range is kept for GPU work whose launch has not been seen.
const SPIN: Duration = Duration::from_secs(3);
const TICKS: usize = 50;

/// Two requests queue their work and end at once, so the second's kernels run seconds later.
pub fn parents(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    // The driver loads a kernel at its first launch, and may wait for the GPU to do so.
    known.tick(&known.stream, 1)?;
    known.ticks()?;

    let collector = TestCollector::start(Protocol::Grpc)?;
    let session = Session::builder().sink(collector.sink().build()?).start()?;
    let tracer = SdkTracerProvider::builder().build().tracer("probe");
    let subscriber = tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(tracer))
        .with(GpuLayer::new(session.feed().clone()));
    let spins = [SPIN, Duration::from_millis(1)];
    let callers = tracing::subscriber::with_default(subscriber, || {
        let serve = |(number, spin)| request(&known, number, spin);
        spins.into_iter().enumerate().map(serve).collect::<Result<Vec<_>>>()
    })?;
    gpu.context.synchronize()?;
    session.finish()?;

    let spans = collector.spans();
    check.equal("spans: a range and a slow kernel for each request", 4, spans.len());
    for (number, (caller, spin)) in callers.iter().zip(spins).enumerate() {
        let find = |name: &str| {
            let mut in_trace =
                spans.iter().filter(|it| it.trace_id == caller.trace_id().to_string());
            let found = in_trace.find(|span| span.name.starts_with(name));
            found.with_context(|| format!("the trace of request {number} has no span {name:?}"))
        };
        let (range, kernel) = (find("request")?, find("spin")?);
        let what = |text| format!("request {number}, {text}");
        check.equal(what("the range's parent"), &caller.span_id().to_string(), &range.parent_id);
        check.equal(what("the kernel's parent"), &range.id, &kernel.parent_id);
        check.equal(
            what("the span's field"),
            Some(&number.to_string()),
            kernel.attributes.get("number"),
        );
        let count = range.attributes.get("gpu.range.kernel_count");
        check.equal(what("kernels counted"), Some(&(TICKS + 1).to_string()), count);
        let duration_ns = (kernel.end_ns - kernel.start_ns) as f64;
        check.near(what("the kernel's length in ns"), spin.as_nanos() as f64, duration_ns, 0.05);
    }
    Ok(())
}

/// Gives the ids that `tracing-opentelemetry` made for this call.
fn request(known: &Known, number: usize, spin: Duration) -> Result<SpanContext> {
    let span = tracing::info_span!("request", number).entered();
    known.spin(&known.stream, spin)?;
    known.tick(&known.stream, TICKS)?;
    Ok(span.context().span().span_context().clone())
}
