//! Spools the health of the GPUs that the traced processes use.
//!
//! The records carry the ids of those processes, and have a stream of their own in the spool. So
//! they outlast a crash of the recorder, and add no process to the trace.

use std::time::Duration;

use cupti_health::HealthSampler;
use cupti_inject::Settings;
use cupti_records::{Batch, ProcessId, Sink, StreamError, now_ns};
use cupti_spool::{Spool, SpoolWriter};

use super::control::TAKES_NO_ORDERS;

/// The id of the health stream. It is above every process's id, so the collector reads it after the
/// records that describe those processes.
pub(super) const STREAM: ProcessId = ProcessId(i64::MAX);

/// A sampler that writes to `spool`. It starts on a GPU when its follower sink sees that GPU in use.
pub(super) fn sampler(interval: Duration, spool: &Spool, settings: &Settings) -> HealthSampler {
    let sampler = HealthSampler::new(interval);
    let limit_bytes = settings.spool_limit_bytes;
    sampler.send_to(Spooler { spool: spool.clone(), limit_bytes, writer: None });
    let (spool, settings) = (spool.clone(), settings.clone());
    sampler.pause_while(move || {
        let ordered = spool.control().ok().and_then(|control| control.tracing);
        !ordered.unwrap_or_else(|| is_scheduled(&settings, now_ns()))
    });
    sampler
}

/// Whether the settings have tracing on at `time_ns`. A capture range, which the program
/// opens itself, cannot be seen from here.
fn is_scheduled(settings: &Settings, time_ns: i64) -> bool {
    let elapsed_ns = (time_ns as u64).saturating_sub(settings.epoch_ns.unwrap_or(0));
    let traced = Duration::from_nanos(elapsed_ns).checked_sub(settings.delay.unwrap_or_default());
    !settings.paused && traced.is_some_and(|it| settings.duration.is_none_or(|most| it < most))
}

/// Creates the stream at the first record, so that a machine without NVML gets no empty stream.
struct Spooler {
    spool: Spool,
    limit_bytes: u64,
    writer: Option<SpoolWriter>,
}

impl Sink for Spooler {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let writer = self.spool.writer(STREAM, self.limit_bytes)?;
                writer.presence().acknowledge(TAKES_NO_ORDERS)?;
                self.writer.insert(writer)
            }
        };
        writer.write(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_taken_after_the_delay_and_for_the_duration() {
        let mut settings = Settings::new("trace");
        settings.epoch_ns = Some(100);
        assert!(is_scheduled(&settings, 100));
        settings.delay = Some(Duration::from_nanos(10));
        settings.duration = Some(Duration::from_nanos(5));
        let scheduled = [109, 110, 114, 115].map(|time_ns| is_scheduled(&settings, time_ns));
        assert_eq!(scheduled, [false, true, true, false]);
    }
}
