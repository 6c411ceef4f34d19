//! Why a recording could not start, or could not be saved.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use cupti_records::{ProcessId, StreamError};

/// A failure of recording or collecting. None of them stops a command that is running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The command does not exist, or is no program.
    #[error("cannot run {program:?}")]
    Command {
        /// What was to be run.
        program: OsString,
        /// The operating system's error.
        source: io::Error,
    },
    /// The output folder holds another recording.
    #[error(
        "{0:?} holds another recording; choose another folder, or pass --shared to add this one \
         to it, as the ranks of a job do"
    )]
    Occupied(PathBuf),
    /// The output folder, or the spool in it, cannot be used.
    #[error("cannot use {path:?}")]
    Folder {
        /// The folder.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// The records of one process cannot be collected. They stay in the spool.
    #[error("cannot collect the stream {process} of {spool:?}")]
    Stream {
        /// The spool.
        spool: PathBuf,
        /// The process's id, with which the names of its files begin.
        process: ProcessId,
        /// The operating system's error, or that the stream is of a later version.
        source: io::Error,
    },
    /// Another process is collecting the spool, and has reported this problem.
    #[error("the recorder {0}")]
    Collector(String),
    /// A live process cannot trace graphs whole, and goes on tracing every node.
    #[error("the job cannot trace {0}")]
    CannotSample(String),
    /// The dataset cannot be written.
    #[error("cannot write the dataset")]
    Dataset(#[source] StreamError),
    /// The injected library is missing, or there is no safe place to unpack it.
    #[error("{0}")]
    Library(String),
    /// This process cannot be traced, or its trace could not be completed.
    #[error(transparent)]
    Session(cupti_safe::Error),
    /// Nothing is being recorded into the folder.
    #[error("no job is being recorded into {0:?}")]
    NotLive(PathBuf),
    /// Another process did not do in time what it was asked.
    #[error("{0} did not answer in time")]
    NoAnswer(String),
}

impl RecordError {
    /// Wraps the errors that come from using `path`.
    pub(super) fn in_folder(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Folder { path: path.into(), source }
    }

    pub(super) fn dataset(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Dataset(StreamError::new(error))
    }

    /// The exit status that a shell would give: 127 for a command that does not exist, 126 for one
    /// that cannot be run, and otherwise 1.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Command { source, .. } if source.kind() == io::ErrorKind::NotFound => 127,
            Self::Command { .. } => 126,
            _ => 1,
        }
    }
}
