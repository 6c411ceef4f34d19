//! The two protocols on the wire: their headers and framing, and what each answer means.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER, USER_AGENT};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

use crate::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Accepted, except for `rejected` spans or points, which must not be sent again.
    Accepted {
        rejected: u64,
    },
    /// Worth another try, perhaps after a time that the collector names.
    Retry {
        after: Option<Duration>,
    },
    Refused,
    /// Refused, because there is no such service.
    Unsupported,
}

pub struct Outcome {
    pub verdict: Verdict,
    pub message: Option<String>,
}

impl Outcome {
    pub fn new(verdict: Verdict, message: impl Into<String>) -> Self {
        Self { verdict, message: Some(message.into()) }
    }
}

/// `google.rpc.Status`, with no more of its details than `RetryInfo`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, required, tag = "1")]
    delay: Delay,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

pub fn add_headers(headers: &mut HeaderMap, protocol: Protocol, gzip: bool) {
    let agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(agent));
    let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
    let (content_type, encoding) = match protocol {
        Protocol::HttpProtobuf => ("application/x-protobuf", "content-encoding"),
        Protocol::Grpc => {
            set("te", "trailers");
            ("application/grpc", "grpc-encoding")
        }
    };
    set("content-type", content_type);
    if gzip {
        set(encoding, "gzip");
    }
}

/// A gRPC message follows a flag for compression and its length.
pub fn grpc_frame(message: &[u8], is_compressed: bool) -> Vec<u8> {
    [&[is_compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The meaning of an answer. `headers` includes the trailers.
pub fn interpret(
    protocol: Protocol,
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
) -> Outcome {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let content_type = header(CONTENT_TYPE.as_str()).unwrap_or_default();
    match (protocol, header("grpc-status").and_then(|code| code.parse().ok())) {
        (Protocol::Grpc, Some(0)) => accepted(&grpc_message(body)),
        (Protocol::Grpc, Some(code)) => {
            let delay = header("grpc-status-details-bin").and_then(retry_info);
            grpc_failure(code, header("grpc-message").unwrap_or_default(), delay)
        }
        // A web UI answers 200 to any path without ingesting anything.
        (Protocol::HttpProtobuf, _) if status.is_success() && content_type.contains("html") => {
            Outcome::new(Verdict::Refused, "this is a web page, not an OTLP receiver")
        }
        (Protocol::HttpProtobuf, _) if status.is_success() => accepted(body),
        (Protocol::Grpc, None) if status.is_success() => {
            Outcome::new(Verdict::Refused, "the answer is not gRPC")
        }
        _ => {
            let after = header(RETRY_AFTER.as_str()).and_then(retry_after);
            let verdict = match status.as_u16() {
                429 | 502..=504 => Verdict::Retry { after },
                404 => Verdict::Unsupported,
                _ => Verdict::Refused,
            };
            let words = match content_type.starts_with("text/plain") {
                true => String::from_utf8_lossy(body).into_owned(),
                false => Status::decode(body).unwrap_or_default().message,
            };
            Outcome::new(verdict, with_words(format!("HTTP {status}"), &words))
        }
    }
}

/// Go's server compresses its answer whenever the request was compressed.
fn grpc_message(body: &[u8]) -> Vec<u8> {
    use std::io::Read;
    let message = body.get(5..).unwrap_or_default();
    if body.first() != Some(&1) {
        return message.into();
    }
    let mut plain = Vec::new();
    _ = flate2::read::GzDecoder::new(message).take(1 << 20).read_to_end(&mut plain);
    plain
}

/// The answer for metrics is laid out like the one for traces.
fn accepted(body: &[u8]) -> Outcome {
    let response = ExportTraceServiceResponse::decode(body).unwrap_or_default();
    let partial = response.partial_success.unwrap_or_default();
    let rejected = partial.rejected_spans.try_into().unwrap_or(0);
    let message = match (rejected, partial.error_message.as_str()) {
        (0, "") => None,
        (0, words) => Some(with_words("the collector warns".into(), words)),
        (_, words) => Some(with_words("the collector rejected some".into(), words)),
    };
    Outcome { verdict: Verdict::Accepted { rejected }, message }
}

fn grpc_failure(code: usize, message: &str, after: Option<Duration>) -> Outcome {
    let names = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS \
        PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE \
        UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
    let name = names.split(' ').nth(code).unwrap_or("UNKNOWN");
    let verdict = match name {
        "CANCELLED" | "DEADLINE_EXCEEDED" | "ABORTED" | "OUT_OF_RANGE" | "UNAVAILABLE"
        | "DATA_LOSS" => Verdict::Retry { after },
        "RESOURCE_EXHAUSTED" if after.is_some() => Verdict::Retry { after },
        "UNIMPLEMENTED" => Verdict::Unsupported,
        _ => Verdict::Refused,
    };
    let words = percent_encoding::percent_decode_str(message).decode_utf8_lossy();
    Outcome::new(verdict, with_words(name.into(), &words))
}

fn retry_info(encoded: &str) -> Option<Duration> {
    let bytes = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?;
    let details = Status::decode(&*bytes).ok()?.details;
    let detail = details.iter().find(|it| it.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } = RetryInfo::decode(&*detail.value).ok()?.delay;
    Some(Duration::new(seconds.try_into().ok()?, nanos.try_into().ok()?))
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    let seconds = value.parse().map(Duration::from_secs);
    seconds.or_else(|_| httpdate::parse_http_date(value).map(until)).ok()
}

fn with_words(status: String, words: &str) -> String {
    if words.trim().is_empty() { status } else { format!("{status}: {}", words.trim()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn verdict(protocol: Protocol, status: u16, headers: &[(&'static str, &str)]) -> Verdict {
        let parsed = headers.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
        interpret(protocol, status.try_into().unwrap(), &parsed.collect(), &[]).verdict
    }

    #[test]
    fn only_the_specifications_codes_are_retried() {
        let again = Verdict::Retry { after: None };
        let http = (200..600).filter(|&code| verdict(Protocol::HttpProtobuf, code, &[]) == again);
        assert_eq!(Vec::from_iter(http), [429, 502, 503, 504]);
        let grpc = |code: &u8| verdict(Protocol::Grpc, 200, &[("grpc-status", &code.to_string())]);
        assert_eq!(Vec::from_iter((0..20).filter(|it| grpc(it) == again)), [1, 4, 10, 11, 14, 15]);
    }

    #[test]
    fn retry_after_may_be_a_date() {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(1000));
        assert!((900..=1000).contains(&retry_after(&date).unwrap().as_secs()));
        assert_eq!(retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert_eq!(retry_after("soon"), None);
    }

    #[test]
    fn an_answer_from_something_other_than_a_receiver_is_a_refusal() {
        let page = [("content-type", "text/html")];
        assert_eq!(verdict(Protocol::HttpProtobuf, 200, &page), Verdict::Refused);
        assert_eq!(verdict(Protocol::Grpc, 200, &[]), Verdict::Refused);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn no_body_changes_what_a_status_means(body: Vec<u8>, code in 0..17u16) {
            let mut headers = HeaderMap::new();
            headers.insert("grpc-status", code.into());
            headers.insert("grpc-status-details-bin", STANDARD_NO_PAD.encode(&body).parse().unwrap());
            let verdict = interpret(Protocol::Grpc, StatusCode::OK, &headers, &body).verdict;
            assert_eq!(matches!(verdict, Verdict::Accepted { .. }), code == 0);
            let http = interpret(Protocol::HttpProtobuf, StatusCode::BAD_REQUEST, &headers, &body);
            assert_eq!(http.verdict, Verdict::Refused);
        }
    }
}
