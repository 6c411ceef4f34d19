//! How records move: in batches, from a [`Source`] to a [`Sink`].

use std::error::Error;
use std::{fmt, io};

use crate::select::EventSpan;
use crate::{Kinds, Record, Span};

/// Some records, and how far their source has got.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// The records.
    pub records: Vec<Record>,
    /// Every range that opened or closed before this time, and every call that returned before it,
    /// is in this batch or an earlier one.
    ///
    /// In a live stream GPU work trails the watermark by as long as the GPU takes. In an
    /// [ordered](Source::is_ordered) one, no later record of any kind starts before it.
    pub watermark_ns: Option<i64>,
}

impl Batch {
    /// A batch that promises nothing about later ones.
    pub fn new(records: Vec<Record>) -> Self {
        Self { records, watermark_ns: None }
    }

    /// A batch of an ordered stream: its watermark is the start of its last record.
    pub fn ordered(records: Vec<Record>) -> Self {
        let watermark_ns = records.last().and_then(Record::span).map(Span::start_ns);
        Self { records, watermark_ns }
    }

    /// Sets the watermark.
    #[must_use]
    pub fn with_watermark(mut self, watermark_ns: i64) -> Self {
        self.watermark_ns = Some(watermark_ns);
        self
    }
}

/// The failure of a source or a sink. It shows, and gives back, the error that it was made from.
pub struct StreamError(Box<dyn Error + Send + Sync>);

impl StreamError {
    /// Wraps an error or a message.
    pub fn new(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(error.into())
    }

    /// The error inside, if it is an `E`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

/// The message of `error` and those of its causes, with colons between them.
pub fn with_causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}

impl From<io::Error> for StreamError {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl fmt::Debug for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for StreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Error for StreamError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

/// Takes in linked records. Every exporter is one.
///
/// A sink must cope with live streams, whose records come in no particular order, and must skip
/// the kinds of record that it has no use for.
pub trait Sink: Send {
    /// Takes one batch, which may be empty and only move the watermark.
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError>;

    /// Hands on what it has buffered.
    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    /// Completes its output. It is called once, and nothing is written after it.
    fn finish(&mut self) -> Result<(), StreamError> {
        self.flush()
    }
}

/// Yields records. Datasets and importers are sources.
pub trait Source {
    /// The next batch, or `None` at the end.
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError>;

    /// Whether it yields descriptions first, and then all else by start time
    /// (see [`Record::order`]).
    fn is_ordered(&self) -> bool {
        false
    }

    /// Says, before the first batch, what the reader needs. A source may still yield more.
    fn narrow(&mut self, _needs: &Needs) {}

    /// The [`EventSpan`] of the whole trace, if it can tell without reading all of it. It is asked
    /// before the first batch. A source that answers should also skip what lies outside a
    /// [window](Needs::window).
    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        Ok(None)
    }

    /// How much of it has been read, from 0 to 1, if it can tell.
    fn progress(&self) -> Option<f64> {
        None
    }

    /// Where it lies in a larger trace, if it is a part of one and has yielded an event.
    fn excerpt(&self) -> Option<Excerpt> {
        None
    }
}

/// What a reader of part of a trace should know about the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Excerpt {
    /// When the whole trace's first event began.
    pub origin_ns: i64,
    /// Whether the part begins at some later time, in the middle of whatever was going on.
    pub starts_late: bool,
    /// Whether the part may end before the trace does.
    pub ends_early: bool,
    /// Whether work is taken out from between other work, which makes the GPU look idle.
    pub has_holes: bool,
    /// Whether work may be missing that ran on a card at the same time as what is there.
    pub lacks_concurrent_work: bool,
}

/// Forwards both traits through a pointer type.
macro_rules! forward {
    ($pointer:ty) => {
        impl<S: Sink + ?Sized> Sink for $pointer {
            fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
                (**self).write(batch)
            }

            fn flush(&mut self) -> Result<(), StreamError> {
                (**self).flush()
            }

            fn finish(&mut self) -> Result<(), StreamError> {
                (**self).finish()
            }
        }

        impl<S: Source + ?Sized> Source for $pointer {
            fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
                (**self).next_batch()
            }

            fn is_ordered(&self) -> bool {
                (**self).is_ordered()
            }

            fn narrow(&mut self, needs: &Needs) {
                (**self).narrow(needs);
            }

            fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
                (**self).event_span()
            }

            fn progress(&self) -> Option<f64> {
                (**self).progress()
            }

            fn excerpt(&self) -> Option<Excerpt> {
                (**self).excerpt()
            }
        }
    };
}

forward!(Box<S>);
forward!(&mut S);

/// The part of a trace that a reader needs, so that a source can skip files and columns.
///
/// Descriptions, process ends, losses and unfinished work are always yielded. The exception is
/// frames and stacks: they come with `origins`, or if `kinds` has frames, stacks or host samples.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Needs {
    /// The kinds of record.
    pub kinds: Kinds,
    /// Only records that overlap this time.
    pub window: Option<Span>,
    /// With a window, also the ranges that ended before it.
    pub earlier_ranges: bool,
    /// With a window, also what was launched before its end and ran after it.
    pub launched_work: bool,
    /// The [`Origin`](crate::Origin) and the graph node of GPU work, and the correlation, range and
    /// stack of calls.
    pub origins: bool,
    /// A kernel's grid, block, cluster, memory, registers and occupancy.
    pub shapes: bool,
    /// Mangled names, graph nodes and attributes.
    pub details: bool,
    /// A call shorter than this is needed only if it is the first, or if it can block: a
    /// synchronization, a copy, an allocation or a free.
    pub min_call_ns: i64,
}

impl Needs {
    /// Everything.
    pub const ALL: Self = Self {
        kinds: Kinds::ALL,
        window: None,
        earlier_ranges: false,
        launched_work: false,
        origins: true,
        shapes: true,
        details: true,
        min_call_ns: 0,
    };

    /// The times, places, names and bytes of these kinds, and no more.
    pub const fn only(kinds: Kinds) -> Self {
        Self { kinds, origins: false, shapes: false, details: false, ..Self::ALL }
    }
}

/// Moves all of `source` into `sink`, and finishes the sink.
///
/// The sink is finished after a failure too, so that what it has taken is kept.
pub fn pump(mut source: impl Source, mut sink: impl Sink) -> Result<(), StreamError> {
    let mut copy = || {
        while let Some(batch) = source.next_batch()? {
            sink.write(&batch)?;
        }
        Ok(())
    };
    let copied = copy();
    copied.and(sink.finish())
}

/// Records in memory, as an ordered source.
#[derive(Debug)]
pub struct MemorySource {
    records: std::vec::IntoIter<Record>,
    total: usize,
}

impl MemorySource {
    const BATCH_RECORDS: usize = 4096;

    /// Sorts `records` and yields them.
    pub fn new(records: impl IntoIterator<Item = Record>) -> Self {
        let mut records = Vec::from_iter(records);
        records.sort_by_cached_key(Record::order);
        Self { total: records.len(), records: records.into_iter() }
    }
}

impl Source for MemorySource {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let records: Vec<_> = self.records.by_ref().take(Self::BATCH_RECORDS).collect();
        Ok((!records.is_empty()).then(|| Batch::ordered(records)))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        let mut events = EventSpan::default();
        self.records.as_slice().iter().for_each(|record| events.observe(record));
        Ok(events.get())
    }

    fn progress(&self) -> Option<f64> {
        Some(1.0 - self.records.len() as f64 / self.total.max(1) as f64)
    }
}
