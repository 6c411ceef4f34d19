//! The sink that writes one timeline.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use cupti_records::{Batch, Record, Sink, StreamError};

use crate::json::Json;
use crate::layout::{Drawing, Layout};
use crate::output::Output;
use crate::perfetto::Perfetto;
use crate::reorder::Reorder;

/// Bytes are written in chunks of about this size, which still fit in the CPU's cache.
const CHUNK_BYTES: usize = 128 << 10;

/// A timeline's file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Trace Event JSON, in torch.profiler's conventions.
    Chrome,
    /// Perfetto's protobuf, which is several times smaller and opens faster.
    Perfetto,
}

impl Format {
    /// The usual extension of a file in this format, without the dot.
    pub const fn extension(self) -> &'static str {
        match self {
            Self::Chrome => "json",
            Self::Perfetto => "pftrace",
        }
    }
}

/// Writes linked records as one timeline, which is whole once [`Sink::finish`] has returned.
///
/// Live records are held for a few seconds to put them in order, and [`Sink::flush`] does not
/// release them early. Counters that were measured by replay, PC samples and unknown CUPTI
/// activities are not drawn.
pub struct TimelineSink {
    drawing: Box<dyn Drawing>,
    reorder: Option<Reorder>,
    output: Output,
    bytes: u64,
    chunk_bytes: usize,
    keeps_early_samples: bool,
}

impl TimelineSink {
    /// Writes to `writer`, which needs no buffering.
    pub fn new(writer: impl Write + Send + 'static, format: Format) -> Self {
        Self::with_output(Output::stream(writer), format)
    }

    /// Writes a file, with gzip if its name ends in `.gz`.
    ///
    /// The file appears, or replaces the one of that name, only when the sink is finished.
    pub fn create(path: impl AsRef<Path>, format: Format) -> io::Result<Self> {
        Ok(Self::with_output(Output::file(path.as_ref())?, format))
    }

    /// Tells the sink whether the source [is ordered](cupti_records::Source::is_ordered). If it is,
    /// no record is held back, and writing is faster.
    #[must_use]
    pub fn ordered(self, ordered: bool) -> Self {
        Self { reorder: (!ordered).then(Reorder::default), ..self }
    }

    /// Lets the timeline start with a host sample. Use this for a part of a trace, which may begin
    /// while the GPU is idle.
    ///
    /// By default the timeline starts at the first event, and earlier samples are left out.
    #[must_use]
    pub fn keep_early_samples(self, keeps_early_samples: bool) -> Self {
        Self { keeps_early_samples, ..self }
    }

    /// Compresses with gzip, whatever the output is called.
    #[must_use]
    pub fn gzip(mut self) -> Self {
        self.output.compress();
        self
    }

    /// The size of the timeline so far, before compression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn with_output(output: Output, format: Format) -> Self {
        let drawing: Box<dyn Drawing> = match format {
            Format::Chrome => Box::new(Layout::new(Json::default())),
            Format::Perfetto => Box::new(Layout::new(Perfetto::new())),
        };
        Self {
            drawing,
            reorder: Some(Reorder::default()),
            output,
            bytes: 0,
            chunk_bytes: CHUNK_BYTES,
            keeps_early_samples: false,
        }
    }

    /// Writes in small chunks, so that thousands of sinks fit in memory.
    pub(crate) fn with_small_buffer(self) -> Self {
        Self { chunk_bytes: CHUNK_BYTES / 16, ..self }
    }

    /// Sets the time that the file counts from, unless it is set already.
    pub(crate) fn start(&mut self, first_ns: i64) {
        self.drawing.start(first_ns);
    }

    #[inline]
    pub(crate) fn push(&mut self, record: &Record) -> io::Result<()> {
        if let (true, Record::HostSample(sample)) = (self.keeps_early_samples, record) {
            self.drawing.start(sample.span.start_ns());
        }
        match &mut self.reorder {
            Some(reorder) => reorder.push(record, |record| self.drawing.draw(record)),
            None => self.drawing.draw(record),
        }
        self.write_buffer(self.chunk_bytes)
    }

    pub(crate) fn advance(&mut self, watermark_ns: Option<i64>) -> io::Result<()> {
        if let (Some(reorder), Some(watermark_ns)) = (&mut self.reorder, watermark_ns) {
            reorder.advance(watermark_ns, |record| self.drawing.draw(record));
        }
        self.write_buffer(self.chunk_bytes)
    }

    fn write_buffer(&mut self, least_bytes: usize) -> io::Result<()> {
        let buffer = self.drawing.buffer();
        if buffer.len() < least_bytes {
            return Ok(());
        }
        self.bytes += buffer.len() as u64;
        self.output.write(buffer.drain(..).as_slice())
    }
}

impl Sink for TimelineSink {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        batch.records.iter().try_for_each(|record| self.push(record))?;
        Ok(self.advance(batch.watermark_ns)?)
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        self.write_buffer(1)?;
        Ok(self.output.flush()?)
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        if let Some(reorder) = &mut self.reorder {
            reorder.drain(|record| self.drawing.draw(record));
        }
        self.drawing.finish();
        self.write_buffer(1)?;
        Ok(self.output.finish()?)
    }
}

impl fmt::Debug for TimelineSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimelineSink").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
