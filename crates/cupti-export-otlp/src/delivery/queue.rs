//! The bounded queue of one signal's requests, between the sink's thread and the sender.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{EncodedRequest, Policy};
use crate::Tally;

#[derive(Clone, Default)]
pub struct Status {
    pub tally: Tally,
    pub capped: u64,
    /// The collector has answered some request with "no such service".
    pub was_unsupported: bool,
    /// The collector has accepted some request.
    pub has_accepted: bool,
    pub is_abandoned: bool,
    /// The last error of the request that is being retried.
    pub retry_error: Option<String>,
    /// The sink is finishing.
    pub is_finishing: bool,
}

impl Status {
    /// Whether the answers so far show that the collector lacks this signal's service.
    pub fn is_unsupported(&self) -> bool {
        self.was_unsupported && !self.has_accepted
    }
}

#[derive(Default)]
struct State {
    requests: VecDeque<EncodedRequest>,
    bytes: usize,
    /// The number of spans or points in the request that is being sent.
    in_flight: Option<u64>,
    is_closed: bool,
    status: Status,
}

impl State {
    fn pop(&mut self) -> Option<EncodedRequest> {
        let request = self.requests.pop_front()?;
        self.bytes -= request.body.len();
        Some(request)
    }

    fn count_undelivered(&mut self, count: u64, cause: &str) {
        let Status { tally, retry_error, .. } = &mut self.status;
        tally.undelivered += count;
        tally.problem = retry_error.clone().or(tally.problem.take()).or_else(|| Some(cause.into()));
    }
}

pub struct Queue {
    state: Mutex<State>,
    policy: Policy,
    drained: Condvar,
    filled: Notify,
    /// Notified once, when the sink starts to finish.
    pub finishing: Notify,
}

impl Queue {
    pub fn new(policy: Policy) -> Self {
        let (state, drained) = (Mutex::default(), Condvar::new());
        Self { state, policy, drained, filled: Notify::new(), finishing: Notify::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> Status {
        self.lock().status.clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.lock().status);
    }

    pub fn is_closed(&self) -> bool {
        self.lock().is_closed
    }

    /// Queues a request. If the queue is full, an offline sink waits, and a live sink drops the
    /// oldest requests. Those matter least: newer metrics are cumulative, and parent spans are sent
    /// after their children.
    pub fn push(&self, request: EncodedRequest) {
        let is_full = |state: &mut State| {
            state.bytes > 0 && state.bytes + request.body.len() > self.policy.queue_bytes
        };
        let waited = self.drained.wait_while(self.lock(), |it| self.policy.offline && is_full(it));
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        while is_full(&mut state)
            && let Some(oldest) = state.pop()
        {
            state.count_undelivered(
                oldest.count,
                "the collector is too slow, and the queue overflowed",
            );
        }
        if state.is_closed {
            state.status.tally.undelivered += request.count;
        } else {
            state.bytes += request.body.len();
            state.requests.push_back(request);
            self.filled.notify_one();
        }
    }

    /// The next request. It counts as in flight until [`complete`](Self::complete) is called.
    pub async fn next(&self) -> EncodedRequest {
        loop {
            if let Some(request) = self.take() {
                return request;
            }
            self.filled.notified().await;
        }
    }

    fn take(&self) -> Option<EncodedRequest> {
        let mut state = self.lock();
        let request = state.pop()?;
        state.in_flight = Some(request.count);
        self.drained.notify_all();
        Some(request)
    }

    /// Counts the request in flight as done. The collector did not accept `undelivered` of its
    /// items.
    pub fn complete(&self, undelivered: u64, problem: Option<String>) {
        let mut state = self.lock();
        let count = state.in_flight.take().unwrap_or(0);
        let Status { tally, retry_error, .. } = &mut state.status;
        // A warning must not replace the message that explains an earlier loss.
        if problem.is_some() && count > 0 && (undelivered > 0 || tally.undelivered == 0) {
            tally.problem = problem;
        }
        tally.undelivered += undelivered.min(count);
        tally.delivered += count.saturating_sub(undelivered);
        *retry_error = None;
        self.drained.notify_all();
    }

    pub fn start_finishing(&self) {
        self.update(|status| status.is_finishing = true);
        self.finishing.notify_one();
    }

    pub fn wait_until_empty(&self, deadline: Option<Instant>) {
        let left =
            deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        let has_more = |state: &mut State| state.in_flight.is_some() || !state.requests.is_empty();
        drop(self.drained.wait_timeout_while(self.lock(), left, has_more));
    }

    /// Counts what it holds, and all that comes later, as undelivered.
    pub fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        let queued: u64 = std::iter::from_fn(|| state.pop()).map(|request| request.count).sum();
        let count = queued + state.in_flight.take().unwrap_or(0);
        if count > 0 {
            state.count_undelivered(count, "the collector had not answered by the end");
        }
        self.drained.notify_all();
    }
}
