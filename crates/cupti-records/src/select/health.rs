//! Selects health samples, which belong to no range and begin before the work that they cover.

use crate::{HealthSample, Record};

/// Each GPU's latest sample from outside the selected ranges, in the order of their starts.
#[derive(Debug, Default)]
pub(super) struct EarlyHealth(Vec<HealthSample>);

impl EarlyHealth {
    /// More than the GPUs of a large job's processes.
    const MOST: usize = 1 << 14;

    pub fn hold(&mut self, sample: &HealthSample) {
        // Whatever is selected from now on starts after these have ended.
        self.0.retain(|held| held.span.end_ns() > sample.span.start_ns());
        if self.0.len() < Self::MOST {
            self.0.push(sample.clone());
        }
    }

    /// The samples that last until `next` starts. They go just before it, which keeps the order.
    #[inline]
    pub fn release(&mut self, next: &Record, out: &mut Vec<Record>) {
        if !self.0.is_empty()
            && let Some(span) = next.span()
        {
            // A loss and the like is kept at any time, and so shows no sample to be in the selection.
            let is_selected =
                next.is_event() || matches!(next, Record::HostSample(_) | Record::HealthSample(_));
            let lasting =
                self.0.drain(..).filter(|held| is_selected && held.span.end_ns() > span.start_ns());
            out.extend(lasting.map(Record::from));
        }
    }
}
