//! Turns the messages of `ring_spans.cuh` into trace records.

mod clock;
mod reader;

use std::time::Duration;

use cupti_records::{DeviceSpan, Feed, Interner, Loss, LossCause, Name, Span, now_ns};

use self::clock::Clock;
use self::reader::ClockReader;
use crate::{Consumer, Counts, Error, GpuProducer, Message, SharedConsumer};

/// `SPAN_KIND` of ring_spans.cuh.
const SPAN_KIND: u8 = 255;
/// Bounds memory, and fits a [`Feed`] several times over.
const MAX_PENDING: usize = 1 << 16;

/// Submits device-side marks and spans to a trace, as [`DeviceSpan`] records.
///
/// Pass it the ring's messages with [`record`](Self::record), and call [`flush`](Self::flush) soon
/// after each kernel, or a few times a second. Each flush reads the GPU's clock with a kernel of
/// one thread. Dropping the recorder submits what is left, and waits for no kernel unless the
/// producer is gone.
#[derive(Debug)]
pub struct SpanRecorder {
    feed: Feed,
    device: u32,
    reader: ClockReader,
    clock: Clock,
    labels: Interner,
    /// Spans that wait for a later reading of the GPU's clock, so that their times can be
    /// interpolated.
    pending: Vec<RawSpan>,
    undecodable: u64,
    reported: Counts,
}

impl SpanRecorder {
    /// A recorder for the kernels that use the ring of `producer`. A tracing session has a `feed`.
    pub fn new(producer: &GpuProducer, feed: Feed) -> Result<Self, Error> {
        let mut reader = ClockReader::new(producer)?;
        let clock = Clock::new(reader.read(Duration::from_secs(1))?);
        Ok(Self {
            feed,
            device: producer.stream().context().ordinal() as u32,
            reader,
            clock,
            labels: Interner::new(),
            pending: Vec::new(),
            undecodable: 0,
            reported: Counts::default(),
        })
    }

    /// Takes `message` if it is a mark or a span, and returns false if it is some other kind.
    pub fn record(&mut self, message: Message<'_>) -> bool {
        if message.kind != SPAN_KIND {
            return false;
        }
        match RawSpan::decode(message, &mut self.labels) {
            Some(span) => self.pending.push(span),
            None => self.undecodable += 1,
        }
        if self.pending.len() == MAX_PENDING {
            self.submit();
        }
        true
    }

    /// Submits the spans taken so far, and a [`Loss`] for whatever the ring has lost since the last
    /// flush: nobody can tell whether those messages were spans.
    pub fn flush(&mut self, consumer: &Consumer) {
        self.submit();
        self.report_losses(consumer.counts());
    }

    /// [`flush`](Self::flush) for a ring whose consumer was split. Any of its consumers will do.
    /// They should share one recorder, as each recorder reports the whole ring's losses.
    pub fn flush_shared(&mut self, consumer: &SharedConsumer) {
        self.submit();
        self.report_losses(consumer.counts());
    }

    fn report_losses(&mut self, now: Counts) {
        let before = std::mem::replace(&mut self.reported, now);
        self.report_loss(LossCause::Overflow, now.dropped.saturating_sub(before.dropped));
        self.report_loss(LossCause::Unwritten, now.skipped.saturating_sub(before.skipped));
        self.report_loss(LossCause::Undecodable, now.corrupt.saturating_sub(before.corrupt));
    }

    fn submit(&mut self) {
        // A GPU that is full or has trapped gives no reading, and the earlier ones have to do.
        if !self.pending.is_empty()
            && let Ok(reading) = self.reader.read(Duration::from_millis(5))
        {
            self.clock.add(reading);
        }
        for raw in self.pending.drain(..) {
            let times = self.clock.trace_ns(raw.start_ns).zip(self.clock.trace_ns(raw.end_ns));
            let Some(span) = times.and_then(|(start_ns, end_ns)| Span::new(start_ns, end_ns))
            else {
                self.undecodable += 1;
                continue;
            };
            let mut record = DeviceSpan::new(self.feed.process(), span, raw.label);
            (record.device, record.block, record.sm) = (self.device, raw.block, raw.sm);
            self.feed.submit(record);
        }
        let undecodable = std::mem::take(&mut self.undecodable);
        self.report_loss(LossCause::Undecodable, undecodable);
    }

    fn report_loss(&self, cause: LossCause, count: u64) {
        if count > 0 {
            let loss = Loss::new(self.feed.process(), now_ns(), cause, count);
            self.feed.submit(loss.with_detail("messages of a ring that carries device spans"));
        }
    }
}

impl Drop for SpanRecorder {
    fn drop(&mut self) {
        self.submit();
    }
}

/// A span on the GPU's clock.
#[derive(Debug, PartialEq)]
struct RawSpan {
    start_ns: u64,
    end_ns: u64,
    block: u64,
    sm: u32,
    label: Name,
}

impl RawSpan {
    fn decode(message: Message<'_>, labels: &mut Interner) -> Option<Self> {
        let (numbers, label) = message.payload.split_first_chunk::<24>()?;
        let [start_ns, end_ns, block] = numbers.as_chunks().0.try_into().ok()?;
        let [start_ns, end_ns, block] = [start_ns, end_ns, block].map(u64::from_le_bytes);
        let label = labels.intern(label.split(|&byte| byte == 0).next()?);
        Some(Self { start_ns, end_ns, block, sm: message.source, label })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_decodes_however_its_label_is_cut() {
        let mut payload = [5u64, 9, 1 << 40].map(u64::to_le_bytes).concat();
        payload.extend(b"a\xff\0junk");
        for length in 0..=payload.len() {
            let message = Message::new(131, SPAN_KIND, &payload[..length]);
            let expected = length.checked_sub(24).map(|bytes| {
                let label = ["", "a", r"a\xff"][bytes.min(2)].into();
                RawSpan { start_ns: 5, end_ns: 9, block: 1 << 40, sm: 131, label }
            });
            assert_eq!(RawSpan::decode(message, &mut Interner::new()), expected);
        }
    }
}
