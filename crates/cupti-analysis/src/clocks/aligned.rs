//! A source with each process's times moved by its offset, and still in order.

use std::cmp::Ordering;
use std::collections::VecDeque;

use cupti_records::sorting::{Merge, SortedRun};
use cupti_records::{Batch, Excerpt, Needs, Record, Source, Span, StreamError};
use foldhash::HashMap;

use super::Offsets;

/// The most records that wait for a host whose clock runs ahead, which is about 250 MiB. Past that,
/// only each host's own records keep their order.
const MAX_HELD: usize = 1 << 20;
const BATCH_RECORDS: usize = 4096;

#[derive(Debug)]
pub(crate) struct Aligned<S> {
    source: S,
    offsets: Offsets,
    /// The least and the greatest offset.
    bounds_ns: (i64, i64),
    /// By offset, so each is in order.
    queues: HashMap<i64, VecDeque<Record>>,
    /// The queues that are not empty.
    heads: Merge<QueueKey>,
    held: usize,
    /// No record that is yet to be read starts before this, once moved.
    safe_ns: i64,
    /// The source's last watermark, once moved.
    watermark_ns: Option<i64>,
    has_ended: bool,
}

/// The offset that identifies a queue.
#[derive(Debug)]
struct QueueKey(i64);

impl SortedRun for QueueKey {
    fn break_tie(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<S: Source> Aligned<S> {
    pub fn new(source: S, offsets: Offsets) -> Self {
        let bounds_ns = offsets.bounds_ns();
        let (queues, heads, held, watermark_ns, has_ended) = Default::default();
        Self {
            source,
            offsets,
            bounds_ns,
            queues,
            heads,
            held,
            safe_ns: 0,
            watermark_ns,
            has_ended,
        }
    }

    /// Moves and holds the records of the next batch, and gives those that need no order.
    fn read(&mut self) -> Result<Vec<Record>, StreamError> {
        let Some(batch) = self.source.next_batch()? else {
            (self.has_ended, self.safe_ns) = (true, i64::MAX);
            return Ok(Vec::new());
        };
        let least_ns = self.bounds_ns.0;
        self.watermark_ns = batch.watermark_ns.map(|it| it.saturating_add(least_ns));
        let mut ready = Vec::new();
        for mut record in batch.records {
            let offset_ns = self.offsets.by_process.get(&record.process()).copied().unwrap_or(0);
            let span = record.span().filter(|_| self.source.is_ordered());
            record.shift(offset_ns);
            let Some(span) = span else {
                ready.push(record);
                continue;
            };
            self.safe_ns = span.start_ns().saturating_add(least_ns);
            let queue = self.queues.entry(offset_ns).or_default();
            if queue.is_empty() {
                self.heads.push(start_ns(&record), QueueKey(offset_ns));
            }
            queue.push_back(record);
            self.held += 1;
        }
        Ok(ready)
    }

    fn is_due(&self) -> bool {
        let is_safe = |start_ns| self.has_ended || start_ns < self.safe_ns;
        self.held > MAX_HELD || self.heads.next_start_ns().is_some_and(is_safe)
    }

    fn pop(&mut self) -> Option<Record> {
        let mut earliest = self.heads.earliest()?;
        let queue = self.queues.get_mut(&earliest.run().0)?;
        let record = queue.pop_front()?;
        earliest.advance_to(queue.front().map(start_ns));
        self.held -= 1;
        Some(record)
    }
}

fn start_ns(record: &Record) -> i64 {
    record.span().map_or(0, Span::start_ns)
}

impl<S: Source> Source for Aligned<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        if self.offsets.by_process.is_empty() {
            return self.source.next_batch();
        }
        let mut records = if self.has_ended || self.is_due() { Vec::new() } else { self.read()? };
        let most = records.len() + BATCH_RECORDS;
        while records.len() < most && self.is_due() {
            records.extend(self.pop());
        }
        if self.source.is_ordered() && !(self.has_ended && records.is_empty()) {
            return Ok(Some(Batch::ordered(records)));
        }
        let mut batch = Batch::new(records);
        batch.watermark_ns = self.watermark_ns.take();
        Ok((!self.has_ended || batch.watermark_ns.is_some()).then_some(batch))
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        let (mut needs, (least_ns, greatest_ns)) = (needs.clone(), self.bounds_ns);
        needs.window = needs.window.map(|it| {
            Span::between(
                it.start_ns().saturating_sub(greatest_ns),
                it.end_ns().saturating_sub(least_ns),
            )
        });
        self.source.narrow(&needs);
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        if self.offsets.by_process.is_empty() { self.source.event_span() } else { Ok(None) }
    }

    fn progress(&self) -> Option<f64> {
        self.source.progress()
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}
