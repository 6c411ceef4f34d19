//! A trace as a query takes it: something that gives a source for each read.

use cupti_records::{Source, StreamError};

/// A trace that a [`Query`](crate::Query) can open, more than once if need be.
///
/// A closure that gives a new source each time is one. [`ReadOnce`] makes one of a single source.
pub trait Input {
    /// What it is read through. The records must be linked.
    type Source: Source;

    /// The trace from its beginning.
    fn open(&mut self) -> Result<Self::Source, StreamError>;

    /// Whether it can be opened again. A pipe cannot.
    fn can_reopen(&self) -> bool {
        true
    }

    /// Whether it is known without a read that all its times are on one clock.
    fn has_one_clock(&self) -> bool {
        false
    }

    /// What an error calls it.
    fn name(&self) -> String {
        "the trace".into()
    }
}

impl<S: Source, F: FnMut() -> Result<S, StreamError>> Input for F {
    type Source = S;

    fn open(&mut self) -> Result<S, StreamError> {
        self()
    }
}

/// A source that cannot be opened again, such as a pipe.
///
/// Only the steps that ranges mark can be selected in it. If it has a start-up, the
/// [steady state](crate::Report::steady_state) is not worked out, and a note says so.
#[derive(Debug)]
pub struct ReadOnce<S>(Option<S>);

impl<S: Source> ReadOnce<S> {
    /// The input that gives `source`.
    pub fn new(source: S) -> Self {
        Self(Some(source))
    }
}

impl<S: Source> Input for ReadOnce<S> {
    type Source = S;

    fn open(&mut self) -> Result<S, StreamError> {
        self.0.take().ok_or_else(|| StreamError::new("the trace can be read only once"))
    }

    fn can_reopen(&self) -> bool {
        false
    }
}
