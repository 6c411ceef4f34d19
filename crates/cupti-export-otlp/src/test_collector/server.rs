//! The test collector's side of both protocols. It shares no code with the client that it tests.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use base64::Engine;
use flate2::read::GzDecoder;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::{HeaderMap, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::{Answer, Request, State, lock};
use crate::Protocol;

type Shared = Arc<Mutex<State>>;
type Reply = Response<BoxBody<Bytes, std::convert::Infallible>>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Serves on a thread, until the result is dropped.
pub fn start(
    socket: TcpSocket,
    tls: Option<rustls::ServerConfig>,
    protocol: Protocol,
    state: Shared,
) -> io::Result<oneshot::Sender<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        socket.listen(16)?
    };
    let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, state) = (tls.clone(), state.clone());
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => serve(tls.accept(stream).await?, protocol, state).await,
                    None => serve(stream, protocol, state).await,
                }
            });
        }
    });
    let (running, stopped) = oneshot::channel();
    std::thread::Builder::new().spawn(move || runtime.block_on(stopped))?;
    Ok(running)
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    protocol: Protocol,
    state: Shared,
) -> Result<(), Failure> {
    let io = TokioIo::new(stream);
    let service = hyper::service::service_fn(|request| respond(request, protocol, state.clone()));
    Ok(match protocol {
        Protocol::Grpc => {
            http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
        }
        Protocol::HttpProtobuf => http1::Builder::new().serve_connection(io, service).await,
    }?)
}

async fn respond(
    request: hyper::Request<Incoming>,
    protocol: Protocol,
    state: Shared,
) -> Result<Reply, Failure> {
    let request = read(request, protocol).await?;
    let answer = (lock(&state).script)(&request);
    match answer {
        Answer::HangUp => return Err("hanging up".into()),
        Answer::Delay(delay) => tokio::time::sleep(delay).await,
        _ => {}
    }
    let mut response = ExportTraceServiceResponse::default();
    if let Answer::Partial(rejected_spans) = answer {
        let error_message = "too old".into();
        response.partial_success =
            Some(ExportTracePartialSuccess { rejected_spans, error_message });
    }
    if matches!(answer, Answer::Accept | Answer::Delay(_) | Answer::Partial(_)) {
        lock(&state).accepted.push(request);
    }
    let (http_status, grpc_status, words) = match &answer {
        Answer::Unavailable => (503, 14, "busy"),
        Answer::Throttle(_) => (429, 8, "slow down"),
        Answer::Refuse(words) => (400, 3, words.as_str()),
        Answer::Unsupported => (404, 12, ""),
        _ => (200, 0, ""),
    };
    let delay = if let Answer::Throttle(seconds) = answer { Some(seconds) } else { None };
    let message = response.encode_to_vec();
    if protocol == Protocol::HttpProtobuf {
        let reply = Response::builder().status(http_status);
        let reply =
            delay.iter().fold(reply, |reply, &it| reply.header("retry-after", u16::from(it)));
        let body = if http_status == 200 { message } else { field(2, words.as_bytes()) };
        return Ok(reply.body(Full::from(body).boxed())?);
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", grpc_status.into());
    let words = percent_encoding::utf8_percent_encode(words, percent_encoding::CONTROLS);
    trailers.insert("grpc-message", words.to_string().parse()?);
    if let Some(seconds) = delay {
        let kind = field(1, b"type.googleapis.com/google.rpc.RetryInfo");
        let delay = field(2, &field(1, &u32::from(seconds).encode_to_vec()));
        let status = base64::prelude::BASE64_STANDARD.encode(field(3, &[kind, delay].concat()));
        trailers.insert("grpc-status-details-bin", status.parse()?);
    }
    let frame = [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat();
    let body = Full::from(frame).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder().header("content-type", "application/grpc").body(body.boxed())?)
}

async fn read(request: hyper::Request<Incoming>, protocol: Protocol) -> Result<Request, Failure> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let (is_compressed, payload) = match protocol {
        Protocol::Grpc => (body.first() == Some(&1), body.get(5..).ok_or("no frame")?),
        Protocol::HttpProtobuf => (head.headers.contains_key("content-encoding"), &*body),
    };
    let mut message = Vec::new();
    match is_compressed {
        true => _ = GzDecoder::new(payload).read_to_end(&mut message)?,
        false => message.extend_from_slice(payload),
    }
    let headers = head.headers.iter();
    let headers = headers.map(|(name, it)| (name.to_string(), it.to_str().unwrap_or("").into()));
    Ok(Request {
        is_traces: head.uri.path().contains("trace"),
        headers: headers.collect(),
        message,
    })
}

/// A length-delimited protobuf field.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(content.len(), &mut bytes).expect("a Vec grows");
    [&bytes, content].concat()
}
