//! The lock that lets one process collect a spool, and the files through which others talk to it.
//!
//! Each recorder has a spool of its own, in `.spool/NAME`. The process that holds the spool's lock
//! turns it into Parquet. That is the recorder while it is alive, and afterwards the next `cuscope`
//! command that opens the trace.
//!
//! A command such as `report` asks a live collector for the newest records like this:
//!
//! 1. It creates the file `commit-wanted`.
//! 2. The collector renames that to `commit-underway`, commits, and removes it. Because of the rename, a
//!    second request that arrives during the commit gets a commit of its own.
//! 3. When neither file exists, the command reads the dataset, and `problem` if there is one.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cupti_inject::Settings;
use cupti_records::{ProcessId, with_causes};
use cupti_spool::Spool;

use super::RecordError;

/// How long a command waits for a recorder or a traced process to do what it has asked.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

const LOCK: &str = "collector";
/// An empty file `writer-NAME` says which of the dataset's writers this spool's records go to.
const WRITER: &str = "writer-";
/// Holds the error message for what the collector could not collect at its last commit.
const PROBLEM: &str = "problem";
/// Exists while the collector is stopped, as by Ctrl-Z. It has committed before it stopped.
const SUSPENDED: &str = "suspended";
const WANTED: &str = "commit-wanted";
const UNDERWAY: &str = "commit-underway";

/// A spool that this process alone collects. Dropping it removes the spool if nothing is left in it.
#[derive(Debug)]
pub(super) struct LockedSpool {
    trace: PathBuf,
    name: String,
    spool: Spool,
    _lock: File,
}

impl LockedSpool {
    /// Makes a new spool in `trace`.
    pub fn create(trace: &Path) -> Result<Self, RecordError> {
        loop {
            let spool = Spool::at(Settings::spools_of(trace).join(random_name()));
            spool.create().map_err(RecordError::in_folder(trace))?;
            // Another command may have found the spool empty and unlocked, and removed it.
            if let Some(locked) = Self::try_lock(trace, spool)? {
                return Ok(locked);
            }
        }
    }

