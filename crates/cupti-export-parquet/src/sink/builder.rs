//! The settings of a sink, and the check that it may write to its folder.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use cupti_records::ProcessId;

use super::{Keep, ParquetSink};
use crate::layout::{self, Layout};
use crate::schema::Table;
use crate::{Checkpoint, Dataset, Error};

/// Sets up a [`ParquetSink`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) layout: Layout,
    shared: bool,
    pub(super) resumable: Option<String>,
    /// A restartable writer's name and notice.
    pub(super) restartable: Option<(String, String)>,
    pub(super) keep: Option<Keep>,
    pub(super) roll_bytes: u64,
    pub(super) roll_interval: Duration,
}

impl Builder {
    pub(super) fn new(root: PathBuf) -> Self {
        Self {
            layout: Layout { root },
            shared: false,
            resumable: None,
            restartable: None,
            keep: None,
            roll_bytes: 32 << 20,
            roll_interval: Duration::from_secs(300),
        }
    }

    /// Allows other writers' files in the folder, as when the ranks of a job share it.
    pub fn shared(mut self, shared: bool) -> Self {
        self.shared = shared;
        self
    }

    /// Keeps only the newest data, as a flight recorder does. A loss record counts what has expired.
    ///
    /// - Process ends, losses, unfinished work and the current descriptions never expire.
    /// - Frames and stacks stay until their process has ended and its records have expired.
    pub fn keep(mut self, keep: Keep) -> Self {
        self.keep = Some(keep);
        self
    }

    /// Commits once the uncommitted files are about this large together. The default is 32 MiB.
    pub fn roll_bytes(mut self, bytes: u64) -> Self {
        self.roll_bytes = bytes;
        self
    }

    /// Commits once this long has passed since the last commit. The default is 5 minutes.
    pub fn roll_interval(mut self, interval: Duration) -> Self {
        self.roll_interval = interval;
        self
    }

    /// Leaves [committing](ParquetSink::commit) to the caller, who can then replay its input after
    /// a crash with no record lost or doubled.
    ///
    /// If a writer of this name did not finish, the sink [resumes](ParquetSink::resumed) from its
    /// last commit. The caller must know that writer to be gone, and must not use the name of one
    /// that did finish.
    pub fn resumable(mut self, writer: impl Into<String>) -> Self {
        (self.resumable, self.restartable) = (Some(writer.into()), None);
        self
    }

    /// For a writer that is run again from the start if it is interrupted, such as an import.
    ///
    /// The sink removes what an unfinished writer of this name has left. Only
    /// [`finish`](cupti_records::Sink::finish) ends its trace, and dropping it does not. Until then,
    /// readers get a loss with `notice` as its detail.
    pub fn restartable(mut self, writer: impl Into<String>, notice: impl Into<String>) -> Self {
        (self.resumable, self.restartable) = (None, Some((writer.into(), notice.into())));
        self
    }

    /// Creates the folder if need be, and the sink.
    pub fn create(mut self) -> Result<ParquetSink, Error> {
        let random = || format!("{:016x}", ProcessId::random().0);
        let restartable = self.restartable.as_ref().map(|(writer, _)| writer);
        let writer = self.resumable.as_ref().or(restartable).cloned().unwrap_or_else(random);
        if !layout::is_writer_name(&writer) {
            return Err(Error::WriterName(writer));
        }
        let root = &self.layout.root;
        fs::create_dir_all(root).map_err(Error::writing(root))?;
        let resumed = Checkpoint::load(&self.layout, &writer)?.filter(|_| restartable.is_none());
        self.keep = self.keep.or(resumed.as_ref().and_then(|it| it.state.retention.keep));
        // Data expires one commit at a time. With four commits in the amount to keep, the dataset
        // is never much larger than that amount.
        match self.keep {
            Some(Keep::Newest(time)) => self.roll_interval = self.roll_interval.min(time / 4),
            Some(Keep::Bytes(bytes)) => self.roll_bytes = self.roll_bytes.min(bytes / 4),
            None => {}
        }

        // If two writers start at once, only one can create this folder, and that one is the first.
        let existed = Dataset::exists(root);
        let is_first = match fs::create_dir(self.layout.table(Table::KERNELS)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| !existed).map_err(Error::writing(root))?,
        };
        let is_allowed = match restartable {
            Some(_) => self.may_restart(&writer)?,
            None => is_first || self.shared || resumed.is_some(),
        };
        if !is_allowed {
            return Err(Error::Occupied(root.clone()));
        }
        let tables = Table::ALL.iter().map(|table| self.layout.table(*table));
        for folder in tables.chain([self.layout.writers()]) {
            fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        }
        let lock = restartable.map(|_| self.restart(&writer)).transpose()?;
        ParquetSink::start(self, writer, resumed, lock)
    }

    /// `writer` may start if no writer of its name has finished, and the folder is either shared or
    /// has no other writer.
    fn may_restart(&self, writer: &str) -> Result<bool, Error> {
        let writers = Dataset::writers(&self.layout.root)?;
        let is_no_obstacle = |(name, finished): (String, bool)| match name == writer {
            true => !finished,
            false => self.shared,
        };
        Ok(writers.into_iter().all(is_no_obstacle))
    }

    /// Takes the lock of `writer`, and removes the files of its earlier attempt.
    fn restart(&self, writer: &str) -> Result<File, Error> {
        let path = self.layout.lock(writer);
        let lock = File::create(&path).map_err(Error::writing(&path))?;
        // Any other error means that the file system has no locks, and writing must work there too.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Busy(self.layout.root.clone()));
        }
        for entry in self.layout.entries()?.iter().filter(|entry| entry.writer() == writer) {
            layout::remove(&self.layout.path(entry))?;
        }
        Ok(lock)
    }
}
