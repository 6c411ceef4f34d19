//! Lets many timelines write to one temporary file, so that together they need only one file
//! descriptor.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::output::{Output, write_error};

#[derive(Clone, Debug)]
pub(crate) struct SharedFile(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    file: File,
    /// For each share, the start and the length of each of its pieces.
    pieces: Vec<Vec<(u64, usize)>>,
}

/// One timeline's part of a [`SharedFile`].
#[derive(Clone, Debug)]
pub(crate) struct Share {
    shared: SharedFile,
    index: usize,
    /// Where its bytes go in the end.
    path: PathBuf,
}

impl SharedFile {
    pub(crate) fn create_in(folder: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|error| write_error(folder, &error))?;
        Ok(Self(Arc::new(Mutex::new(State { file, pieces: Vec::new() }))))
    }

    pub(crate) fn share(&self, path: PathBuf) -> Share {
        let mut state = self.lock();
        state.pieces.push(Vec::new());
        Share { shared: self.clone(), index: state.pieces.len() - 1, path }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Share {
    /// Copies what was written to a file of its own.
    pub(crate) fn publish(&self) -> io::Result<()> {
        let (mut output, mut bytes) = (Output::file(&self.path)?, Vec::new());
        let State { file, pieces } = &mut *self.shared.lock();
        for (start, length) in std::mem::take(&mut pieces[self.index]) {
            bytes.resize(length, 0);
            let read = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut bytes));
            read.map_err(|error| write_error(&self.path, &error))?;
            output.write(&bytes)?;
        }
        output.finish()
    }
}

impl Write for Share {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let State { file, pieces } = &mut *self.shared.lock();
        let start = file.seek(SeekFrom::End(0)).and_then(|at| file.write_all(bytes).map(|()| at));
        pieces[self.index]
            .push((start.map_err(|error| write_error(&self.path, &error))?, bytes.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
