//! The files that wait to be read. An archive's files take its place when its turn comes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Content, FileCache, Format, Input, STANDARD_INPUT, archive, folder, nsight_report};
use crate::{Error, Note, Remark};

#[derive(Default)]
pub struct Queue {
    cache: FileCache,
    waiting: VecDeque<Input>,
    /// The archives that were found among other files. They are read last, and only if none of
    /// those other files is a trace.
    archives: VecDeque<Input>,
    /// Whether the current file came from `archives`.
    is_at_archive: bool,
    /// The traces found in each folder or archive that the user named.
    found: BTreeMap<PathBuf, Found>,
    bytes: u64,
    bytes_done: u64,
    /// How many bytes of the current file have been read.
    bytes_taken: Arc<AtomicU64>,
}

/// What a file has turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    NoTrace,
    /// A trace with no events, such as `[]`, which may well be some other kind of file.
    Empty,
    Trace,
}

#[derive(Default)]
struct Found {
    has_any: bool,
    /// The depths of nesting in archives at which traces were found.
    depths: BTreeSet<u8>,
    /// The folders that hold the traces. Folders inside an archive that is itself in a folder do
    /// not count.
    folders: BTreeSet<PathBuf>,
}

impl Queue {
    pub fn new(cache: &FileCache) -> Self {
        Self { cache: cache.clone(), ..Self::default() }
    }

    /// Adds the files that `path` stands for.
    pub fn add(&mut self, path: &Path, notes: &mut Vec<Note>) -> Result<(), Error> {
        let inputs = if path.as_os_str() == STANDARD_INPUT {
            vec![self.cache.standard_input()?]
        } else if path.is_dir() {
            let mut inputs = folder::list(path)?;
            if inputs.is_empty() {
                return Err(folder::no_traces(path, &[]));
            }
            folder::choose(&mut inputs, notes);
            self.found.entry(path.into()).or_default();
            inputs
        } else {
            let bytes = fs::metadata(path).map_err(Error::reading(path))?.len();
            vec![Input::file(path.into(), bytes, None)]
        };
        self.bytes += inputs.iter().map(|input| input.bytes).sum::<u64>();
        self.waiting.extend(inputs);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Input> {
        self.is_at_archive = self.waiting.is_empty();
        self.waiting.pop_front().or_else(|| self.archives.pop_front())
    }

    /// Opens the file that was popped last. Returns `None` if it was deferred, or replaced in the
    /// queue by the files that it unpacks to.
    pub fn open(&mut self, input: &Input, notes: &mut Vec<Note>) -> Result<Option<Content>, Error> {
        self.bytes_taken = Arc::default();
        let content = input.open(&self.bytes_taken)?;
        let unpacked = match (content.format, &input.folder) {
            (Format::Text | Format::Database, _) => return Ok(Some(content)),
            (Format::NsightReport, _) => {
                self.cache.get_or_make(input, || nsight_report::export(input, content))?
            }
            (_, Some(_)) if !self.is_at_archive => {
                self.bytes += input.bytes;
                self.archives.push_back(input.clone());
                return Ok(None);
            }
            (_, Some(folder)) if self.found[folder].depths.contains(&input.archives) => {
                let reason = "it is an archive beside traces; name it to read it";
                return Err(Error::not_a_trace(&input.path, reason));
            }
            (_, folder) => {
                self.found.entry(folder.as_ref().unwrap_or(&input.path).clone()).or_default();
                let unpack = || archive::unpack(input, content, &self.bytes_taken);
                self.cache.get_or_make(input, unpack)?
            }
        };
        notes.extend(unpacked.notes);
        for mut file in unpacked.inputs.into_iter().rev() {
            // An archive that the user named is the folder of its files.
            let is_packed = file.archives > input.archives;
            file.folder = input.folder.clone().or(is_packed.then(|| input.path.clone()));
            self.bytes += file.bytes;
            self.waiting.push_front(file);
        }
        Ok(None)
    }

    /// Notes that the current file has been dealt with.
    pub fn done(&mut self, input: &Input, outcome: Outcome) {
        self.bytes_done += input.bytes;
        let Some(named) = &input.folder else { return };
        let found = self.found.entry(named.clone()).or_default();
        found.has_any |= outcome != Outcome::NoTrace;
        if outcome == Outcome::Trace {
            found.depths.insert(input.archives);
            let counts = input.archives == u8::from(!named.is_dir());
            found.folders.extend(input.path.parent().filter(|_| counts).map(Into::into));
        }
    }

    /// Refuses a folder or an archive in which there was no trace.
    pub fn finish(&self, notes: &mut Vec<Note>) -> Result<(), Error> {
        for (path, found) in &self.found {
            if !found.has_any {
                return Err(folder::no_traces(path, notes));
            }
            if let count @ 2.. = found.folders.len() {
                notes.push(Note { path: path.clone(), remark: Remark::SeveralFolders(count) });
            }
        }
        Ok(())
    }

    /// The fraction of all bytes that is done. `current` is the file being read, with its reader's
    /// own progress if it reports any.
    pub fn progress(&self, current: Option<(&Input, Option<f64>)>) -> f64 {
        let current = current.map_or(0.0, |(input, share)| {
            let bytes_read = self.bytes_taken.load(Relaxed).min(input.bytes);
            share.map_or(bytes_read as f64, |share| share * input.bytes as f64)
        });
        (self.bytes_done as f64 + current) / self.bytes.max(1) as f64
    }
}
