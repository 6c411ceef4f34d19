//! Gives linked batches to the live sinks on one thread, and then to the dataset on another.
//!
//! Reading and linking is about half of the recorder's work. With the writing on these two threads,
//! the recorder keeps up with as many launches as a host can make.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cupti_export_parquet::ParquetSink;
use cupti_records::{Batch, Sink, StreamError};

use super::RecordError;
use super::live_sinks::SharedSinks;

/// How many records may wait for the threads, besides one batch. Writing a row group takes about as
/// long as linking these.
const MAX_WAITING: usize = 1 << 17;

enum Request {
    Write {
        batch: Batch,
        is_for_live_sinks: bool,
    },
    /// Gets a reply once all earlier requests are written.
    Wait(Sender<()>),
}

/// The two threads that write. A failed write is returned by a later call.
pub(super) struct Outputs {
    shared: Arc<Shared>,
    threads: Option<(Sender<Request>, [JoinHandle<()>; 2])>,
}

struct Shared {
    sink: Mutex<ParquetSink>,
    failure: Mutex<Option<StreamError>>,
    /// The sink's `is_due` after the last batch. It is used while the sink is locked for the next one.
    is_due: AtomicBool,
    waiting: AtomicUsize,
}

impl Outputs {
    pub fn start(live_sinks: SharedSinks, sink: ParquetSink) -> io::Result<Self> {
        let (failure, is_due, waiting) = Default::default();
        let shared = Arc::new(Shared { sink: sink.into(), failure, is_due, waiting });
        let [(requests, for_sinks), (to_dataset, for_dataset)] = [(); 2].map(|()| mpsc::channel());
        let first = thread::Builder::new().name("cuscope-sinks".into()).spawn(move || {
            for request in for_sinks {
                if let Request::Write { batch, is_for_live_sinks: true } = &request {
                    live_sinks.write(batch);
                }
                _ = to_dataset.send(request);
            }
        })?;
        let own = shared.clone();
        let second = thread::Builder::new().name("cuscope-parquet".into()).spawn(move || {
            for request in for_dataset {
                let batch = match request {
                    Request::Write { batch, .. } => batch,
                    Request::Wait(reply) => {
                        _ = reply.send(());
                        continue;
                    }
                };
                let (mut sink, count) = (lock(&own.sink), size_in_records(&batch));
                if let Err(error) = sink.write_owned(batch) {
                    lock(&own.failure).get_or_insert(error.into());
                }
                own.is_due.store(sink.is_due(), Relaxed);
                own.waiting.fetch_sub(count, Relaxed);
            }
        })?;
        Ok(Self { shared, threads: Some((requests, [first, second])) })
    }

    pub fn write(&mut self, batch: Batch, is_for_live_sinks: bool) -> Result<(), RecordError> {
        let is_writing = |(_, threads): &(_, [JoinHandle<()>; 2])| !threads[1].is_finished();
        while self.shared.waiting.load(Relaxed) > MAX_WAITING
            && self.threads.as_ref().is_some_and(is_writing)
        {
            thread::sleep(Duration::from_millis(1));
        }
        self.shared.waiting.fetch_add(size_in_records(&batch), Relaxed);
        self.send(Request::Write { batch, is_for_live_sinks });
        self.take_failure()
    }

    /// Whether it is time to commit.
    pub fn is_due(&self) -> Result<bool, RecordError> {
        let now = self.shared.sink.try_lock().map(|sink| sink.is_due());
        self.take_failure().map(|()| now.unwrap_or_else(|_| self.shared.is_due.load(Relaxed)))
    }

    /// Waits until every batch is written, and then has `commit` commit the dataset.
    pub fn commit(
        &mut self,
        commit: impl FnOnce(&mut ParquetSink) -> Result<(), RecordError>,
    ) -> Result<(), RecordError> {
        commit(&mut *self.wait_for_writes()?)?;
        self.shared.is_due.store(false, Relaxed);
        Ok(())
    }

    pub fn finish(&mut self) -> Result<(), RecordError> {
        self.wait_for_writes()?.finish().map_err(RecordError::Dataset)
    }

    /// Waits until every batch is written, and returns the dataset's sink.
    fn wait_for_writes(&mut self) -> Result<MutexGuard<'_, ParquetSink>, RecordError> {
        let (reply, written) = mpsc::channel();
        self.send(Request::Wait(reply));
        written.recv().map_err(|_| {
            RecordError::dataset(io::Error::other("a thread that writes has panicked"))
        })?;
        self.take_failure().map(|()| lock(&self.shared.sink))
    }

    fn send(&self, request: Request) {
        // Only a panic ends a thread early, and then nothing more is committed.
        self.threads.as_ref().map(|(requests, _)| requests.send(request));
    }

    fn take_failure(&self) -> Result<(), RecordError> {
        lock(&self.shared.failure).take().map_or(Ok(()), |error| Err(RecordError::Dataset(error)))
    }
}

/// Waits for the threads, so that a writer that resumes this one cannot start while it still writes.
impl Drop for Outputs {
    fn drop(&mut self) {
        if let Some((requests, threads)) = self.threads.take() {
            drop(requests);
            _ = threads.map(JoinHandle::join);
        }
    }
}

/// The memory that a batch takes, counted in records.
fn size_in_records(batch: &Batch) -> usize {
    batch.records.capacity() + 1
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
