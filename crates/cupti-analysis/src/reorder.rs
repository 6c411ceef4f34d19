//! Sorts the records of an unordered source by start time, as far as bounded memory allows.

use cupti_records::sorting::ReorderBuffer;
use cupti_records::{Batch, Excerpt, Source, StreamError};

/// How many records are held back, so that a late one can still be sorted before them. About 50 MiB.
const HELD_RECORDS: usize = 1 << 17;

#[derive(Debug)]
pub(crate) struct Reordered<S> {
    source: S,
    held: ReorderBuffer,
    has_ended: bool,
}

impl<S> Reordered<S> {
    pub fn new(source: S) -> Self {
        Self { source, held: ReorderBuffer::new(), has_ended: false }
    }
}

impl<S: Source> Source for Reordered<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        if self.source.is_ordered() {
            return self.source.next_batch();
        }
        while !self.has_ended && self.held.len() < 2 * HELD_RECORDS {
            match self.source.next_batch()? {
                Some(batch) => self.held.extend(batch.records),
                None => self.has_ended = true,
            }
        }
        let ready = self.held.len() - if self.has_ended { 0 } else { HELD_RECORDS };
        Ok((ready > 0).then(|| Batch::new(self.held.release(|_| ready).collect())))
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}