    /// The spools of `trace`.
    pub fn spools(trace: &Path) -> Result<Vec<Spool>, RecordError> {
        let folder = Settings::spools_of(trace);
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        };
        let list = || {
            let mut spools = Vec::new();
            for entry in fs::read_dir(&folder)? {
                let path = entry?.path();
                // An entry that cannot be inspected is listed too, so that its error is reported later.
                if fs::metadata(&path).map_or_else(|error| !is_absent(&error), |it| it.is_dir()) {
                    spools.push(Spool::at(path));
                }
            }
            Ok(spools)
        };
        list()
            .or_else(|error| if is_absent(&error) { Ok(Vec::new()) } else { Err(error) })
            .map_err(RecordError::in_folder(&folder))
    }

    /// Whether `spool` has or had a collector or a writer, and so is not still being set up.
    pub fn is_claimed(spool: &Spool) -> bool {
        spool.path().join(LOCK).exists() || spool.processes().is_ok_and(|all| !all.is_empty())
    }

    /// Locks `spool`. Returns `None` if it is gone, or another process has its lock.
    pub fn try_lock(trace: &Path, spool: Spool) -> Result<Option<Self>, RecordError> {
        let lock = lock(&spool.path().join(LOCK)).map_err(RecordError::in_folder(spool.path()))?;
        let name = spool.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(lock.map(|_lock| Self { trace: trace.into(), name, spool, _lock }))
    }

    pub fn trace(&self) -> &Path {
        &self.trace
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    /// The name of the unfinished Parquet writer that this spool's records go to.
    pub fn writer_name(&self) -> io::Result<Option<String>> {
        for entry in fs::read_dir(self.spool.path())? {
            if let Some(name) = entry?.file_name().to_string_lossy().strip_prefix(WRITER) {
                return Ok(Some(name.into()));
            }
        }
        Ok(None)
    }

    /// Like [`writer_name`](Self::writer_name), and picks a random name if there is none. The
    /// spool's own name is not used, because a later job may use the same spool, and its writer would
    /// then replace this writer's files.
    pub fn claim_writer_name(&self) -> io::Result<String> {
        if let Some(name) = self.writer_name()? {
            return Ok(name);
        }
        let name = random_name();
        open(&self.spool.path().join([WRITER, &name].concat()))?.sync_all()?;
        Ok(name)
    }

    /// Makes sure that the writer, which is about to finish, is never resumed.
    pub fn release_writer_name(&self) -> io::Result<()> {
        let remove =
            |name: String| fs::remove_file(self.spool.path().join([WRITER, &name].concat()));
        self.writer_name()?.map_or(Ok(()), remove)
    }

    /// Stores why the last commit left something out, for whoever [requested](Self::request_commit) it.
    pub fn set_problem(&self, problem: Option<&RecordError>) {
        let path = self.spool.path().join(PROBLEM);
        _ = match problem {
            Some(problem) => open(&path).and_then(|_| fs::write(&path, with_causes(problem))),
            None => fs::remove_file(&path),
        };
    }

    /// What the live collector of `spool` has [left out](Self::set_problem).
    pub fn problem(spool: &Spool) -> Option<RecordError> {
        fs::read_to_string(spool.path().join(PROBLEM)).ok().map(RecordError::Collector)
    }

    /// Wraps an error from reading or deleting one stream.
    pub fn stream_error(&self, process: ProcessId, source: io::Error) -> RecordError {
        RecordError::Stream { spool: self.spool.path().into(), process, source }
    }

    /// Wraps the errors that come from using the spool's folder.
    pub fn spool_error(&self) -> impl Fn(io::Error) -> RecordError {
        RecordError::in_folder(self.spool.path())
    }

    pub fn live_writers(&self) -> usize {
        self.spool.acknowledgements().map_or(0, |writers| writers.len())
    }

    /// Gives workers that end along with their parent a moment to do so.
    pub fn wait_for_writers_to_exit(&self) {
        wait_until(Duration::from_millis(500), || self.live_writers() == 0);
    }

    /// Runs `commit` if a reader is waiting for that.
    pub fn commit_if_requested<E>(&self, commit: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let underway = self.spool.path().join(UNDERWAY);
        if fs::rename(self.spool.path().join(WANTED), &underway).is_ok() || underway.exists() {
            commit()?;
            _ = fs::remove_file(underway);
        }
        Ok(())
    }

    /// Commits, and then runs `stop`, which stops this process. Meanwhile readers do not wait for commits.
    pub fn while_suspended<T>(&self, stop: impl FnOnce() -> T) -> T {
        let mark = self.spool.path().join(SUSPENDED);
        if Self::request_commit(&self.spool)
            .is_ok_and(|done| wait_until(Duration::from_secs(2), done))
        {
            _ = open(&mark);
        }
        let outcome = stop();
        _ = fs::remove_file(mark);
        outcome
    }

    /// Asks the collector of `spool` to commit. The returned function says whether it has done so.
    pub fn request_commit(spool: &Spool) -> io::Result<impl Fn() -> bool + use<>> {
        let marks = [WANTED, UNDERWAY].map(|name| spool.path().join(name));
        let suspended = spool.path().join(SUSPENDED);
        match open(&marks[0]) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(move || suspended.exists() || marks.iter().all(|mark| !mark.exists())),
        }
    }
}

impl Drop for LockedSpool {
    fn drop(&mut self) {
        // Whatever cannot be removed now is tried again by the next process that locks the spool.
        for name in [WANTED, UNDERWAY, PROBLEM, SUSPENDED, LOCK] {
            _ = fs::remove_file(self.spool.path().join(name));
        }
        _ = self.spool.remove_if_empty();
        _ = fs::remove_dir(Settings::spools_of(&self.trace));
    }
}

fn random_name() -> String {
    format!("{:016x}", ProcessId::random().0)
}

fn open(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn lock(path: &Path) -> io::Result<Option<File>> {
    let file = match open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // The previous holder may have removed the file since it was opened, and a lock on a removed file
    // excludes nobody.
    let inode = file.metadata()?.ino();
    Ok(fs::metadata(path).is_ok_and(|named| named.ino() == inode).then_some(file))
}

/// Polls `done` for up to `timeout`, and says whether it came true.
pub(super) fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !done() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
