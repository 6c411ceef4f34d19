//! Opens the files that frames name. A path may have been replaced by anything, even a device or a
//! FIFO.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A regular file, open for reading.
pub(super) struct RegularFile {
    pub file: File,
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl RegularFile {
    /// Opens a path as a frame gives it. A relative one is refused, since the folder that it was
    /// relative to is not known.
    pub fn open_named(path: &str) -> Option<Self> {
        let path = Some(path).filter(|it| it.starts_with('/'))?;
        Self::open(path.as_ref()).or_else(|| Self::open(&unescape(path)?))
    }

    pub fn open(path: &Path) -> Option<Self> {
        // Merely opening a device or a FIFO can block, or do something.
        fs::metadata(path).ok().filter(Metadata::is_file)?;
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        Some(Self { file, path: path.into(), metadata })
    }

    /// The file's mtime. Copying a file can preserve it.
    pub fn modified_ns(&self) -> i64 {
        nanoseconds(self.metadata.mtime(), self.metadata.mtime_nsec())
    }

    /// The file's ctime, which a write, a move or a copy updates, and which no tool can set back.
    pub fn changed_ns(&self) -> i64 {
        nanoseconds(self.metadata.ctime(), self.metadata.ctime_nsec())
    }

    /// Whether nothing has written to it since it was opened.
    pub fn is_unchanged(&self) -> bool {
        let state = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
        self.file.metadata().is_ok_and(|now| state(&now) == state(&self.metadata))
    }
}

fn nanoseconds(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}

/// The last part of a path.
pub(super) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Undoes [`Name::from_bytes`](cupti_records::Name::from_bytes), if it may have escaped anything.
fn unescape(path: &str) -> Option<PathBuf> {
    let mut pieces = path.split("\\x");
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let byte = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| !byte.is_ascii()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"\\x".iter().chain(piece.as_bytes())),
        }
    }
    (bytes != path.as_bytes()).then(|| OsString::from_vec(bytes).into())
}
