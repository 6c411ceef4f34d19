//! Why a session could not start, flush or finish.

use std::io;
use std::time::Duration;

use cupti_records::StreamError;

/// A failure of tracing. None of them harms the traced program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver or CUPTI could not be loaded, or one of their calls failed.
    #[error(transparent)]
    Cupti(#[from] cupti_sys::Error),
    /// CUPTI serves one tracer per process, and it has one.
    #[error("CUPTI serves one tracer at a time, and {holder} has it. Stop that one first")]
    #[non_exhaustive]
    Busy {
        /// The tool that holds CUPTI, as far as that can be determined.
        holder: String,
    },
    /// The process was forked from one that had started CUPTI, whose threads it lacks.
    #[error("CUPTI was started before this process was forked. Spawn the process instead")]
    Forked,
    /// A setting is out of range.
    #[error("{setting} must be {allowed}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The builder's method.
        setting: &'static str,
        /// The values that it takes.
        allowed: &'static str,
    },
    /// The text names no [`Activity`](crate::Activity).
    #[error(
        "no activity is called {0:?}. There are: {names}, and CUPTI's kinds by number",
        names = crate::Activity::NAMED.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    )]
    UnknownActivity(String),
    /// A sink failed. The others were given every record.
    #[error(transparent)]
    Sink(#[from] StreamError),
    /// The session's thread could not be started, or has died.
    #[error("the session's thread is not running")]
    Thread(#[source] io::Error),
    /// The sinks took longer than
    /// [`SessionBuilder::sink_timeout`](crate::SessionBuilder::sink_timeout).
    #[error("the sinks did not take the records within {0:?}")]
    TimedOut(Duration),
}

impl Error {
    /// Whether this process has no GPU to trace: there is no driver, only a stub of one, or no
    /// visible device. A missing CUPTI on a machine that has a GPU does not count.
    ///
    /// It may initialize CUDA to find out. See [`cupti_sys::Error::is_no_gpu`].
    pub fn is_no_gpu(&self) -> bool {
        matches!(self, Self::Cupti(error) if error.is_no_gpu())
    }
}
