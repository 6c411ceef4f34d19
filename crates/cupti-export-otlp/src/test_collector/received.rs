//! What the test collector got, decoded into a form that is easy to assert on.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::metrics::v1::{Gauge, Sum, metric, number_data_point};
use prost::Message;

/// Attributes or headers, with their values as text.
type Texts = BTreeMap<String, String>;

/// One export request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Whether it holds spans, and not metrics.
    pub is_traces: bool,
    /// Its headers.
    pub headers: Texts,
    /// Its message, uncompressed.
    pub message: Vec<u8>,
}

/// One span. Its ids are in hexadecimal.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are OTLP's")]
pub struct Span {
    pub name: String,
    pub trace_id: String,
    pub id: String,
    pub parent_id: String,
    pub start_ns: i64,
    pub end_ns: i64,
    pub attributes: Texts,
    pub resource: Texts,
}

/// One point of a sum, a gauge or a histogram. The value of a histogram is its sum.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are OTLP's")]
pub struct Point {
    pub metric: String,
    pub unit: String,
    pub is_gauge: bool,
    pub time_ns: i64,
    pub value: f64,
    pub buckets: Vec<u64>,
    pub attributes: Texts,
    pub resource: Texts,
}

impl Request {
    /// Its spans. It panics if the message is malformed.
    pub fn spans(&self) -> Vec<Span> {
        let message = if self.is_traces { &*self.message } else { &[] };
        let mut spans = Vec::new();
        for group in ExportTraceServiceRequest::decode(message).expect("OTLP").resource_spans {
            let resource = texts(&group.resource.unwrap_or_default().attributes);
            spans.extend(group.scope_spans.into_iter().flat_map(|it| it.spans).map(|span| Span {
                trace_id: hex(&span.trace_id),
                id: hex(&span.span_id),
                parent_id: hex(&span.parent_span_id),
                start_ns: span.start_time_unix_nano as i64,
                end_ns: span.end_time_unix_nano as i64,
                attributes: texts(&span.attributes),
                resource: resource.clone(),
                name: span.name,
            }));
        }
        spans
    }

    /// Its points. It panics if the message is malformed.
    pub fn points(&self) -> Vec<Point> {
        let message = if self.is_traces { &[] } else { &*self.message };
        let mut points = Vec::new();
        for group in ExportMetricsServiceRequest::decode(message).expect("OTLP").resource_metrics {
            let resource = texts(&group.resource.unwrap_or_default().attributes);
            for metric in group.scope_metrics.into_iter().flat_map(|it| it.metrics) {
                let is_gauge = matches!(metric.data, Some(metric::Data::Gauge(_)));
                let mut add = |attributes: &[KeyValue], time: u64, value, buckets| {
                    let (unit, resource) = (metric.unit.clone(), resource.clone());
                    let metric = metric.name.clone();
                    let (time_ns, attributes) = (time as i64, texts(attributes));
                    points.push(Point {
                        metric,
                        unit,
                        is_gauge,
                        time_ns,
                        value,
                        buckets,
                        attributes,
                        resource,
                    });
                };
                match metric.data {
                    Some(
                        metric::Data::Sum(Sum { data_points, .. })
                        | metric::Data::Gauge(Gauge { data_points }),
                    ) => data_points.into_iter().for_each(|it| {
                        let value = match it.value.expect("a value") {
                            number_data_point::Value::AsInt(value) => value as f64,
                            number_data_point::Value::AsDouble(value) => value,
                        };
                        add(&it.attributes, it.time_unix_nano, value, Vec::new());
                    }),
                    Some(metric::Data::Histogram(all)) => all.data_points.iter().for_each(|it| {
                        add(&it.attributes, it.time_unix_nano, it.sum(), it.bucket_counts.clone());
                    }),
                    _ => {}
                }
            }
        }
        points
    }
}

fn texts(attributes: &[KeyValue]) -> Texts {
    let pair = |it: &KeyValue| (it.key.clone(), it.value.as_ref().map(text).unwrap_or_default());
    let texts = Texts::from_iter(attributes.iter().map(pair));
    assert_eq!(texts.len(), attributes.len(), "OTLP forbids a key twice");
    texts
}

fn text(value: &AnyValue) -> String {
    match &value.value {
        Some(Value::StringValue(text)) => text.clone(),
        Some(Value::IntValue(value)) => value.to_string(),
        Some(Value::DoubleValue(value)) => value.to_string(),
        Some(Value::BoolValue(value)) => value.to_string(),
        Some(Value::ArrayValue(array)) => Vec::from_iter(array.values.iter().map(text)).join(","),
        other => format!("{other:?}"),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
