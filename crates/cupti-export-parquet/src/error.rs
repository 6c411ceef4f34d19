//! What can go wrong with a dataset.

use std::io;
use std::path::{Path, PathBuf};

use cupti_records::StreamError;
use parquet::errors::ParquetError;

/// Why a dataset could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder holds a dataset already, and sharing it was not asked for.
    #[error("{} already holds a trace", .0.display())]
    Occupied(PathBuf),
    /// The folder holds no dataset.
    #[error("{} is not a dataset: it has no `kernels` folder", .0.display())]
    NotADataset(PathBuf),
    /// The name given to a resumable writer cannot be part of a file's name.
    #[error("{0:?} cannot name a writer: use only letters, digits, `-` and `_`")]
    WriterName(String),
    /// A file or folder could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A file or folder could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A file is cut short or altered.
    #[error("{} is damaged: {reason}; move it away to read the rest of the trace", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file was written by a later release.
    #[error(
        "{} has format version {version}, and this release reads up to version {}; upgrade to read it",
        path.display(),
        crate::FORMAT_VERSION
    )]
    #[non_exhaustive]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u32,
    },
    /// A file that another program wrote does not fit the table that it is in.
    #[error("{} does not fit its table: {reason}", path.display())]
    #[non_exhaustive]
    Unfit {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A [restartable](crate::Builder::restartable) writer of the same name is still running.
    #[error("another process is writing the same trace to {}", .0.display())]
    Busy(PathBuf),
    /// The sink failed earlier or has been finished.
    #[error("the writer of {} has stopped", .0.display())]
    Stopped(PathBuf),
}

impl Error {
    pub(crate) fn writing<E: IntoIo>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Write { path: path.into(), cause: cause.into_io() }
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        // The reason may quote the file, and ends up on a terminal.
        let reason = reason.to_string().replace(char::is_control, " ");
        Self::Damaged { path: path.into(), reason }
    }

    /// Classifies an error of `parquet`'s reader. Anything but an operating system error means that
    /// the file is damaged.
    pub(crate) fn decoding(path: &Path) -> impl Fn(ParquetError) -> Self {
        move |error| match error.into_io() {
            cause if cause.raw_os_error().is_some() => Self::Read { path: path.into(), cause },
            cause => Self::damaged(path, cause),
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Read { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

impl From<Error> for StreamError {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

/// Unwraps the operating system's error, so that callers can still recognize a full disk.
pub(crate) trait IntoIo {
    fn into_io(self) -> io::Error;
}

impl IntoIo for io::Error {
    fn into_io(self) -> io::Error {
        self
    }
}

impl IntoIo for ParquetError {
    fn into_io(self) -> io::Error {
        match self {
            Self::External(inner) => inner.downcast().map_or_else(io::Error::other, |inner| *inner),
            other => io::Error::other(other),
        }
    }
}
