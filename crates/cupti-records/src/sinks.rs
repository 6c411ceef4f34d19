//! General-purpose sinks: one that feeds several sinks, one that filters, and one that keeps
//! records in memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use crate::{Batch, Record, Sink, StreamError, with_causes};

/// Gives every batch to several sinks.
///
/// A sink that fails or panics gets no more batches, and the others go on. It is still asked to
/// finish, and [`finish`](Sink::finish) then reports the failure.
#[derive(Default)]
pub struct FanOut {
    branches: Vec<Branch>,
}

struct Branch {
    sink: Box<dyn Sink>,
    failure: Option<StreamError>,
}

impl Branch {
    fn attempt(&mut self, step: impl FnOnce(&mut dyn Sink) -> Result<(), StreamError>) {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| step(&mut self.sink))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                Err(StreamError::new(format!("a sink panicked: {text}")))
            });
        self.failure = self.failure.take().or(outcome.err());
    }
}

impl FanOut {
    /// A fan-out to no sinks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a sink.
    pub fn push(&mut self, sink: impl Sink + 'static) {
        self.branches.push(Branch { sink: Box::new(sink), failure: None });
    }

    /// Adds a sink, in a chain of calls.
    #[must_use]
    pub fn with(mut self, sink: impl Sink + 'static) -> Self {
        self.push(sink);
        self
    }

    /// The errors of the sinks that have failed so far.
    pub fn failures(&self) -> impl Iterator<Item = &StreamError> {
        self.branches.iter().filter_map(|branch| branch.failure.as_ref())
    }

    fn healthy(&mut self) -> impl Iterator<Item = &mut Branch> {
        self.branches.iter_mut().filter(|branch| branch.failure.is_none())
    }
}

impl Sink for FanOut {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        self.healthy().for_each(|branch| branch.attempt(|sink| sink.write(batch)));
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        self.healthy().for_each(|branch| branch.attempt(|sink| sink.flush()));
        Ok(())
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        let finish = |mut branch: Branch| {
            branch.attempt(|sink| sink.finish());
            branch.failure
        };
        let mut failures: Vec<_> = self.branches.drain(..).filter_map(finish).collect();
        if failures.len() > 1 {
            let messages: Vec<_> = failures.iter().map(|it| with_causes(it)).collect();
            return Err(StreamError::new(messages.join("; ")));
        }
        failures.pop().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for FanOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut").field("sinks", &self.branches.len()).finish()
    }
}

/// Passes on the records that a predicate keeps.
///
/// Descriptions always pass, because the other records make no sense without them.
#[derive(Debug)]
pub struct Filter<S, P> {
    sink: S,
    keep: P,
}

impl<S: Sink, P: FnMut(&Record) -> bool + Send> Filter<S, P> {
    /// Filters what reaches `sink`.
    pub fn new(sink: S, keep: P) -> Self {
        Self { sink, keep }
    }
}

impl<S: Sink, P: FnMut(&Record) -> bool + Send> Sink for Filter<S, P> {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let kept =
            batch.records.iter().filter(|record| record.span().is_none() || (self.keep)(record));
        let records = kept.cloned().collect();
        self.sink.write(&Batch { records, watermark_ns: batch.watermark_ns })
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        self.sink.flush()
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        self.sink.finish()
    }
}

/// A sink that keeps every record in memory. Clones share the records, so pass one clone as the
/// sink and read from another.
#[derive(Clone, Debug, Default)]
pub struct Collector(Arc<Mutex<Vec<Record>>>);

impl Collector {
    /// An empty collector.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes and returns what has been collected.
    pub fn take(&self) -> Vec<Record> {
        mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for Collector {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        self.lock().extend_from_slice(&batch.records);
        Ok(())
    }
}
