//! Selects health samples, which belong to no range and begin before the work that they cover.

use crate::{HealthSample, Record};

/// Each GPU's latest sample from outside the selected ranges, in the order of their starts.
#[derive(Debug, Default)]
pub(super) struct EarlyHealth(Vec<HealthSample>);

impl EarlyHealth {
    /// More than the number of pairs of process and GPU in a large job.
    const MAX_HELD: usize = 1 << 14;

    pub fn hold(&mut self, sample: &HealthSample) {
        // Whatever is selected from now on starts after these have ended.
        self.0.retain(|held| held.span.end_ns() > sample.span.start_ns());
        if self.0.len() < Self::MAX_HELD {
            self.0.push(sample.clone());
        }
    }

    /// Appends to `out` the held samples that are still running when `next` starts. They go just
    /// before `next`, which keeps the stream in order.
    #[inline]
    pub fn release(&mut self, next: &Record, out: &mut Vec<Record>) {
        if !self.0.is_empty()
            && let Some(span) = next.span()
        {
            // Records such as losses are kept whatever their time, so they do not show that the
            // selection includes this time.
            let is_selected =
                next.is_event() || matches!(next, Record::HostSample(_) | Record::HealthSample(_));
            let lasting =
                self.0.drain(..).filter(|held| is_selected && held.span.end_ns() > span.start_ns());
            out.extend(lasting.map(Record::from));
        }
    }
}
