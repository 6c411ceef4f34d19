//! Unpacks tar and zip archives into one temporary file. An entry's name is only used in messages,
//! and never as a path to write to.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cache::Unpacked;
use super::content::{self, Content, Format, HEAD_BYTES};
use super::{Input, folder};
use crate::scratch::{Scratch, Section};
use crate::{Error, Note, Remark};

const MAX_FILES: usize = 1 << 16;
/// A CI job's artifact is often a zip around a tgz.
const MAX_NESTING: u8 = 2;
/// How much is kept of a file that is not a trace, so that a message can name its format.
const IDENTIFYING_BYTES: usize = 4096;

pub fn unpack(
    archive: &Input,
    content: Content,
    bytes_read: &Arc<AtomicU64>,
) -> Result<Unpacked, Error> {
    if archive.archives >= MAX_NESTING {
        let reason = format!("archives nest deeper than the limit of {MAX_NESTING}");
        return Err(Error::not_a_trace(&archive.path, reason));
    }
    let (scratch, unpacked, datasets) = Default::default();
    let mut files =
        Unpacker { archive, bytes_read, scratch, unpacked, datasets, entries: 0, bytes: 0 };
    if content.format == Format::Zip { files.zip(content) } else { files.tar(content) }?;
    let Unpacker { mut unpacked, datasets, .. } = files;
    // A dataset's files lie in a folder for each table.
    unpacked
        .inputs
        .retain(|it| !it.path.ancestors().nth(2).is_some_and(|it| datasets.contains(it)));
    let remark =
        Remark::Skipped("it is a dataset; unpack the archive, and name that folder".into());
    unpacked.notes.extend(datasets.into_iter().map(|path| Note { path, remark: remark.clone() }));
    let archive_bytes = archive.size_on_disk(bytes_read.load(Relaxed));
    unpacked.inputs.iter_mut().for_each(|input| input.archive_bytes = archive_bytes);
    folder::choose(&mut unpacked.inputs, &mut unpacked.notes);
    Ok(unpacked)
}

struct Unpacker<'a> {
    archive: &'a Input,
    bytes_read: &'a Arc<AtomicU64>,
    scratch: Scratch,
    unpacked: Unpacked,
    datasets: BTreeSet<PathBuf>,
    /// How many entries and bytes have been read.
    entries: usize,
    bytes: u64,
}

impl Unpacker<'_> {
    fn tar(&mut self, content: Content) -> Result<(), Error> {
        let reading = Error::reading(&self.archive.path);
        let mut tar = tar::Archive::new(EndDetector { bytes: content.bytes, has_ended: false });
        let read = tar.entries().map_err(&reading)?.try_for_each(|entry| {
            let entry = entry.map_err(&reading)?;
            let kind = entry.header().entry_type();
            let is_file = kind.is_file() || kind.is_gnu_sparse() || kind.is_contiguous();
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            self.add(is_file.then_some(name), entry)
        });
        // A whole archive closes with blocks of zeros, at which reading stops.
        let mut rest = tar.into_inner();
        if rest.has_ended && matches!(read, Ok(()) | Err(Error::Read { .. })) {
            let path = self.archive.path.clone();
            self.unpacked.notes.push(Note { path, remark: Remark::ArchiveCutOff });
            return Ok(());
        }
        // Read to the end, because that is where the compression's checksum is.
        read.and_then(|()| io::copy(&mut rest, &mut io::sink()).map(drop).map_err(reading))
    }

    fn zip(&mut self, content: Content) -> Result<(), Error> {
        let path = &self.archive.path;
        let file = match content.is_on_disk {
            true => File::open(path).and_then(Section::whole).map_err(Error::reading(path))?,
            false => Scratch::default().append(|file| content::copy(path, content.bytes, file))?,
        };
        let unreadable = |error| Error::reading(path)(io::Error::other(error));
        let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|error| {
            let cause = format!("the zip archive is cut off or damaged ({error})");
            Error::reading(path)(io::Error::other(cause))
        })?;
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(unreadable)?;
            let name = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
            self.add(entry.is_file().then_some(name), entry)?;
        }
        Ok(())
    }

    /// Unpacks an entry. `name` is `None` if it is not a regular file.
    fn add(&mut self, name: Option<String>, entry: impl Read) -> Result<(), Error> {
        let archive = self.archive;
        self.entries += 1;
        if self.entries > MAX_FILES {
            let reason = format!("the archive has more entries than the limit of {MAX_FILES}");
            return Err(Error::not_a_trace(&archive.path, reason));
        }
        let Some(name) = name.and_then(|name| visible(Path::new(&name))) else { return Ok(()) };
        let table = name.parent().filter(|_| name.extension() == Some("parquet".as_ref()));
        if let Some(dataset) = table.filter(|it| it.ends_with("processes")).and_then(Path::parent) {
            self.datasets.insert(archive.path.join(dataset));
        }
        let (path, mut head) = (archive.path.join(name), Vec::new());
        let mut entry = archive.bounded(entry, self.bytes_read);
        entry.produced = self.bytes;
        entry.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::reading(&path))?;
        let is_wanted =
            content::may_hold_a_trace(&head) || path.extension() == Some("nsys-rep".as_ref());
        let section = self.scratch.append(|file| match is_wanted {
            true => content::copy(&path, head.chain(&mut entry), file),
            false => content::copy(&path, &head[..head.len().min(IDENTIFYING_BYTES)], file),
        })?;
        self.bytes = entry.produced;
        let archives = archive.archives + 1;
        self.unpacked.inputs.push(Input { path, archives, ..archive.replaced_by(section) });
        Ok(())
    }
}

/// `name` without a root or any `.` and `..`, or `None` if one of its components is hidden.
fn visible(name: &Path) -> Option<PathBuf> {
    let parts = name.components().filter(|part| matches!(part, Component::Normal(_)));
    Some(PathBuf::from_iter(parts)).filter(|name| !name.iter().any(folder::is_hidden))
}

/// Notes whether its reader has come to the end.
struct EndDetector<R> {
    bytes: R,
    has_ended: bool,
}

impl<R: Read> Read for EndDetector<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.has_ended |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}
