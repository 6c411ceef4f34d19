//! The numbered files that a writer's frames go to. Bytes once written are never changed.

use std::fs;
use std::io::{self, ErrorKind};

use crate::checked_file::CheckedFile;
use crate::files::{self, StreamFiles};

const SEGMENT_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct LimitReached(u64);

impl std::fmt::Display for LimitReached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the spool reached its limit of {} bytes before it was collected", self.0)
    }
}

impl std::error::Error for LimitReached {}

#[derive(Debug)]
pub(crate) struct Segments {
    pub files: StreamFiles,
    pub limit_bytes: u64,
    number: u64,
    /// The newest segment and its length, while more frames can be appended to it.
    open: Option<(CheckedFile, u64)>,
}

impl Segments {
    pub fn new(files: StreamFiles, limit_bytes: u64) -> Self {
        Self { files, limit_bytes, number: 0, open: None }
    }

    pub fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let full = SEGMENT_BYTES.min(self.limit_bytes / 8);
        let (file, length) = match self.open.take() {
            Some((file, length)) if length < full => (file, length),
            _ => (self.start_next()?, 0),
        };
        let outcome = file.append(frame);
        match &outcome {
            Ok(()) => self.open = Some((file, length + frame.len() as u64)),
            // Under `ulimit -f` the frame may still fit in a file of its own.
            Err(error) if error.kind() == ErrorKind::FileTooLarge && length > 0 => {
                return self.append(frame);
            }
            Err(_) if file.length().is_ok_and(|now| now == length) => {
                self.open = Some((file, length));
            }
            // After a partial write, nothing more is appended to this segment.
            Err(_) => {}
        }
        outcome
    }

    fn start_next(&mut self) -> io::Result<CheckedFile> {
        let size = |number| fs::metadata(self.files.segment(number)).map_or(0, |file| file.len());
        // The newest segment does not count: a reader can release it only once another follows.
        let waiting: u64 = self.files.segments()?.into_iter().rev().skip(1).map(size).sum();
        if waiting >= self.limit_bytes {
            return Err(io::Error::other(LimitReached(self.limit_bytes)));
        }
        if self.number == 0 {
            files::create_private_folder(&self.files.folder())?;
        }
        let path = self.files.segment(self.number + 1);
        let file = files::open_private(&path)?;
        self.number += 1;
        CheckedFile::new(file, path)
    }
}
