//! Finds the files to import, and tells by its first bytes what each one is.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::ahead::Ahead;
use crate::gzip::Inflated;
use crate::{Error, Note};

const GZIP: &[u8] = b"\x1f\x8b";
const SQLITE: &[u8] = b"SQLite format 3\0";
const HEAD_BYTES: u64 = 1 << 16;

/// Files that people take for importable, with what to do instead.
const MISTAKES: &[(&[u8], &str)] = &[
    (
        b"NVIDIA Tegra Profiler",
        "it is an Nsight report; first run `nsys export --type sqlite` on it",
    ),
    (b"PAR1", "it is one Parquet file; name the dataset's folder instead"),
    (b"PK\x03\x04", "it is a zip archive; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; decompress it first"),
    (b"\xfd7zXZ", "it is compressed with xz; decompress it first"),
    (b"BZh", "it is compressed with bzip2; decompress it first"),
    (b"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull` first"),
    (b"\xff\xfe", "it is UTF-16 text; save it as UTF-8"),
    (b"\xfe\xff", "it is UTF-16 text; save it as UTF-8"),
];

#[derive(Debug)]
pub struct Input {
    pub path: PathBuf,
    pub bytes: u64,
    /// The folder that the user named, if the file was found in one.
    pub folder: Option<PathBuf>,
}

/// The files that `path` stands for: itself, or those directly in it that are not hidden.
pub fn list(path: &Path) -> Result<Vec<Input>, Error> {
    let metadata = fs::metadata(path).map_err(Error::reading(path))?;
    if !metadata.is_dir() {
        return Ok(vec![Input { path: path.into(), bytes: metadata.len(), folder: None }]);
    }
    let mut inputs = Vec::new();
    for entry in fs::read_dir(path).map_err(Error::reading(path))? {
        let entry = entry.map_err(Error::reading(path))?;
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if let Some(file) = fs::metadata(entry.path()).ok().filter(|it| it.is_file() && !hidden) {
            inputs.push(Input { path: entry.path(), bytes: file.len(), folder: Some(path.into()) });
        }
    }
    inputs.sort_by(|a, b| a.path.cmp(&b.path));
    if inputs.is_empty() { Err(no_traces(path, &[])) } else { Ok(inputs) }
}

/// The refusal of a folder in which every file, if it has any, was skipped with one of `notes`.
pub fn no_traces(folder: &Path, notes: &[Note]) -> Error {
    let reason = "the folder is no dataset, and no JSON trace or SQLite export lies directly in it";
    let skipped = notes.iter().filter(|note| note.path.parent() == Some(folder)).take(3);
    Error::not_a_trace(
        folder,
        skipped.fold(reason.to_owned(), |text, note| format!("{text}\n  {note}")),
    )
}

pub enum Content {
    Text(Box<dyn Read + Send>),
    Database,
}

impl Input {
    /// Opens the file, which may be a pipe. Adds the bytes taken from it to `taken`, and gives a
    /// hash of its first bytes too.
    pub fn open(&self, taken: &Arc<AtomicU64>) -> Result<(Content, u64), Error> {
        let file = File::open(&self.path).map_err(Error::reading(&self.path))?;
        let (mut head, mut rest) = self.split(Box::new(Counted(file, taken.clone())))?;
        let compressed = head.starts_with(GZIP);
        // A browser may gzip a download that was gzipped already.
        for _ in 0..2 {
            if head.starts_with(GZIP) {
                (head, rest) =
                    self.split(Box::new(Inflated::new(Cursor::new(head).chain(rest))))?;
            }
        }
        let refuse = |reason| Err(Error::not_a_trace(&self.path, reason));
        if let Some((_, advice)) = MISTAKES.iter().find(|(magic, _)| head.starts_with(magic)) {
            return refuse(*advice);
        }
        let hash = foldhash::quality::FixedState::default().hash_one(&head);
        match (head.starts_with(SQLITE), compressed) {
            (true, true) => refuse("it is a gzipped database; decompress it first"),
            (true, false) => Ok((Content::Database, hash)),
            (false, _) => {
                if compressed {
                    rest = Box::new(Ahead::new(rest).map_err(Error::reading(&self.path))?);
                }
                Ok((Content::Text(Box::new(Cursor::new(head).chain(rest))), hash))
            }
        }
    }

    fn split(
        &self,
        mut all: Box<dyn Read + Send>,
    ) -> Result<(Vec<u8>, Box<dyn Read + Send>), Error> {
        let mut head = Vec::new();
        all.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::reading(&self.path))?;
        Ok((head, all))
    }

    /// Whether its name is one that a profiler gives to a trace.
    pub fn is_named_like_a_trace(&self) -> bool {
        let name = self.path.to_string_lossy().to_ascii_lowercase();
        [".json", ".sqlite"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
    }

    /// The rank in a name such as `rank-3.json` or `job_rank3.sqlite`.
    pub fn rank_in_name(&self) -> Option<u32> {
        let name = self.path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let (before, after) = name.rsplit_once("rank")?;
        let digits = after.trim_start_matches(['-', '_']).split(|it: char| !it.is_ascii_digit());
        digits.into_iter().next()?.parse().ok().filter(|_| !before.ends_with(char::is_alphabetic))
    }
}

struct Counted(File, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
    }
}
