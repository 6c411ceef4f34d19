//! Works out when a trace's events begin and end, which is what times in a selection count from.

use crate::{Overhead, Record, Source, Span, StreamError};

/// The time from the start of the first [event](Record::is_event) to the end of the last.
///
/// For a range that never closed, and for a time in which recording was paused, only the start
/// counts. Both can last as long as the process does, which may be hours after anything was
/// recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventSpan(Option<Span>);

impl EventSpan {
    /// Reads all of `source`, and returns the span of its events.
    pub fn read(mut source: impl Source) -> Result<Self, StreamError> {
        let mut events = Self::default();
        while let Some(batch) = source.next_batch()? {
            batch.records.iter().for_each(|record| events.observe(record));
        }
        Ok(events)
    }

    /// Extends the span to cover `record` if it is an event. Records may come in any order.
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        let Some(span) = record.span().filter(|_| record.is_event()) else { return };
        let is_open_ended = match record {
            Record::Range(range) => !range.closed,
            Record::Overhead(overhead) => overhead.name == Overhead::TRACING_OFF,
            _ => false,
        };
        let end_ns = if is_open_ended { span.start_ns() } else { span.end_ns() };
        self.include(Span::between(span.start_ns(), end_ns));
    }

    /// Extends the span to cover `span`.
    #[inline]
    pub fn include(&mut self, span: Span) {
        let known = self.0.unwrap_or(span);
        let start_ns = known.start_ns().min(span.start_ns());
        self.0 = Some(Span::between(start_ns, known.end_ns().max(span.end_ns())));
    }

    /// The span, or `None` if there was no event.
    pub fn get(self) -> Option<Span> {
        self.0
    }
}
