//! A trace folder, and the right to collect one of its spools.
//!
//! Each recorder has a spool of its own, in `.spool/NAME`. Whoever holds the lock in there turns it
//! into Parquet: the recorder while it lives, and after that any `cuscope` that comes by.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cupti_export_parquet::Dataset;
use cupti_inject::Settings;
use cupti_records::{Collector, ProcessId, Record, pump, with_causes};
use cupti_spool::{FrameReader, Spool, write_frames};

use super::RecordError;

const LOCK: &str = "collector";
/// The start of the name of an empty file, which ends in the name of the dataset's writer.
const WRITER: &str = "writer-";
/// The launches whose work had not come by the last commit.
const AWAITED: &str = "awaited";
/// What the collector could not collect at its last commit, in words.
const PROBLEM: &str = "problem";
/// There while the collector is stopped, having committed all that it could.
const SUSPENDED: &str = "suspended";
/// Made by a reader that wants all that is spooled to be in Parquet.
const WANTED: &str = "commit-wanted";
/// What the collector renames it to, so that a wish that comes meanwhile is not lost.
const UNDERWAY: &str = "commit-underway";

/// An output folder. If it was made for a recording that left nothing, it goes again.
#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    is_new: bool,
}

impl Folder {
    pub fn claim(path: &Path, shared: bool) -> Result<Self, RecordError> {
        let failed = RecordError::in_folder(path);
        let is_new = !shared && !path.exists();
        let folder = Self { path: std::path::absolute(path).map_err(&failed)?, is_new };
        fs::create_dir_all(path).map_err(&failed)?;
        if !shared && Dataset::exists(path) {
            return Err(RecordError::Occupied(path.into()));
        }
        if !shared {
            // A recorder that was killed before anything was traced has left an empty spool.
            Run::spools(path)?.into_iter().for_each(|spool| drop(Run::take(path, spool)));
        }
        // Of two recorders that start together, only one can make this.
        match fs::create_dir(Settings::spools_of(path)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(failed(error)),
            Err(_) if !shared => Err(RecordError::Occupied(path.into())),
            _ => Ok(folder),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_new {
            // This fails, as it should, if anything is in it.
            _ = fs::remove_dir(&self.path);
        }
    }
}

/// A spool that this process alone collects. Dropping it removes the spool if nothing is left in it.
#[derive(Debug)]
pub(super) struct Run {
    trace: PathBuf,
    name: String,
    spool: Spool,
    _lock: File,
}

impl Run {
    /// Makes a new spool in `trace`.
    pub fn start(trace: &Path) -> Result<Self, RecordError> {
        loop {
            let spool = Spool::at(Settings::spools_of(trace).join(random_name()));
            spool.create().map_err(RecordError::in_folder(trace))?;
            // A reader may have found it before it was locked, and cleared it away.
            if let Some(run) = Self::take(trace, spool)? {
                return Ok(run);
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
                // One that cannot be looked at is listed, so that its failure is reported.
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

    /// Takes over `spool`, unless it is gone or another process has it.
    pub fn take(trace: &Path, spool: Spool) -> Result<Option<Self>, RecordError> {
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
    pub fn dataset_writer(&self) -> io::Result<Option<String>> {
        for entry in fs::read_dir(self.spool.path())? {
            if let Some(name) = entry?.file_name().to_string_lossy().strip_prefix(WRITER) {
                return Ok(Some(name.into()));
            }
        }
        Ok(None)
    }

    /// Like [`dataset_writer`](Self::dataset_writer), and picks a name if there is none. The spool's
    /// own would not do: the next job may use it too, and would replace the files of this one.
    pub fn appoint_dataset_writer(&self) -> io::Result<String> {
        if let Some(name) = self.dataset_writer()? {
            return Ok(name);
        }
        let name = random_name();
        open(&self.spool.path().join([WRITER, &name].concat()))?.sync_all()?;
        Ok(name)
    }

    /// Makes sure that the writer, which is about to finish, is never resumed.
    pub fn dismiss_dataset_writer(&self) -> io::Result<()> {
        let remove =
            |name: String| fs::remove_file(self.spool.path().join([WRITER, &name].concat()));
        self.dataset_writer()?.map_or(Ok(()), remove)
    }

    /// What the last collector [left](Self::set_awaited).
    pub fn awaited(&self) -> Vec<Record> {
        let records = Collector::new();
        if let Ok(file) = File::open(self.spool.path().join(AWAITED)) {
            _ = pump(FrameReader::new(file), records.clone());
        }
        records.take()
    }

    /// Leaves the next collector the launches whose work is to come. If that fails, it counts the
    /// work as unlinked.
    pub fn set_awaited(&self, launches: &[Record]) {
        let path = self.spool.path().join(AWAITED);
        _ = fs::remove_file(&path);
        if !launches.is_empty() {
            _ = open(&path).and_then(|mut file| write_frames(&mut file, launches));
        }
    }

    /// Tells those who [ask for a commit](Self::ask_to_commit) what it has left out, if anything.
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

    /// Sorts an error in the use of one stream.
    pub fn stream_failure(&self, process: ProcessId, source: io::Error) -> RecordError {
        RecordError::Stream { spool: self.spool.path().into(), process, source }
    }

    /// Sorts an error in the use of the spool.
    pub fn failure(&self) -> impl Fn(io::Error) -> RecordError {
        RecordError::in_folder(self.spool.path())
    }

    pub fn live_writers(&self) -> usize {
        self.spool.acknowledgements().map_or(0, |writers| writers.len())
    }

    /// Gives workers that end along with their parent a moment to do so.
    pub fn await_stragglers(&self) {
        wait_until(Duration::from_millis(500), || self.live_writers() == 0);
    }

    /// Runs `commit` if a reader is waiting for that.
    pub fn serve<E>(&self, commit: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let underway = self.spool.path().join(UNDERWAY);
        if fs::rename(self.spool.path().join(WANTED), &underway).is_ok() || underway.exists() {
            commit()?;
            _ = fs::remove_file(underway);
        }
        Ok(())
    }

    /// Commits, and has readers go on without asking while `stop` keeps this process stopped.
    pub fn while_suspended<T>(&self, stop: impl FnOnce() -> T) -> T {
        let mark = self.spool.path().join(SUSPENDED);
        if Self::ask_to_commit(&self.spool)
            .is_ok_and(|done| wait_until(Duration::from_secs(2), done))
        {
            _ = open(&mark);
        }
        let outcome = stop();
        _ = fs::remove_file(mark);
        outcome
    }

    /// Asks whoever has `spool` to commit, and returns the test of whether that is done.
    pub fn ask_to_commit(spool: &Spool) -> io::Result<impl Fn() -> bool + use<>> {
        let marks = [WANTED, UNDERWAY].map(|name| spool.path().join(name));
        let suspended = spool.path().join(SUSPENDED);
        match open(&marks[0]) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(move || suspended.exists() || marks.iter().all(|mark| !mark.exists())),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // Whatever cannot be removed is tried again by the next to come by.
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
    // The last holder removes the file, and a lock on a removed file keeps nobody out.
    let inode = file.metadata()?.ino();
    Ok(fs::metadata(path).is_ok_and(|named| named.ino() == inode).then_some(file))
}

/// Polls `done` for up to `patience`, and says whether it came true.
pub(super) fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !done() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
