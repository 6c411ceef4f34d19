//! GPU work under `tracing` spans, through the real linker.

use cupti_export_otlp::GpuLayer;
use cupti_records::{ApiCall, CallKind, Feed, Linker, Sink, now_ns};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use super::*;

/// Does what CUPTI would: records a launch now, and its kernel a little later.
fn launch(feed: &Feed, name: &str, correlation: u64) {
    let now = now_ns();
    let (time, later) =
        [now, now + 1_000_000].map(|at| cupti_records::Span::between(at, at + 1)).into();
    let mut call = ApiCall::new(PROCESS, time, feed.thread(), "launch", CallKind::Launch);
    let mut kernel = Kernel::new(Work::new(PROCESS, later), name);
    (call.correlation, kernel.work.origin.correlation) = (correlation, correlation);
    feed.submit(call);
    feed.submit(kernel);
}

#[test]
fn interleaved_tasks_each_get_their_own_kernels() {
    let feed = Feed::new(PROCESS);
    let tracer = SdkTracerProvider::builder().build().tracer("test");
    let subscriber = tracing_subscriber::registry()
        .with(GpuLayer::new(feed.clone()))
        .with(tracing_opentelemetry::layer().with_tracer(tracer));
    let callers = tracing::subscriber::with_default(subscriber, || {
        let a = tracing::info_span!("a", batch = 8, model = tracing::field::Empty);
        let b = tracing::info_span!("unnamed", otel.name = "b");
        a.record("model", "tiny");
        // An executor enters a task's span for each poll.
        a.in_scope(|| ());
        b.in_scope(|| launch(&feed, "of b", 1));
        a.in_scope(|| launch(&feed, "of a", 2));
        launch(&feed, "of neither", 3);
        [a, b].map(|span| span.context().span().span_context().clone())
    });

    let collector = collector();
    let mut sink = collector.sink().trace_all(true).offline(true).build().unwrap();
    let mut linker = Linker::new();
    sink.write(&linker.link(feed.drain())).unwrap();
    sink.write(&linker.finish()).unwrap();
    sink.finish().unwrap();

    let spans = collector.spans();
    assert_eq!(names(&spans), ["a", "b", "of a", "of b", "of neither"]);
    for (name, caller) in ["a", "b"].into_iter().zip(callers) {
        let (range, kernel) = (named(&spans, name), named(&spans, &format!("of {name}")));
        assert_eq!(kernel.trace_id, caller.trace_id().to_string());
        assert_eq!(
            [&kernel.parent_id, &range.parent_id],
            [&range.id, &caller.span_id().to_string()]
        );
    }
    let attributes = &named(&spans, "of a").attributes;
    assert_eq!([&attributes["batch"], &attributes["model"]], ["8", "tiny"]);
    assert_eq!(named(&spans, "of neither").parent_id, "");
}
