//! Delivers requests to the collector on a background thread, and counts the spans and points that
//! do not arrive.
//!
//! Traces and metrics each have a bounded `queue`. The sink's thread pushes encoded requests into
//! it, and a `sender` task takes them out, sends them with `client` and retries them.

mod client;
mod queue;
mod secrets;
mod sender;
mod tls;
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use tokio::sync::oneshot;

use self::client::Client;
use self::queue::Queue;
use crate::target::{Signal, Target};
use crate::{Error, Report, Tally};

const EXIT_WAIT: Duration = Duration::from_secs(5);

/// An encoded request, and the number of spans or points in it.
#[derive(Default)]
pub struct EncodedRequest {
    pub body: Vec<u8>,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub offline: bool,
    pub queue_bytes: usize,
    pub wait: Option<Duration>,
}

/// Reports what an [`OtlpSink`](crate::OtlpSink) has delivered.
#[derive(Clone)]
pub struct Monitor(Arc<[Queue; 2]>);

impl Monitor {
    /// The counts so far. They are final once the sink has finished.
    pub fn report(&self) -> Report {
        let [spans, points] = self.0.each_ref().map(Queue::status);
        Report {
            capped: spans.capped,
            // Spans must have been accepted too, because a wrong URL also looks like a missing
            // metrics service.
            metrics_unsupported: points.is_unsupported() && spans.has_accepted,
            abandoned: spans.is_abandoned || points.is_abandoned,
            spans: spans.tally,
            points: points.tally,
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report().fmt(f)
    }
}

pub struct Delivery {
    /// Each signal has its own queue, so that a flood of spans does not delay metrics.
    queues: Arc<[Queue; 2]>,
    is_on: [bool; 2],
    policy: Policy,
    /// The clients, until the thread starts and takes them.
    clients: Vec<(Signal, Client)>,
    /// The thread ends when this is dropped.
    running: Option<oneshot::Sender<()>>,
    failure: Option<io::Error>,
}

impl Delivery {
    /// Takes the targets of traces and of metrics.
    pub fn new(targets: [Option<Target>; 2], policy: Policy) -> Result<Self, Error> {
        let is_on = targets.each_ref().map(Option::is_some);
        let targets = [Signal::Traces, Signal::Metrics].into_iter().zip(targets);
        let clients = targets.filter_map(|(signal, it)| Some((signal, it?)));
        let clients = clients.map(|(signal, target)| Ok((signal, Client::new(target)?)));
        Ok(Self {
            queues: Arc::new([Queue::new(policy), Queue::new(policy)]),
            is_on,
            policy,
            clients: clients.collect::<Result<_, Error>>()?,
            running: None,
            failure: None,
        })
    }

    pub fn monitor(&self) -> Monitor {
        Monitor(self.queues.clone())
    }

    pub fn set_capped(&self, total: u64) {
        self.queues[Signal::Traces as usize].update(|status| status.capped = total);
    }

    pub fn submit(&mut self, signal: Signal, requests: Vec<EncodedRequest>) {
        if requests.is_empty() || !self.is_on[signal as usize] {
            return;
        }
        if !self.clients.is_empty()
            && let Err(error) = self.start()
        {
            self.failure = Some(error);
            self.queues.iter().for_each(Queue::close);
        }
        requests.into_iter().for_each(|request| self.queues[signal as usize].push(request));
    }

    /// Starts the delivery thread at the first write, and not when the sink is built. A thread
    /// inherits its creator's signal mask, and in a traced program the writing thread blocks all
    /// signals. The delivery thread therefore receives none of the program's signals.
    fn start(&mut self) -> io::Result<()> {
        let (clients, queues) = (mem::take(&mut self.clients), self.queues.clone());
        let policy = self.policy;
        let (running, stopped) = oneshot::channel();
        self.running = Some(running);
        std::thread::Builder::new().name("cuscope-otlp".into()).spawn(move || {
            // The HTTP stack's own `tracing` spans must not be exported in their turn, nor logged.
            let _silence = tracing::dispatcher::set_default(&tracing::Dispatch::none());
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    for (signal, client) in clients {
                        runtime.spawn(sender::run(queues.clone(), signal, client, policy));
                    }
                    _ = runtime.block_on(stopped);
                    runtime.shutdown_background();
                }
                Err(error) => queues.iter().for_each(|queue| {
                    queue.update(|status| status.tally.problem = Some(error.to_string()));
                    queue.close();
                }),
            }
        })?;
        Ok(())
    }

    /// Fails if the delivery thread could not start, or if an offline export has given up.
    pub fn check(&mut self) -> Result<(), Error> {
        if let Some(error) = self.failure.take() {
            return Err(Error::Thread(error));
        }
        let traces = &self.queues[Signal::Traces as usize];
        if self.policy.offline && traces.is_closed() {
            traces.update(|status| status.is_abandoned = true);
            self.queues.iter().for_each(Queue::close);
            return Err(Error::Undelivered(self.monitor().report().into()));
        }
        Ok(())
    }

    /// If metrics were refused and no span was sent, sends an empty trace request. The answer shows
    /// whether the collector only lacks metrics or the URL is wrong.
    fn probe_traces(&mut self, deadline: Option<Instant>) {
        let [spans, points] = self.queues.each_ref().map(Queue::status);
        if points.is_unsupported() && spans.tally == Tally::default() {
            self.submit(Signal::Traces, vec![EncodedRequest::default()]);
            self.queues[Signal::Traces as usize].wait_until_empty(deadline);
        }
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        let wait = (!self.policy.offline).then(|| self.policy.wait.unwrap_or(EXIT_WAIT));
        let deadline = wait.and_then(|wait| Instant::now().checked_add(wait));
        self.queues.iter().for_each(Queue::start_finishing);
        self.queues.iter().for_each(|queue| queue.wait_until_empty(deadline));
        self.probe_traces(deadline);
        self.queues.iter().for_each(Queue::close);
        self.running = None;
        let report = self.monitor().report();
        match self.failure.take() {
            Some(error) => Err(Error::Thread(error)),
            None if report.is_complete() => Ok(()),
            None => Err(Error::Undelivered(report.into())),
        }
    }
}
