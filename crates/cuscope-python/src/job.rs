//! Runs long work on another thread with the GIL released, reports its progress, and stops at
//! Ctrl-C.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cupti_records::{Source, StreamError, Watched};
use cuscope::trace::{Trace, TracePath, WatchedPath};
use pyo3::prelude::*;

use crate::errors::{self, exception};

/// How often Python looks for signals while it waits.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After Ctrl-C, how long to wait for the work to stop and remove its files. Then it is left
/// running.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// The usual stack size of a main thread, on which the command line does the same work.
const STACK_BYTES: usize = 8 << 20;

/// What the work and the thread that waits for it share.
#[derive(Clone, Debug, Default)]
pub struct Job(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_stopped: AtomicBool,
    /// The fraction of the current read that is done, as the bits of an `f64`.
    done: AtomicU64,
}

impl Job {
    /// Does `work` on a thread of its own. `other` makes the exception for a failure of no known kind.
    pub fn run<T: Send + 'static>(
        progress: &Bound<'_, PyAny>,
        other: fn(String) -> PyErr,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (py, job, (sender, outcome)) = (progress.py(), Self::default(), mpsc::channel());
        let own = job.clone();
        let thread = thread::Builder::new().name("cuscope".into()).stack_size(STACK_BYTES);
        cupti_safe::with_signals_blocked(|| thread.spawn(move || _ = sender.send(work(&own))))
            .map_err(|error| errors::Error::new_err(format!("cannot start a thread: {error}")))?;
        let outcome = Mutex::new(outcome);
        let wait = |time| {
            py.detach(|| outcome.lock().expect("only this thread locks it").recv_timeout(time))
        };
        loop {
            match wait(POLL_INTERVAL) {
                Ok(outcome) => return outcome.map_err(|error| exception(error, other)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(errors::Error::new_err("cuscope has a bug; stderr says where"));
                }
            }
            let done = f64::from_bits(job.0.done.load(Relaxed));
            if let Err(error) = py.check_signals().and_then(|()| progress.call1((done,))) {
                job.0.is_stopped.store(true, Relaxed);
                _ = wait(STOP_TIMEOUT);
                return Err(error);
            }
        }
    }

    /// `source`, which reports its progress and fails once the job is stopped.
    pub fn watch<S: Source>(&self, source: S) -> Watched<S> {
        let shared = self.0.clone();
        Watched::new(source, move |_, progress| {
            progress.inspect(|done| shared.done.store(done.clamp(0.0, 1.0).to_bits(), Relaxed));
            if shared.is_stopped.load(Relaxed) {
                Err(StreamError::new("interrupted"))
            } else {
                Ok(())
            }
        })
    }

    /// `trace`, with each read of it watched.
    pub fn input(&self, trace: TracePath) -> WatchedInput {
        let job = self.clone();
        trace.watched(Box::new(move |source| job.watch(source)))
    }
}

pub type WatchedInput = WatchedPath<Box<dyn Fn(Trace) -> Watched<Trace>>>;
