//! The files of one writer, and the permissions that everything in a spool gets.
//!
//! ```text
//! 77.v2.presence          locked for as long as the writer of process 77 lives
//! 77.v2/00000001.frames   its segments
//! 77.v2.pid.4242.python3  an empty file that names a process that had no room for a first record
//! 78/presence             version 1 had no version in its names, and all of its files in the folder
//! ```
//!
//! A collector that knows only version 1 deletes whatever it cannot read in a folder whose name is
//! a number, so no later version may use such a name. The presence file is outside the folder
//! because an empty file can still be created on a full disk, but a folder cannot.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cupti_records::ProcessId;

use crate::version;

/// The presence file starts with the latest control generation that the writer has applied.
pub(crate) const GENERATION_OFFSET: u64 = 0;
/// Then comes the writer's limit.
pub(crate) const LIMIT_OFFSET: u64 = 8;
/// The rest is reserved at the start, so that one last frame can be written even on a full disk.
pub(crate) const RESERVE_OFFSET: u64 = 16;
pub(crate) const RESERVE_BYTES: usize = 64 << 10;

/// Where the stream of one process is.
#[derive(Clone, Debug)]
pub(crate) struct StreamFiles {
    spool: PathBuf,
    pub process: ProcessId,
    pub version: u32,
}

impl StreamFiles {
    /// The names that a new writer uses.
    pub fn new(spool: &Path, process: ProcessId) -> Self {
        Self { spool: spool.into(), process, version: version::CURRENT }
    }

    /// Every stream in `spool`, of whatever version, by process.
    pub fn all(spool: &Path) -> io::Result<Vec<Self>> {
        let versions = BTreeMap::from_iter(names(spool)?.iter().filter_map(|name| parse(name)));
        let files = |(process, version)| Self { spool: spool.into(), process, version };
        Ok(versions.into_iter().map(files).collect())
    }

    /// The stream of `process`, or where a new one would be.
    pub fn find(spool: &Path, process: ProcessId) -> io::Result<Self> {
        let new = Self::new(spool, process);
        if new.presence().exists() {
            return Ok(new);
        }
        Ok(Self::all(spool)?.into_iter().find(|it| it.process == process).unwrap_or(new))
    }

    fn named(&self, suffix: &str) -> PathBuf {
        self.spool.join(format!("{}.v{}{suffix}", self.process, self.version))
    }

    pub fn folder(&self) -> PathBuf {
        if self.version == 1 { self.spool.join(self.process.to_string()) } else { self.named("") }
    }

    pub fn presence(&self) -> PathBuf {
        if self.version == 1 { self.folder().join("presence") } else { self.named(".presence") }
    }

    /// Where the presence file is until it is locked. No reader looks there.
    pub fn presence_draft(&self) -> PathBuf {
        self.spool.join(format!("{}.new", self.process))
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.folder().join(format!("{number:08}.frames"))
    }

    /// The numbers of the segments that are there, in order.
    pub fn segments(&self) -> io::Result<Vec<u64>> {
        let number = |name: &String| name.strip_suffix(".frames")?.parse().ok();
        let mut numbers = Vec::from_iter(names(&self.folder())?.iter().filter_map(number));
        numbers.sort();
        Ok(numbers)
    }

    /// Stores the pid and the program in the name of an empty file, which works even on a full disk.
    pub fn set_label(&self, pid: i64, program: &str) -> io::Result<()> {
        let plain = |letter: &char| letter.is_ascii_alphanumeric() || "-_.".contains(*letter);
        let program = String::from_iter(program.chars().filter(plain).take(64));
        open_private(&self.named(&format!(".pid.{pid}.{program}"))).map(drop)
    }

    /// What was given to [`set_label`](Self::set_label).
    pub fn label(&self) -> io::Result<Option<(i64, String)>> {
        let prefix = format!("{}.v{}.pid.", self.process, self.version);
        Ok(names(&self.spool)?.iter().find_map(|name| {
            let (pid, program) = name.strip_prefix(&prefix)?.split_once('.')?;
            Some((pid.parse().ok()?, program.to_owned()))
        }))
    }

    /// The number at `offset` in the presence file, or 0 if the writer had no room for it.
    pub fn number_at(&self, offset: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        if let Some(file) = open_to_read(&self.presence())? {
            file.read_at(&mut bytes, offset)?;
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// Whether the writer may write more. The operating system releases its lock however it dies.
    pub fn is_live(&self) -> io::Result<bool> {
        let Some(file) = open_to_read(&self.presence())? else { return Ok(false) };
        match file.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn remove(&self) -> io::Result<()> {
        if_found(fs::remove_dir_all(self.folder()))?;
        let is_own = |name: &&String| parse(name) == Some((self.process, self.version));
        for name in names(&self.spool)?.iter().filter(is_own) {
            if_found(fs::remove_file(self.spool.join(name)))?;
        }
        Ok(())
    }
}

/// The process and the version of the stream that an entry of a spool belongs to.
fn parse(name: &str) -> Option<(ProcessId, u32)> {
    let mut parts = name.split('.');
    let process = ProcessId(parts.next()?.parse().ok()?);
    let version = parts.next().map_or(Some(1), |part| part.strip_prefix('v')?.parse().ok())?;
    Some((process, version))
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = if_found(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Turns "not found" into `None`: the other side of a spool removes files at any time.
pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Opens the file if it exists. Only a regular file is accepted, since opening a pipe would block.
pub(crate) fn open_to_read(path: &Path) -> io::Result<Option<File>> {
    if if_found(fs::metadata(path))?.is_some_and(|about| !about.is_file()) {
        let name = path.file_name().unwrap_or_default();
        return Err(io::Error::other(format!("{name:?} is no ordinary file")));
    }
    if_found(File::open(path))
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
