//! What can go wrong. No error holds a header's value, or the secret parts of a URL.

use std::path::PathBuf;

use crate::Report;

/// Why a sink could not be built, or did not deliver everything.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an `OTEL_*` variable makes no sense.
    #[error("{name}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting or the variable.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A certificate or a key cannot be used.
    #[error("cannot use {} for TLS: {problem}", path.display())]
    #[non_exhaustive]
    Tls {
        /// Its file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The thread that talks to the collector did not start.
    #[error("cannot start the OTLP exporter's thread")]
    Thread(#[source] std::io::Error),
    /// Some spans or metrics did not reach the collector.
    #[error("{0}")]
    Undelivered(Box<Report>),
}

impl Error {
    pub(crate) fn setting(name: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Setting { name: name.into(), problem: problem.into() }
    }
}

impl From<Error> for cupti_records::StreamError {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}
