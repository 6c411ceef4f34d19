//! The handle that starts and ends the reading of GPUs.

use std::ops::RangeInclusive;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use cupti_records::{Batch, DeviceUuid, Feed, ProcessId, Sink, StreamError};

use crate::Follower;
use crate::shared::{Shared, State};

/// How long `finish` waits for the last readings, which take a few milliseconds.
const FINISH_TIMEOUT: Duration = Duration::from_millis(100);

/// Reads each GPU that it is told to watch, on a thread of that GPU's own.
///
/// NVML is loaded when the first GPU is watched. If it is missing or does not know a GPU, there are
/// no records and no error; [`check`](crate::check) says why. No method calls NVML itself.
#[derive(Debug)]
pub struct HealthSampler(Arc<Shared>);

impl HealthSampler {
    /// A multiple of the 20 to 100 ms in which a GPU's energy counter moves.
    pub const DEFAULT_INTERVAL: Duration = Duration::from_millis(200);
    /// The intervals that it can keep.
    pub const INTERVALS: RangeInclusive<Duration> =
        Duration::from_millis(20)..=Duration::from_secs(60);

    /// A sampler that takes a reading every `interval`, or the nearest of [`Self::INTERVALS`].
    pub fn new(interval: Duration) -> Self {
        let interval = interval.clamp(*Self::INTERVALS.start(), *Self::INTERVALS.end());
        Self(Arc::new(Shared::new(interval)))
    }

    /// Sends the records to `sink` from now on. The sampler writes no `Process` or `Device`
    /// records.
    pub fn send_to(&self, sink: impl Sink + 'static) {
        self.0.output().sink = Some(Box::new(sink));
    }

    /// Sends the records to a session's feed, and takes no samples while that is paused.
    pub fn send_to_feed(&self, feed: &Feed) {
        let paused = feed.clone();
        self.pause_while(move || paused.is_paused());
        self.send_to(FeedSink(feed.clone()));
    }

    /// Takes no samples while `is_paused` says so. Xid errors are still recorded.
    pub fn pause_while(&self, is_paused: impl Fn() -> bool + Send + 'static) {
        self.0.output().is_paused = Some(Box::new(is_paused));
    }

    /// Starts sampling the GPU or MIG instance `uuid`. Its records are attributed to `process`,
    /// with the device ordinal that the GPU has in that process.
    pub fn watch(&self, process: ProcessId, ordinal: u32, uuid: DeviceUuid) {
        self.0.watch(process, ordinal, uuid);
    }

    /// A sink that reads a stream of records, and makes this sampler watch each GPU that a process
    /// in the stream uses, until that process ends.
    pub fn follower(&self) -> Follower {
        Follower::new(self.0.clone())
    }

    /// Takes a last reading and finishes the sink, or returns the error that stopped the sink.
    ///
    /// A thread that is blocked in NVML is left behind after 100 ms, and sends nothing more.
    pub fn finish(self) -> Result<(), StreamError> {
        self.stop()
    }

    fn stop(&self) -> Result<(), StreamError> {
        let mut state = self.0.state();
        if std::mem::replace(&mut state.is_finished, true) {
            return Ok(());
        }
        self.0.changed.notify_all();
        let is_busy = |state: &mut State| !state.users.is_empty() || state.closing > 0;
        let waited = self.0.changed.wait_timeout_while(state, FINISH_TIMEOUT, is_busy);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        let output = std::mem::take(&mut *self.0.output());
        output.failure.map_or(Ok(()), Err)?;
        output.sink.map_or(Ok(()), |mut sink| sink.finish())
    }
}

impl Drop for HealthSampler {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

struct FeedSink(Feed);

impl Sink for FeedSink {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        batch.records.iter().for_each(|record| self.0.submit(record.clone()));
        Ok(())
    }
}
