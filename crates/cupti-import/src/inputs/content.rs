//! Opens a file, decompresses it, and detects its format from its first bytes.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Cursor, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs_io::DecodeReaderBytes;

use super::Input;
use super::ahead::ReadAhead;
use super::gzip::Inflated;
use crate::{Error, json, other_formats};

pub const HEAD_BYTES: u64 = 1 << 16;
/// The limit on decompression: a file may expand to this many bytes plus [`MAX_EXPANSION`] times
/// its size.
const FREE_BYTES: u64 = 256 << 20;
const MAX_EXPANSION: u64 = 2000;
/// A browser may gzip a download that was compressed already.
const MAX_COMPRESSIONS: usize = 3;
/// zstd's decoder keeps its whole window in memory. This allows windows of up to 1 GiB.
const MAX_WINDOW_BITS: u32 = 30;

type Bytes = Box<dyn Read + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Anything else. The JSON reader says so if it is no JSON.
    Text,
    Database,
    NsightReport,
    Tar,
    Zip,
}

impl Format {
    pub(super) fn of(head: &[u8]) -> Self {
        match head {
            _ if head.starts_with(b"SQLite format 3\0") => Self::Database,
            _ if head.starts_with(b"NVIDIA Tegra Profiler") => Self::NsightReport,
            // The first file of a zip archive, or the end of an empty one.
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar "))
                && head[..257].contains(&0) =>
            {
                Self::Tar
            }
            _ => Self::Text,
        }
    }

    pub fn is_archive(self) -> bool {
        matches!(self, Self::Tar | Self::Zip)
    }
}

/// A compression or text encoding that has to be undone to get at a file's content.
#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Gzip,
    Zstd,
    /// Holds the byte order mark to put in front, or nothing if the text has one.
    Utf16(&'static [u8]),
}

impl Coding {
    fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // A frame, or the skippable frame with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xff, 0xfe, 0, 0, ..] => return None,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Utf16(b""),
            [b'{' | b'[' | b' ' | b'\r' | b'\n', 0, 1..=0x7f, 0, ..] => Self::Utf16(b"\xff\xfe"),
            [0, b'{' | b'[' | b' ' | b'\r' | b'\n', 0, 1..=0x7f, ..] => Self::Utf16(b"\xfe\xff"),
            _ => return None,
        })
    }

    fn undo(self, bytes: Bytes) -> io::Result<Bytes> {
        Ok(match self {
            Self::Gzip => Box::new(Inflated::new(bytes)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(bytes)?;
                decoder.window_log_max(MAX_WINDOW_BITS)?;
                Box::new(AllowTruncation(decoder))
            }
            Self::Utf16(mark) => Box::new(DecodeReaderBytes::new(mark.chain(bytes))),
        })
    }
}

/// Whether a file that begins with `head` could be a trace, or contain one.
pub fn may_hold_a_trace(head: &[u8]) -> bool {
    let text = json::trim_start(head);
    Coding::of(head).is_some()
        || Format::of(head) != Format::Text
        || matches!(text, [] | [b'{' | b'[', ..])
}

/// An open file.
pub struct Content {
    pub format: Format,
    /// A hash of the content's first bytes, after decompression.
    pub hash: u64,
    /// Whether the content is exactly the regular file at the input's path, with no decompression
    /// or unpacking.
    pub is_on_disk: bool,
    pub bytes: Bytes,
}

impl Input {
    /// Opens the file, which may be a pipe. Counts the bytes taken from it in `bytes_read`.
    pub(super) fn open(&self, bytes_read: &Arc<AtomicU64>) -> Result<Content, Error> {
        let reading = Error::reading(&self.path);
        let file: Bytes = match &self.stored {
            Some(section) => Box::new(section.clone()),
            None => Box::new(File::open(&self.path).map_err(&reading)?),
        };
        let (mut head, mut bytes) =
            peek(Box::new(CountingReader(file, bytes_read.clone()))).map_err(&reading)?;
        let mut is_coded = false;
        for _ in 0..=MAX_COMPRESSIONS {
            let Some(coding) = Coding::of(&head) else { break };
            let decoded = self.bounded(coding.undo(bytes).map_err(&reading)?, bytes_read);
            ((head, bytes), is_coded) = (peek(Box::new(decoded)).map_err(&reading)?, true);
        }
        let mut format = Format::of(&head);
        if format == Format::Text {
            other_formats::refuse_by_head(&self.path, &head)?;
            if self.name().ends_with(".nsys-rep") && !may_hold_a_trace(&head) {
                format = Format::NsightReport;
            } else if is_coded {
                bytes = Box::new(ReadAhead::new(bytes).map_err(&reading)?);
            }
        }
        let hash = foldhash::quality::FixedState::default().hash_one(&head);
        let is_on_disk = !is_coded && self.stored.is_none() && self.path.is_file();
        Ok(Content { format, hash, is_on_disk, bytes })
    }

    /// The size of the file that the user has, of which `bytes_read` bytes have been read.
    pub(super) fn size_on_disk(&self, bytes_read: u64) -> u64 {
        if self.archives > 0 { self.archive_bytes } else { self.bytes.max(bytes_read) }
    }

    /// Wraps `expanded` in a reader that fails once it has produced too much for a file of this
    /// size.
    pub(super) fn bounded<R>(&self, expanded: R, bytes_read: &Arc<AtomicU64>) -> ExpansionLimit<R> {
        ExpansionLimit {
            expanded,
            produced: 0,
            input: self.clone(),
            bytes_read: bytes_read.clone(),
        }
    }
}

/// Returns the first bytes, and a reader that still yields all the bytes.
fn peek(mut all: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    all.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(all))))
}

/// Copies the content of the file at `path` to a temporary file. The error says whether reading or
/// writing failed.
pub fn copy(path: &Path, mut from: impl Read, to: &mut impl Write) -> Result<(), Error> {
    let mut buffer = vec![0; HEAD_BYTES as usize];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count]).map_err(Error::Scratch)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(Error::reading(path)(error)),
        }
    }
}

impl Content {
    /// Copies it to a temporary file, for a reader that needs a path.
    pub fn save(self, path: &Path, suffix: &str) -> Result<tempfile::TempPath, Error> {
        let mut file = tempfile::NamedTempFile::with_suffix(suffix).map_err(Error::Scratch)?;
        copy(path, self.bytes, &mut file)?;
        Ok(file.into_temp_path())
    }
}

struct CountingReader(Bytes, Arc<AtomicU64>);

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
    }
}

pub(super) struct ExpansionLimit<R> {
    expanded: R,
    /// How many bytes it has produced, including those of earlier readers that share its limit.
    pub produced: u64,
    input: Input,
    bytes_read: Arc<AtomicU64>,
}

impl<R: Read> Read for ExpansionLimit<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.expanded.read(buffer)?;
        self.produced += count as u64;
        let size = self.input.size_on_disk(self.bytes_read.load(Relaxed));
        if self.produced.saturating_sub(FREE_BYTES) > size.saturating_mul(MAX_EXPANSION) {
            return Err(io::Error::other(format!(
                "it expands past the limit of {} MiB plus {MAX_EXPANSION} times its size; \
                 if that is right, unpack it first",
                FREE_BYTES >> 20
            )));
        }
        Ok(count)
    }
}

/// Treats a truncated stream as one that ends early, as an uncompressed file would.
struct AllowTruncation<R>(R);

impl<R: Read> Read for AllowTruncation<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        }
    }
}
