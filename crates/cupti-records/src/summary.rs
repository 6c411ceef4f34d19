//! Counts the records of a stream by kind, and its losses by cause.

use std::collections::BTreeMap;

use crate::{Batch, Kind, LossCause, Record, Sink, StreamError};

/// What was recorded and what was lost. As a sink, it counts what it is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    counts: [u64; Kind::ALL.len()],
    losses: BTreeMap<LossCause, u64>,
    unlinked: u64,
}

impl Default for Summary {
    fn default() -> Summary {
        Self { counts: [0; Kind::ALL.len()], losses: BTreeMap::new(), unlinked: 0 }
    }
}

impl Summary {
    /// A summary with all counts at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts one record.
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        self.counts[record.kind() as usize] += 1;
        if let Record::Loss(loss) = record {
            let total = self.losses.entry(loss.cause).or_default();
            *total = total.saturating_add(loss.count);
        } else if record.work().is_some_and(|work| work.origin.launch.is_none()) {
            self.unlinked += 1;
        }
    }

    /// How many records of `kind` there were.
    pub fn count(&self, kind: Kind) -> u64 {
        self.counts[kind as usize]
    }

    /// How many records are known to be missing or unfinished.
    pub fn lost(&self) -> u64 {
        self.losses.values().copied().fold(self.count(Kind::Unfinished), u64::saturating_add)
    }

    /// The records missing for each cause that occurred.
    pub fn losses(&self) -> impl Iterator<Item = (LossCause, u64)> {
        self.losses.iter().map(|(cause, count)| (*cause, *count))
    }

    /// Whether nothing was lost, nothing is unfinished and no end is missing.
    pub fn is_complete(&self) -> bool {
        self.losses.is_empty() && self.count(Kind::Unfinished) == 0
    }

    /// How many pieces of GPU work were recorded without the call that launched them.
    pub fn unlinked(&self) -> u64 {
        self.unlinked
    }
}

impl Sink for Summary {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        batch.records.iter().for_each(|record| self.observe(record));
        Ok(())
    }
}
