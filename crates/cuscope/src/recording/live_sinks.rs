//! The sinks other than the dataset, such as an OTLP exporter, which get records as they arrive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use cupti_records::{Batch, FanOut, ProcessId, Sink, StreamError, Summary};

use super::process_stream::Position;

/// The sinks, and how much of each stream they got from earlier attempts to collect it.
///
/// After a failed commit the spool is read again. These sinks already got those records and cannot
/// take them back, so they skip them.
#[derive(Debug, Default)]
pub(super) struct LiveSinks {
    sinks: SharedSinks,
    delivered: BTreeMap<ProcessId, Position>,
}

impl LiveSinks {
    pub fn new(sinks: FanOut) -> Self {
        let sinks = SharedSinks(Arc::new((Summary::default(), sinks).into()));
        Self { sinks, delivered: BTreeMap::new() }
    }

    /// A handle through which another thread can write to the sinks.
    pub fn share(&self) -> SharedSinks {
        self.sinks.clone()
    }

    /// Notes that an attempt to collect has failed after the sinks got all of `process` up to `position`.
    pub fn set_delivered(&mut self, process: ProcessId, position: Position) {
        let delivered = self.delivered.entry(process).or_default();
        *delivered = position.max(*delivered);
    }

    /// How far the attempts that failed had got with the stream of `process`.
    pub fn delivered(&self, process: ProcessId) -> Position {
        self.delivered.get(&process).copied().unwrap_or_default()
    }

    /// Forgets a stream that has been removed from the spool.
    pub fn forget(&mut self, process: ProcessId) {
        self.delivered.remove(&process);
    }

    pub fn write(&self, batch: &Batch) {
        self.sinks.write(batch);
    }

    /// Finishes the sinks. Returns the summary of all that they got, and any sink's failure.
    pub fn finish(self) -> (Summary, Result<(), StreamError>) {
        let (summary, mut sinks) =
            std::mem::take(&mut *self.sinks.0.lock().unwrap_or_else(PoisonError::into_inner));
        (summary, sinks.finish())
    }
}

/// The sinks, behind a lock. Clones share them.
#[derive(Clone, Debug, Default)]
pub(super) struct SharedSinks(Arc<Mutex<(Summary, FanOut)>>);

impl SharedSinks {
    pub fn write(&self, batch: &Batch) {
        let (summary, sinks) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Neither can fail here: a `FanOut` returns its sinks' failures when it is finished.
        _ = (summary.write(batch), sinks.write(batch));
    }
}
