//! The bounded queue of one signal, between the sink's thread and the courier.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{Parcel, Policy};
use crate::Tally;

#[derive(Clone, Default)]
pub struct Status {
    pub tally: Tally,
    pub capped: u64,
    /// The collector has said of some request that it has no such service.
    pub was_unsupported: bool,
    /// It has taken some request.
    pub has_accepted: bool,
    pub is_abandoned: bool,
    /// Why the request in flight has not got through yet.
    pub setback: Option<String>,
    /// The sink is finishing.
    pub is_hurried: bool,
}

impl Status {
    /// Whether the collector lacks this signal's service, as far as anyone has seen.
    pub fn is_unsupported(&self) -> bool {
        self.was_unsupported && !self.has_accepted
    }
}

#[derive(Default)]
struct State {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    /// The count of the parcel that the courier has.
    in_flight: Option<u64>,
    is_closed: bool,
    status: Status,
}

impl State {
    fn pop(&mut self) -> Option<Parcel> {
        let parcel = self.parcels.pop_front()?;
        self.bytes -= parcel.body.len();
        Some(parcel)
    }

    fn lose(&mut self, count: u64, cause: &str) {
        let Status { tally, setback, .. } = &mut self.status;
        tally.undelivered += count;
        tally.problem = setback.clone().or(tally.problem.take()).or_else(|| Some(cause.into()));
    }
}

pub struct Queue {
    state: Mutex<State>,
    policy: Policy,
    drained: Condvar,
    filled: Notify,
    /// Rung once, when the sink starts to finish.
    pub hurried: Notify,
}

impl Queue {
    pub fn new(policy: Policy) -> Self {
        let (state, drained) = (Mutex::default(), Condvar::new());
        Self { state, policy, drained, filled: Notify::new(), hurried: Notify::new() }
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

    /// When it is full, an offline sink waits. A live one drops the oldest parcels: newer metrics
    /// include older ones, and parents follow their children.
    pub fn push(&self, parcel: Parcel) {
        let is_full = |state: &mut State| {
            state.bytes > 0 && state.bytes + parcel.body.len() > self.policy.queue_bytes
        };
        let waited = self.drained.wait_while(self.lock(), |it| self.policy.offline && is_full(it));
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        while is_full(&mut state)
            && let Some(oldest) = state.pop()
        {
            state.lose(oldest.count, "the collector is too slow, and the queue overflowed");
        }
        if state.is_closed {
            state.status.tally.undelivered += parcel.count;
        } else {
            state.bytes += parcel.body.len();
            state.parcels.push_back(parcel);
            self.filled.notify_one();
        }
    }

    /// The next parcel. It is in flight until it is settled.
    pub async fn next(&self) -> Parcel {
        loop {
            if let Some(parcel) = self.take() {
                return parcel;
            }
            self.filled.notified().await;
        }
    }

    fn take(&self) -> Option<Parcel> {
        let mut state = self.lock();
        let parcel = state.pop()?;
        state.in_flight = Some(parcel.count);
        self.drained.notify_all();
        Some(parcel)
    }

    /// Counts the parcel in flight, of which the collector did not take `undelivered`.
    pub fn settle(&self, undelivered: u64, problem: Option<String>) {
        let mut state = self.lock();
        let count = state.in_flight.take().unwrap_or(0);
        let Status { tally, setback, .. } = &mut state.status;
        // A mere warning does not displace the cause of a loss.
        if problem.is_some() && count > 0 && (undelivered > 0 || tally.undelivered == 0) {
            tally.problem = problem;
        }
        tally.undelivered += undelivered.min(count);
        tally.delivered += count.saturating_sub(undelivered);
        *setback = None;
        self.drained.notify_all();
    }

    pub fn hurry(&self) {
        self.update(|status| status.is_hurried = true);
        self.hurried.notify_one();
    }

    pub fn wait_until_empty(&self, deadline: Option<Instant>) {
        let left =
            deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        let has_more = |state: &mut State| state.in_flight.is_some() || !state.parcels.is_empty();
        drop(self.drained.wait_timeout_while(self.lock(), left, has_more));
    }

    /// Counts what it holds, and all that comes later, as undelivered.
    pub fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        let queued: u64 = std::iter::from_fn(|| state.pop()).map(|parcel| parcel.count).sum();
        let count = queued + state.in_flight.take().unwrap_or(0);
        if count > 0 {
            state.lose(count, "the collector had not answered by the end");
        }
        self.drained.notify_all();
    }
}
