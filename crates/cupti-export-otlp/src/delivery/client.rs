//! Sends one request, and describes the outcome in a message that contains no secrets.

use std::error::Error as _;
use std::io::{self, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::{Method, Request};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use super::secrets::Secrets;
use super::tls;
use super::wire::{self, Outcome, Verdict};
use crate::target::Target;
use crate::{Error, Protocol};

const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_MESSAGE_CHARS: usize = 300;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Client {
    target: Target,
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    secrets: Secrets,
}

impl Client {
    pub fn new(mut target: Target) -> Result<Self, Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let is_grpc = target.protocol == Protocol::Grpc;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls::configure(&target)?);
        let connector = match is_grpc {
            true => connector.https_or_http().enable_http2().wrap_connector(tcp),
            false => connector.https_or_http().enable_http1().wrap_connector(tcp),
        };
        let http = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_only(is_grpc)
            // Requests share an HTTP/2 connection, and only a ping shows that it has gone dead.
            .http2_keep_alive_interval(Duration::from_secs(20))
            .build(connector);
        let secrets = Secrets::of(&target);
        wire::add_headers(&mut target.headers, target.protocol, target.gzip);
        Ok(Self { target, http, secrets })
    }

    /// The body that carries `message`.
    pub fn frame(&self, mut message: Vec<u8>) -> Bytes {
        if self.target.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            let written = encoder.write_all(&message).and_then(|()| encoder.finish());
            message = written.expect("a Vec takes any bytes");
        }
        match self.target.protocol {
            Protocol::Grpc => wire::grpc_frame(&message, self.target.gzip).into(),
            Protocol::HttpProtobuf => message.into(),
        }
    }

    pub async fn send(&self, body: Bytes) -> Outcome {
        let timeout = self.target.timeout;
        let again = Verdict::Retry { after: None };
        let Outcome { verdict, message } =
            match tokio::time::timeout(timeout, self.exchange(body)).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(failure)) => explain(&failure),
                Err(_) => Outcome::new(again, format!("no answer within {timeout:?}")),
            };
        let message = message.map(|it| format!("{}: {}", self.target.shown(), self.sanitize(it)));
        Outcome { verdict, message }
    }

    async fn exchange(&self, body: Bytes) -> Result<Outcome, Failure> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.uri.clone();
        *request.headers_mut() = self.target.headers.clone();
        let (mut head, body) = self.http.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?;
        for (name, value) in body.trailers().into_iter().flatten() {
            head.headers.try_insert(name, value.clone())?;
        }
        Ok(wire::interpret(self.target.protocol, head.status, &head.headers, &body.to_bytes()))
    }

    /// Masks the secrets in a text from the collector, and makes it safe to print on one line of a
    /// terminal.
    fn sanitize(&self, text: String) -> String {
        let text = self.secrets.mask(text);
        let visible = text.chars().map(|char| if char.is_control() { ' ' } else { char });
        visible.take(MAX_MESSAGE_CHARS).collect()
    }
}

/// Names the root cause. A broken connection is worth another try, and a bad certificate is not.
fn explain(failure: &Failure) -> Outcome {
    let mut cause: &(dyn std::error::Error + 'static) = &**failure;
    // The `source` of an I/O error skips the error that it wraps.
    while let Some(inner) = match cause.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _).or(error.source()),
        None => cause.source(),
    } {
        cause = inner;
    }
    if cause.is::<rustls::Error>() {
        Outcome::new(Verdict::Refused, format!("TLS failed: {cause}"))
    } else if cause.is::<LengthLimitError>() {
        Outcome::new(Verdict::Refused, "the answer is larger than 4 MiB")
    } else if cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse) {
        Outcome::new(Verdict::Refused, format!("{cause}; does this port take gRPC or TLS?"))
    } else {
        Outcome::new(Verdict::Retry { after: None }, cause.to_string())
    }
}
