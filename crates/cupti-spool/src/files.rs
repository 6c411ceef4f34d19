//! The files of one writer, and the permissions that everything in a spool gets.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The presence file starts with the latest control generation that the writer has obeyed.
pub(crate) const GENERATION_OFFSET: u64 = 0;
/// Then comes the writer's limit.
pub(crate) const LIMIT_OFFSET: u64 = 8;
/// The rest is room for one frame, taken while the disk still has it.
pub(crate) const RESERVE_OFFSET: u64 = 16;
pub(crate) const RESERVE_BYTES: usize = 64 << 10;

/// The folder of one writer: a presence file, which it keeps locked, and numbered segments.
#[derive(Clone, Debug)]
pub(crate) struct WriterFolder(pub PathBuf);

impl WriterFolder {
    pub fn presence(&self) -> PathBuf {
        self.0.join("presence")
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.0.join(format!("{number:08}.frames"))
    }

    /// The numbers of the segments that are there, in order.
    pub fn segments(&self) -> io::Result<Vec<u64>> {
        numbered(&self.0, ".frames")
    }

    /// The number at `offset` in the presence file, unless that is gone.
    pub fn number_at(&self, offset: u64) -> io::Result<Option<u64>> {
        let Some(file) = if_found(File::open(self.presence()))? else { return Ok(None) };
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, offset).map(|()| Some(u64::from_le_bytes(bytes)))
    }

    /// Whether the writer may write more. The kernel drops its lock however it dies.
    pub fn is_live(&self) -> io::Result<bool> {
        let Some(file) = if_found(File::open(self.presence()))? else { return Ok(false) };
        match file.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// The entries of `folder` that are called a number and `suffix`, in order.
pub(crate) fn numbered<N: std::str::FromStr + Ord>(
    folder: &Path,
    suffix: &str,
) -> io::Result<Vec<N>> {
    let mut numbers = Vec::new();
    for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse().ok()));
    }
    numbers.sort();
    Ok(numbers)
}

/// Turns "not found" into `None`: the other side of a spool removes files at any time.
pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
