//! A path as the input of a query.

use std::path::PathBuf;

use cupti_analysis::Input;
use cupti_records::StreamError;

use super::Trace;

/// A dataset, or any file or folder that `cuscope import` reads, for a
/// [`Query`](cupti_analysis::Query). It is opened as by [`open`](super::open), but warns only once.
#[derive(Clone, Debug)]
pub struct TracePath {
    path: PathBuf,
    has_warned: bool,
}

impl TracePath {
    /// The trace at `path`, which is not looked at yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), has_warned: false }
    }
}

impl Input for TracePath {
    type Source = Trace;

    fn open(&mut self) -> Result<Trace, StreamError> {
        let warns = !std::mem::replace(&mut self.has_warned, true);
        super::open_and_warn(&self.path, warns).map_err(StreamError::new)
    }

    /// A path that does not exist is no pipe: opening it says what is wrong.
    fn can_reopen(&self) -> bool {
        self.path.is_file() || self.path.is_dir() || !self.path.exists()
    }

    /// A file is one process, one session of Nsight Systems, or a timeline that has been corrected.
    fn has_one_clock(&self) -> bool {
        self.path.is_file()
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }
}
