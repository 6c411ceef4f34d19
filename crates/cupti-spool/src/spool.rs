//! The folder that writers and their reader share.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cupti_records::ProcessId;

use crate::files::{self, StreamFiles, if_found};
use crate::{Control, SpoolReader, SpoolWriter, version};

/// A spool: a stream of frames for each process that writes to it, and their [`Control`].
#[derive(Clone, Debug)]
pub struct Spool {
    path: PathBuf,
}

impl Spool {
    /// The spool at `path`, which need not exist yet.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes its folder, for the owner alone. Missing parents get the usual permissions.
    pub fn create(&self) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        files::create_private_folder(&self.path)
    }

    /// Starts the stream of `process`. The writer drops records while `limit_bytes` of its frames
    /// are waiting to be [released](SpoolReader::release).
    pub fn writer(&self, process: ProcessId, limit_bytes: u64) -> io::Result<SpoolWriter> {
        self.create()?;
        SpoolWriter::create(StreamFiles::new(&self.path, process), limit_bytes)
    }

    /// The processes that have a stream here, alive or not, and of whatever version.
    pub fn processes(&self) -> io::Result<Vec<ProcessId>> {
        Ok(StreamFiles::all(&self.path)?.iter().map(|files| files.process).collect())
    }

    /// A reader at the start of the stream of `process`.
    pub fn reader(&self, process: ProcessId) -> SpoolReader {
        SpoolReader::new(self.path.clone(), process)
    }

    /// Deletes the stream of `process`, unless it is of a version that this crate cannot read.
    pub fn remove(&self, process: ProcessId) -> io::Result<()> {
        match StreamFiles::find(&self.path, process)? {
            files if version::is_known(files.version) => files.remove(),
            files => Err(version::unknown(files.version)),
        }
    }

    /// Deletes the spool if no stream and no other file is left in it, and says whether it did.
    pub fn remove_if_empty(&self) -> io::Result<bool> {
        if !self.processes()?.is_empty() {
            return Ok(false);
        }
        if_found(fs::remove_file(self.control_path()))?;
        Ok(if_found(fs::remove_dir(&self.path)).is_ok())
    }

    /// What the writers are asked to do at present. It takes no lock, so it never waits for another process.
    pub fn control(&self) -> io::Result<Control> {
        Control::load(&self.control_path())
    }

    /// Changes the [`Control`], and returns its new generation. Writers flush even if nothing changed.
    pub fn order(&self, change: impl FnOnce(&mut Control)) -> io::Result<u64> {
        Control::change(&self.control_path(), change)
    }

    /// For each live writer, the latest generation that it has applied.
    pub fn acknowledgements(&self) -> io::Result<Vec<u64>> {
        let live = |files: &StreamFiles| match files.is_live() {
            Ok(true) => files.number_at(files::GENERATION_OFFSET).ok(),
            // A stream that cannot be read must not hide the others. Its reader reports it.
            Ok(false) | Err(_) => None,
        };
        Ok(StreamFiles::all(&self.path)?.iter().filter_map(live).collect())
    }

    fn control_path(&self) -> PathBuf {
        self.path.join("control")
    }
}
