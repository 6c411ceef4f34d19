//! A file that stays open inside a program that may close any descriptor.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

/// A file that is written and closed only while its descriptor still leads to it.
///
/// A program that becomes a daemon closes all descriptors, ours included. The next file that it opens
/// reuses our number, and we must neither write to that file nor close it.
#[derive(Debug)]
pub(crate) struct CheckedFile {
    /// `None` only while it is being dropped.
    file: Option<File>,
    path: PathBuf,
    /// The device and the inode.
    identity: (u64, u64),
}

impl CheckedFile {
    /// Holds `file`, which is at `path`.
    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { identity: identity(&file)?, file: Some(file), path })
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.with(File::options().write(true), |file| file.write_all_at(bytes, offset))
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.with(File::options().append(true), |mut file| file.write_all(bytes))
    }

    /// Writes through the descriptor if that is still ours, and otherwise opens the file again.
    fn with(&self, how: &OpenOptions, write: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
        match self.file.as_ref().filter(|file| self.is_same_file(file)) {
            Some(file) => write(file),
            None => write(&how.open(&self.path)?),
        }
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.path.metadata()?.len())
    }

    fn is_same_file(&self, descriptor: &File) -> bool {
        identity(descriptor).is_ok_and(|found| found == self.identity)
    }
}

impl AsFd for CheckedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_ref().expect("it is not being dropped").as_fd()
    }
}

impl Drop for CheckedFile {
    fn drop(&mut self) {
        if let Some(reused) = self.file.take().filter(|file| !self.is_same_file(file)) {
            _ = reused.into_raw_fd();
        }
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|about| (about.dev(), about.ino()))
}
