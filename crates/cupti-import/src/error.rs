//! Why a file was refused.

use std::io;
use std::path::{Path, PathBuf};

use cupti_records::StreamError;

use crate::text::printable;

/// Why a trace could not be imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder could not be read.
    #[error("cannot read {}: {}", shown(path), printable(&cause.to_string()))]
    #[non_exhaustive]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system, the decompressor or SQLite said.
        cause: io::Error,
    },
    /// A file is of some other kind, or a folder holds no traces.
    #[error("{} is not a trace{}: {reason}", shown(path), if *is_other_format { " that cuscope reads" } else { "" })]
    #[non_exhaustive]
    NotATrace {
        /// The file or folder.
        path: PathBuf,
        /// Why it is not taken for a trace.
        reason: String,
        /// Whether the file ends before its format can be recognized, and so may be a truncated
        /// trace.
        is_cut_off: bool,
        /// Whether it is in a known format that cannot be imported. The reason then names the
        /// format, and says what to do instead.
        is_other_format: bool,
    },
    /// A JSON trace breaks the format or a limit.
    #[error("{}, line {line}, byte {byte}: {reason}", shown(path))]
    #[non_exhaustive]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: u64,
        /// The offset in the decompressed text, from 0.
        byte: u64,
        /// What is wrong there.
        reason: String,
    },
    /// A temporary file could not be written, to sort a long trace or to unpack one.
    #[error("cannot use a temporary file in {folder}: {0}; TMPDIR names another folder", folder = shown(&std::env::temp_dir()))]
    Scratch(io::Error),
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(crate) fn not_a_trace(path: &Path, reason: impl Into<String>) -> Self {
        let (path, reason) = (path.into(), reason.into());
        Self::NotATrace { path, reason, is_cut_off: false, is_other_format: false }
    }

    pub(crate) fn cut_off(path: &Path, reason: &str) -> Self {
        let (path, reason) = (path.into(), reason.into());
        Self::NotATrace { path, reason, is_cut_off: true, is_other_format: false }
    }

    pub(crate) fn other_format(path: &Path, reason: impl Into<String>) -> Self {
        let (path, reason) = (path.into(), reason.into());
        Self::NotATrace { path, reason, is_cut_off: false, is_other_format: true }
    }
}

impl From<Error> for StreamError {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

/// The path, with its control characters escaped for a terminal.
pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
