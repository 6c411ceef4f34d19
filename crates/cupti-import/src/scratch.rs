//! Temporary files that have no name, so that none is left behind however the program ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Error;

/// A temporary file that is made when it is first needed, and only grows.
#[derive(Debug, Default)]
pub struct Scratch(Option<Arc<Mutex<File>>>);

impl Scratch {
    /// Calls `write` to append to the file, and returns the section that it wrote.
    pub fn append(
        &mut self,
        write: impl FnOnce(&mut File) -> Result<(), Error>,
    ) -> Result<Section, Error> {
        let file = match &self.0 {
            Some(file) => file,
            None => self.0.insert(Arc::new(tempfile::tempfile().map_err(Error::Scratch)?.into())),
        };
        let mut locked = lock(file);
        let start = locked.seek(SeekFrom::End(0)).map_err(Error::Scratch)?;
        write(&mut locked)?;
        let length = locked.stream_position().map_err(Error::Scratch)? - start;
        Ok(Section { file: file.clone(), start, length, at: 0 })
    }
}

/// A byte range of a file. Each clone has its own read position.
#[derive(Clone, Debug)]
pub struct Section {
    file: Arc<Mutex<File>>,
    pub start: u64,
    pub length: u64,
    at: u64,
}

impl Section {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: Arc::new(file.into()), start: 0, at: 0 })
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(left) = self.length.checked_sub(self.at) else { return Ok(0) };
        let mut file = lock(&self.file);
        file.seek(SeekFrom::Start(self.start + self.at))?;
        let count = (&*file).take(left).read(buffer)?;
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for Section {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

fn lock(file: &Mutex<File>) -> MutexGuard<'_, File> {
    file.lock().unwrap_or_else(PoisonError::into_inner)
}
