//! Finds the separate file that holds a stripped binary's symbols and DWARF, where GDB would.

use std::ffi::OsStr;
use std::io::{self, BufReader, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ReadCache};

use super::binary::{Elf, build_id};
use super::files::RegularFile;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// The debug file of `elf`, which is at `path`. One left over from another build is passed over.
pub(super) fn find(elf: &Elf, path: &Path) -> Option<RegularFile> {
    let (id, link) = (build_id(elf), elf.gnu_debuglink().ok().flatten());
    let mut candidates: Vec<PathBuf> = Vec::new();
    if let Some((first, rest)) = id.as_ref().and_then(|id| id.split_at_checked(2)) {
        candidates.push(format!("{SYSTEM_FOLDER}/.build-id/{first}/{rest}.debug").into());
    }
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirror = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.into(), folder.join(".debug"), mirror];
        candidates.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    let mut files =
        candidates.iter().filter(|it| *it != path).filter_map(|it| RegularFile::open(it));
    files.find(|file| match id {
        Some(_) => Elf::parse(&ReadCache::new(&file.file)).is_ok_and(|it| build_id(&it) == id),
        None => link.is_some_and(|(_, expected)| checksum(file).is_ok_and(|it| it == expected)),
    })
}

fn checksum(file: &RegularFile) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(BufReader::new(&file.file));
    io::copy(&mut reader, &mut io::sink())?;
    (&file.file).rewind()?;
    Ok(reader.crc().sum())
}
