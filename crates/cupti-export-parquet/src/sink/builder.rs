//! The choices made before a sink starts, and the claim on its folder.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use cupti_records::ProcessId;

use super::{Keep, ParquetSink};
use crate::layout::Layout;
use crate::schema::Table;
use crate::{Checkpoint, Error};

/// Sets up a [`ParquetSink`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) layout: Layout,
    shared: bool,
    pub(super) resumable: Option<String>,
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

    /// Keeps only the newest data. Descriptions, process ends, losses and unfinished work never
    /// expire, and a loss counts the records that have.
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
        self.resumable = Some(writer.into());
        self
    }

    /// Creates the folder if need be, and the sink.
    pub fn create(mut self) -> Result<ParquetSink, Error> {
        let random = || format!("{:016x}", ProcessId::random().0);
        let writer = self.resumable.clone().unwrap_or_else(random);
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if writer.is_empty() || !writer.bytes().all(allowed) {
            return Err(Error::WriterName(writer));
        }
        let root = &self.layout.root;
        fs::create_dir_all(root).map_err(Error::writing(root))?;
        let resumed = Checkpoint::load(&self.layout, &writer)?;
        self.keep = self.keep.or(resumed.as_ref().and_then(|it| it.state.retention.keep));
        // A flight recorder commits in quarters of what it keeps, so it is never far off that.
        match self.keep {
            Some(Keep::Newest(time)) => self.roll_interval = self.roll_interval.min(time / 4),
            Some(Keep::Bytes(bytes)) => self.roll_bytes = self.roll_bytes.min(bytes / 4),
            None => {}
        }

        // Of two writers that race for a folder, only one can make its first table.
        match fs::create_dir(self.layout.table(Table::KERNELS)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if !self.shared && resumed.is_none() {
                    return Err(Error::Occupied(root.clone()));
                }
            }
            made => made.map_err(Error::writing(root))?,
        }
        let tables = Table::ALL.iter().map(|table| self.layout.table(*table));
        for folder in tables.chain([self.layout.writers()]) {
            fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        }
        ParquetSink::start(self, writer, resumed)
    }
}
