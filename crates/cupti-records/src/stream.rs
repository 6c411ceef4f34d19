//! How records move: in batches, from a [`Source`] to a [`Sink`].

use std::error::Error;
use std::{fmt, io};

use crate::select::EventSpan;
use crate::{Kinds, Record, Span};

/// A group of records, with a watermark that says how far in time their source has got.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// The records.
    pub records: Vec<Record>,
    /// Every range that opened or closed before this time, and every call that returned before it,
    /// is in this batch or an earlier one.
    ///
    /// In a live stream, GPU work that started before the watermark may still arrive later, because
    /// it is reported only once the GPU has run it. In an [ordered](Source::is_ordered) stream, no
    /// later record of any kind starts before the watermark.
    pub watermark_ns: Option<i64>,
}

impl Batch {
    /// A batch with no watermark.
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

/// The error of a source or a sink. It displays as the error that it wraps, and
/// [`downcast_ref`](Self::downcast_ref) gives access to that error.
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

/// Consumes records that the [`Linker`](crate::Linker) has linked. Every exporter is a sink.
///
/// A sink must cope with live streams, whose records come in no particular order, and must skip
/// the kinds of record that it has no use for.
pub trait Sink: Send {
    /// Takes one batch, which may be empty and only move the watermark.
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError>;

    /// Writes out or sends whatever the sink has buffered.
    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    /// Completes the sink's output. It is called once, and nothing is written afterwards.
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

    /// Tells the source which records and fields the reader needs, so that it can skip the rest.
    /// Call it before the first batch. A source may still yield more than was asked for.
    fn narrow(&mut self, _needs: &Needs) {}

    /// The [`EventSpan`] of the whole trace, if the source knows it without reading every record.
    /// Call it before the first batch. A source that returns a span should also skip the records
    /// outside a [window](Needs::window).
    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        Ok(None)
    }

    /// The fraction of the source that has been read, from 0 to 1, if that is known.
    fn progress(&self) -> Option<f64> {
        None
    }

    /// How this source relates to the whole trace, if it yields only a part of one. It is `None`
    /// until the source has yielded an event.
    fn excerpt(&self) -> Option<Excerpt> {
        None
    }
}

/// Describes how a selected part of a trace differs from the whole, so that an analysis does not
/// take what was left out for idle time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Excerpt {
    /// When the whole trace's first event began.
    pub origin_ns: i64,
    /// Whether the part begins after the trace does, so that work may already be under way at its
    /// start.
    pub starts_late: bool,
    /// Whether the part may end before the trace does.
    pub ends_early: bool,
    /// Whether work was filtered out from between the work that remains, which makes the GPU look
    /// idle.
    pub has_holes: bool,
    /// Whether the part may lack work that ran on a GPU at the same time as the work that it has.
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
/// Descriptions, process ends, losses and unfinished work are always yielded. Frames and stacks are
/// the exception. They are yielded only if `origins` is set, or if `kinds` includes frames, stacks
/// or host samples.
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
    /// An API call shorter than this may be skipped, unless it is the first call or one that can
    /// block: a synchronization, a copy, an allocation or a free.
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

    /// Only records of these kinds, and only their basic fields: times, devices and streams, names
    /// and byte counts.
    pub const fn only(kinds: Kinds) -> Self {
        Self { kinds, origins: false, shapes: false, details: false, ..Self::ALL }
    }
}

/// Moves all of `source` into `sink`, and finishes the sink.
///
/// The sink is finished after a failure too, so that the records that it already has are kept.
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
