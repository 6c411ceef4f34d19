//! The public handle of a tracing session.
//!
//! Records travel through three kinds of thread:
//!
//! ```text
//! program's threads   API calls, timed in CUPTI's callback; ranges ──┐
//! CUPTI's thread      activity buffers, decoded into a RecordQueue ──┤
//! session's thread    Worker: merges, links, writes to the sinks  <──┘
//! ```

mod builder;
mod graphs;
mod pauses;
mod record_queue;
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
use self::worker::Command;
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
    commands: Sender<Command>,
    sink_timeout: Option<Duration>,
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

    /// The handle through which ranges and other records enter this session. It can be cloned and
    /// used on any thread.
    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Hands all finished work to the sinks, and flushes them.
    ///
    /// CUPTI keeps a whole buffer back while any work in it is unfinished.
    pub fn flush(&self) -> Result<(), Error> {
        self.send_command(|done| Command::Flush { forced: false, done })
    }

    /// Like [`flush`](Self::flush), but also delivers the buffers that hold unfinished work. Use it
    /// when the GPU hangs. Work that is running or queued is recorded as unfinished, and its record
    /// is not corrected if the work ends later.
    pub fn flush_unfinished(&self) -> Result<(), Error> {
        self.send_command(|done| Command::Flush { forced: true, done })
    }

    /// Stops recording until [`resume`](Self::resume). Work already launched is still recorded.
    ///
    /// When the pause ends, it is recorded as an overhead named
    /// [`TRACING_OFF`](cupti_records::Overhead::TRACING_OFF).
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
        self.send_command(|done| Command::Finish { was_paused, done })
    }

    /// Sends a command to the session's thread, and waits for the result.
    fn send_command<T>(
        &self,
        command: impl FnOnce(Sender<Result<T, Error>>) -> Command,
    ) -> Result<T, Error> {
        if os::is_forked() {
            return Err(Error::Forked);
        }
        let (done, outcome) = mpsc::channel();
        // If the thread has died, `done` is dropped with the command, which ends the wait.
        let _ = self.commands.send(command(done));
        let sink_timeout = self.sink_timeout.unwrap_or(Duration::MAX);
        outcome.recv_timeout(sink_timeout).map_err(|error| match error {
            RecvTimeoutError::Timeout => Error::TimedOut(sink_timeout),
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
