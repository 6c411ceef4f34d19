//! Lets a callback observe the batches of a source, for example to show progress.

use std::fmt;

use crate::{Batch, Excerpt, Needs, Source, Span, StreamError};

type Watcher = Box<dyn FnMut(Option<&Batch>, Option<f64>) -> Result<(), StreamError> + Send>;

/// Wraps a source, and shows each batch to a callback before yielding it. All else is forwarded
/// unchanged.
pub struct Watched<S> {
    source: S,
    watcher: Watcher,
}

impl<S: Source> Watched<S> {
    /// `watcher` gets each batch, or `None` at the end, with the source's
    /// [progress](Source::progress). If it returns an error, `next_batch` returns that error.
    pub fn new(
        source: S,
        watcher: impl FnMut(Option<&Batch>, Option<f64>) -> Result<(), StreamError> + Send + 'static,
    ) -> Self {
        Self { source, watcher: Box::new(watcher) }
    }
}

impl<S: Source> Source for Watched<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let batch = self.source.next_batch()?;
        (self.watcher)(batch.as_ref(), self.source.progress())?;
        Ok(batch)
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        self.source.narrow(needs);
    }

    fn event_span(&mut self) -> Result<Option<Span>, StreamError> {
        self.source.event_span()
    }

    fn progress(&self) -> Option<f64> {
        self.source.progress()
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}

impl<S: fmt::Debug> fmt::Debug for Watched<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watched").field("source", &self.source).finish_non_exhaustive()
    }
}
