//! The input of a query: something that can open a trace for each read.

use cupti_records::{Source, StreamError};

/// A trace that a [`Query`](crate::Query) can open, more than once if need be.
///
/// Any closure that returns a new source on each call is an `Input`. [`ReadOnce`] wraps a single
/// source as one.
pub trait Input {
    /// The type of source that it opens. The records must be [linked](cupti_records::Linked).
    type Source: Source;

    /// Opens the trace at its beginning.
    fn open(&mut self) -> Result<Self::Source, StreamError>;

    /// Whether it can be opened again. A pipe cannot.
    fn can_reopen(&self) -> bool {
        true
    }

    /// Whether all its timestamps are known to come from one clock. If so, the query skips the read
    /// that compares clocks.
    fn has_one_clock(&self) -> bool {
        false
    }

    /// The name of the trace in error messages.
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
    /// Wraps `source`.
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
