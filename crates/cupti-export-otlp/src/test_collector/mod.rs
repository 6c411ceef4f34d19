//! A collector on 127.0.0.1 for tests. It keeps what it accepts, and misbehaves on request.

mod received;
mod server;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::TcpSocket;
use tokio::sync::oneshot;

pub use self::received::{Point, Request, Span};
use crate::{OtlpBuilder, OtlpSink, Protocol};

/// How to answer a request, in the terms of either protocol.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// Accept the request.
    Accept,
    /// Accept the request, and keep no copy.
    Discard,
    /// Accept the request after this time.
    Delay(Duration),
    /// Accept all but this many items.
    Partial(i64),
    /// Fail with an error that may be retried.
    Unavailable,
    /// Fail, and ask for a delay of this many seconds before the retry.
    Throttle(u8),
    /// Fail with an error that must not be retried, with this message.
    Refuse(String),
    /// Answer that there is no such service.
    Unsupported,
    /// Break the connection.
    HangUp,
}

type Script = Box<dyn FnMut(&Request) -> Answer + Send>;

struct State {
    script: Script,
    accepted: Vec<Request>,
}

/// The collector. It stops when it is dropped.
pub struct TestCollector {
    protocol: Protocol,
    url: String,
    state: Arc<Mutex<State>>,
    /// Bound, so that the port stays ours, but not yet listening.
    waiting: Option<(TcpSocket, Option<rustls::ServerConfig>)>,
    running: Option<oneshot::Sender<()>>,
}

impl TestCollector {
    /// A collector that accepts everything.
    pub fn start(protocol: Protocol) -> io::Result<Self> {
        let mut collector = Self::down(protocol, None)?;
        collector.come_up()?;
        Ok(collector)
    }

    /// A collector that refuses connections until it [comes up](Self::come_up).
    pub fn down(protocol: Protocol, tls: Option<rustls::ServerConfig>) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", socket.local_addr()?);
        let state = State { script: Box::new(|_| Answer::Accept), accepted: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        Ok(Self { protocol, url, state, waiting: Some((socket, tls)), running: None })
    }

    /// Starts to listen.
    pub fn come_up(&mut self) -> io::Result<()> {
        if let Some((socket, tls)) = self.waiting.take() {
            self.running = Some(server::start(socket, tls, self.protocol, self.state.clone())?);
        }
        Ok(())
    }

    /// Its base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Settings that send to this collector, whatever the process's environment says.
    pub fn sink(&self) -> OtlpBuilder {
        let nothing: [(&str, &str); 0] = [];
        OtlpSink::builder().environment(nothing).endpoint(&self.url).protocol(self.protocol)
    }

    /// Lets `script` answer from now on.
    pub fn answer(&self, script: impl FnMut(&Request) -> Answer + Send + 'static) {
        lock(&self.state).script = Box::new(script);
    }

    /// The requests that it has accepted.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.state).accepted.clone()
    }

    /// The spans in those requests.
    pub fn spans(&self) -> Vec<Span> {
        self.requests().iter().flat_map(Request::spans).collect()
    }

    /// The metric points in those requests.
    pub fn points(&self) -> Vec<Point> {
        self.requests().iter().flat_map(Request::points).collect()
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for TestCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCollector").field("url", &self.url).finish_non_exhaustive()
    }
}
