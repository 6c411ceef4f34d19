//! Gives linked batches to the live sinks on one thread, and then to the dataset on another.
//!
//! Reading and linking is about half of the recorder's work. With these two beside it, the recorder
//! keeps up with as many launches as a host can make.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cupti_export_parquet::ParquetSink;
use cupti_records::{Batch, FanOut, Sink, StreamError, Summary};

use super::RecordError;

/// How many records may wait for the threads, besides one batch. Writing a row group takes about as
/// long as linking these.
const MAX_WAITING: usize = 1 << 17;

/// The sinks other than the dataset. Clones share them.
#[derive(Clone, Debug, Default)]
pub(super) struct LiveSinks(Arc<Mutex<(Summary, FanOut)>>);

impl LiveSinks {
    pub fn new(sinks: FanOut) -> Self {
        Self(Arc::new((Summary::default(), sinks).into()))
    }

    pub fn write(&self, batch: &Batch) {
        let (summary, sinks) = &mut *lock(&self.0);
        // Neither can fail: a fan-out keeps its sinks' failures for the end.
        _ = (summary.write(batch), sinks.write(batch));
    }

    pub fn finish(self) -> (Summary, Result<(), StreamError>) {
        let (summary, mut sinks) = std::mem::take(&mut *lock(&self.0));
        (summary, sinks.finish())
    }
}

enum Order {
    Write {
        batch: Batch,
        is_for_live_sinks: bool,
    },
    /// It is answered once all before it are written.
    Wait(Sender<()>),
}

/// A failure to write is reported by a later call.
pub(super) struct Outputs {
    shared: Arc<Shared>,
    threads: Option<(Sender<Order>, [JoinHandle<()>; 2])>,
}

struct Shared {
    sink: Mutex<ParquetSink>,
    failure: Mutex<Option<StreamError>>,
    /// What the sink said after the last batch, for while it is busy with the next.
    is_due: AtomicBool,
    waiting: AtomicUsize,
}

impl Outputs {
    pub fn start(live_sinks: LiveSinks, sink: ParquetSink) -> io::Result<Self> {
        let (failure, is_due, waiting) = Default::default();
        let shared = Arc::new(Shared { sink: sink.into(), failure, is_due, waiting });
        let [(orders, for_sinks), (to_dataset, for_dataset)] = [(); 2].map(|()| mpsc::channel());
        let first = thread::Builder::new().name("cuscope-sinks".into()).spawn(move || {
            for order in for_sinks {
                if let Order::Write { batch, is_for_live_sinks: true } = &order {
                    live_sinks.write(batch);
                }
                _ = to_dataset.send(order);
            }
        })?;
        let own = shared.clone();
        let second = thread::Builder::new().name("cuscope-parquet".into()).spawn(move || {
            for order in for_dataset {
                let batch = match order {
                    Order::Write { batch, .. } => batch,
                    Order::Wait(answer) => {
                        _ = answer.send(());
                        continue;
                    }
                };
                let (mut sink, count) = (lock(&own.sink), weight(&batch));
                if let Err(error) = sink.write_owned(batch) {
                    lock(&own.failure).get_or_insert(error.into());
                }
                own.is_due.store(sink.is_due(), Relaxed);
                own.waiting.fetch_sub(count, Relaxed);
            }
        })?;
        Ok(Self { shared, threads: Some((orders, [first, second])) })
    }

    pub fn write(&mut self, batch: Batch, is_for_live_sinks: bool) -> Result<(), RecordError> {
        let runs = |(_, threads): &(_, [JoinHandle<()>; 2])| !threads[1].is_finished();
        while self.shared.waiting.load(Relaxed) > MAX_WAITING
            && self.threads.as_ref().is_some_and(runs)
        {
            thread::sleep(Duration::from_millis(1));
        }
        self.shared.waiting.fetch_add(weight(&batch), Relaxed);
        self.send(Order::Write { batch, is_for_live_sinks });
        self.check()
    }

    /// Whether it is time to commit.
    pub fn is_due(&self) -> Result<bool, RecordError> {
        let now = self.shared.sink.try_lock().map(|sink| sink.is_due());
        self.check().map(|()| now.unwrap_or_else(|_| self.shared.is_due.load(Relaxed)))
    }

    pub fn commit(&mut self, bookmark: &[u8]) -> Result<(), RecordError> {
        self.up_to_date()?.commit(bookmark).map_err(RecordError::dataset)?;
        self.shared.is_due.store(false, Relaxed);
        Ok(())
    }

    pub fn finish(&mut self) -> Result<(), RecordError> {
        self.up_to_date()?.finish().map_err(RecordError::Dataset)
    }

    /// The sink, with every batch written.
    fn up_to_date(&mut self) -> Result<MutexGuard<'_, ParquetSink>, RecordError> {
        let (sign, written) = mpsc::channel();
        self.send(Order::Wait(sign));
        written.recv().map_err(|_| {
            RecordError::dataset(io::Error::other("a thread that writes has panicked"))
        })?;
        self.check().map(|()| lock(&self.shared.sink))
    }

    fn send(&self, order: Order) {
        // Only a panic ends a thread early, and then nothing more is committed.
        self.threads.as_ref().map(|(orders, _)| orders.send(order));
    }

    fn check(&self) -> Result<(), RecordError> {
        lock(&self.shared.failure).take().map_or(Ok(()), |error| Err(RecordError::Dataset(error)))
    }
}

/// The next writer of the same name must not begin while this one still writes files.
impl Drop for Outputs {
    fn drop(&mut self) {
        if let Some((orders, threads)) = self.threads.take() {
            drop(orders);
            _ = threads.map(JoinHandle::join);
        }
    }
}

/// The memory of a batch, in records.
fn weight(batch: &Batch) -> usize {
    batch.records.capacity() + 1
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
