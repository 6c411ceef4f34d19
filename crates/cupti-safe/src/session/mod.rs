//! A tracing session, as its user holds it.

mod builder;
mod graphs;
mod inbox;
mod pauses;
mod stacks;
mod timeline;
mod worker;

use std::io;
use std::sync::Weak;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

pub use builder::SessionBuilder;
use cupti_records::{Feed, Name, RangeBuilder, RangeGuard, Summary};
use cupti_stacks::Walker;

use self::pauses::Pauses;
use self::worker::Order;
use crate::hub::{Hub, Subscription};
use crate::{Error, GraphNodes, os};

/// Records what this process does on the GPU, from all its threads, until it is finished or dropped.
///
/// Nothing here waits for the GPU. Synchronize before finishing, or work that is still running is
/// recorded as [`Unfinished`](cupti_records::Unfinished).
#[derive(Debug)]
pub struct Session {
    hub: &'static Hub,
    feed: Feed,
    orders: Sender<Order>,
    patience: Option<Duration>,
    deferred: Option<Subscription>,
    pauses: Pauses,
    walker: Weak<Walker>,
    finished: bool,
}

impl Session {
    /// A builder with the default settings and no sink.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::new()
    }

    /// Opens a range on this thread. Work launched before the guard is dropped belongs to it.
    pub fn range(&self, name: impl Into<Name>) -> RangeGuard {
        self.feed.range(name)
    }

    /// Starts to describe a range with attributes, which its GPU work inherits.
    pub fn build_range(&self, name: impl Into<Name>) -> RangeBuilder<'_> {
        self.feed.build_range(name)
    }

    /// The way into this session's stream. A clone of it can go to any thread.
    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Hands all finished work to the sinks, and flushes them.
    ///
    /// CUPTI keeps a whole buffer back while any work in it is unfinished.
    pub fn flush(&self) -> Result<(), Error> {
        self.order(|done| Order::Flush { forced: false, done })
    }

    /// Like [`flush`](Self::flush), and nothing is kept back. Work that is running or queued is
    /// recorded as unfinished, and stays so even if it ends later: this is for a GPU that hangs.
    pub fn flush_unfinished(&self) -> Result<(), Error> {
        self.order(|done| Order::Flush { forced: true, done })
    }

    /// Stops recording until [`resume`](Self::resume). Work already launched is still recorded.
    ///
    /// Once over, the pause is a record named [`TRACING_OFF`](cupti_records::Overhead::TRACING_OFF).
    pub fn pause(&self) -> Result<(), Error> {
        self.feed.set_paused(true);
        self.hub.set_paused(true).inspect(|()| self.pauses.begin())
    }

    /// Starts recording again.
    pub fn resume(&self) -> Result<(), Error> {
        self.pauses.end(&self.feed);
        self.feed.set_paused(false);
        self.hub.set_paused(false)
    }

    /// Changes the share that [`SessionBuilder::graph_nodes`] sets, for the launches from now on.
    pub fn set_graph_nodes(&self, share: GraphNodes) -> Result<(), Error> {
        self.hub.set_graph_nodes(share)
    }

    /// Stops or resumes taking the [stacks](SessionBuilder::stacks) that the session started with.
    /// Everything else is recorded as before, so this shows what stacks cost.
    pub fn take_stacks(&self, take: bool) {
        self.walker.upgrade().inspect(|walker| walker.set_active(take));
    }

    /// Ends tracing, finishes the sinks, and says what was recorded and what was lost.
    ///
    /// Dropping the session does the same, but cannot report a failure.
    pub fn finish(mut self) -> Result<Summary, Error> {
        self.end()
    }

    fn end(&mut self) -> Result<Summary, Error> {
        self.finished = true;
        self.deferred = None;
        self.pauses.end(&self.feed);
        let was_paused = self.feed.is_paused();
        self.feed.set_paused(true);
        self.order(|done| Order::Finish { was_paused, done })
    }

    /// Has the session's thread do something, and waits for the outcome.
    fn order<T>(&self, order: impl FnOnce(Sender<Result<T, Error>>) -> Order) -> Result<T, Error> {
        if os::is_forked() {
            return Err(Error::Forked);
        }
        let (done, outcome) = mpsc::channel();
        // If the thread is gone, `done` is dropped with the order, which ends the wait.
        let _ = self.orders.send(order(done));
        let patience = self.patience.unwrap_or(Duration::MAX);
        outcome.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => Error::TimedOut(patience),
            RecvTimeoutError::Disconnected => Error::Thread(io::Error::other("it panicked")),
        })?
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.finished {
            let _ = self.end();
        }
    }
}
