//! The `tracing` layer: a range for as long as a thread is inside a span.

use std::cell::RefCell;
use std::sync::OnceLock;

use cupti_records::{Attributes, Feed, Name, RangeGuard, TraceContext, Value};
use opentelemetry::trace::TraceContextExt;
use tracing::dispatcher::{Dispatch, WeakDispatch};
use tracing::field::{Field, Visit};
use tracing::{Subscriber, span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::sampling::TRACING_DOMAIN;

thread_local! {
    static ENTERED: RefCell<Vec<(span::Id, RangeGuard)>> = const { RefCell::new(Vec::new()) };
}

/// Puts GPU work under the `tracing` span that launched it.
///
/// Each time a thread enters a span, the layer opens a range with the span's name and fields, and
/// with the context that `tracing-opentelemetry` gave the span. A future gets one for each poll, so
/// tasks that share a thread never get each other's kernels.
///
/// ```
/// use cupti_export_otlp::GpuLayer;
/// use cupti_records::{Feed, ProcessId};
/// use tracing_subscriber::layer::SubscriberExt;
///
/// let feed = Feed::new(ProcessId::random()); // or the feed of a session
/// let subscriber = tracing_subscriber::registry()
///     .with(tracing_opentelemetry::layer())
///     .with(GpuLayer::new(feed));
/// tracing::subscriber::with_default(subscriber, || {
///     let _request = tracing::info_span!("request", batch = 8).entered();
///     // Launch kernels here.
/// });
/// ```
#[derive(Debug)]
pub struct GpuLayer {
    feed: Feed,
    dispatch: OnceLock<WeakDispatch>,
    domain: Name,
}

impl GpuLayer {
    /// A layer that writes its ranges to `feed`.
    pub fn new(feed: Feed) -> Self {
        Self { feed, dispatch: OnceLock::new(), domain: TRACING_DOMAIN.into() }
    }

    fn trace_context(&self, id: &span::Id) -> Option<TraceContext> {
        let context =
            tracing_opentelemetry::get_otel_context(id, &self.dispatch.get()?.upgrade()?)?;
        let span = context.span();
        let ids = span.span_context();
        let flags = ids.trace_flags().to_u8();
        TraceContext::new(ids.trace_id().to_bytes(), ids.span_id().to_bytes(), flags)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for GpuLayer {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        _ = self.dispatch.set(dispatch.downgrade());
    }

    fn on_new_span(&self, values: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let name = values.metadata().name().into();
        let mut description = Description { name, fields: Attributes::new() };
        values.record(&mut description);
        context.span(id).into_iter().for_each(|span| {
            span.extensions_mut().replace(description.clone());
        });
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        // A field's `Debug` may use `tracing` itself, so no lock is held while it runs.
        let known = span.extensions().get::<Description>().cloned();
        if let Some(mut description) = known {
            values.record(&mut description);
            span.extensions_mut().replace(description);
        }
    }

    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        let known = context.span(id).and_then(|it| it.extensions().get::<Description>().cloned());
        let Some(Description { name, fields }) = known else { return };
        let mut range = self.feed.build_range(name).domain(self.domain.clone());
        for (key, value) in fields.iter() {
            range = range.attribute(key, value.clone());
        }
        if let Some(trace) = self.trace_context(id) {
            range = range.trace(trace);
        }
        // A thread that is ending has no list any more, and then its span gets no range.
        _ = ENTERED.try_with(|entered| entered.borrow_mut().push((id.clone(), range.enter())));
    }

    fn on_exit(&self, id: &span::Id, _: Context<'_, S>) {
        _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            let innermost = entered.iter().rposition(|(known, _)| known == id);
            innermost.map(|index| entered.remove(index))
        });
    }
}

#[derive(Clone)]
struct Description {
    name: Name,
    fields: Attributes,
}

impl Description {
    /// Fields under `otel.` are instructions to `tracing-opentelemetry`.
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("otel.name", Value::Text(name)) => self.name = name,
            (key, _) if key.starts_with("otel.") => {}
            (key, value) => self.fields.insert(key, value),
        }
    }
}

impl Visit for Description {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }
}
