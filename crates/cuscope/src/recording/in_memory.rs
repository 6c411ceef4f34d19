//! Serves files to the traced processes from this process's memory. That is the fallback when every
//! folder could be changed by other users, or is mounted `noexec`.
//!
//! The files are sealed, so nobody can change them. Their paths lead through `/proc`, and so work only
//! for this user, and only while this process lives.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::os;

/// A path at which `content` can be read. Each name is stored once.
pub(super) fn offer(name: &str, content: &[u8]) -> io::Result<PathBuf> {
    static FILES: Mutex<BTreeMap<String, File>> = Mutex::new(BTreeMap::new());
    let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    let file = match files.entry(name.into()) {
        Entry::Occupied(stored) => stored.into_mut(),
        Entry::Vacant(free) => free.insert(os::sealed_file(name, content)?),
    };
    let process = Path::new("/proc").join(fs::read_link("/proc/self")?);
    Ok(process.join("fd").join(file.as_raw_fd().to_string()))
}

/// A ZIP archive of one file, which Python takes in place of a folder on its module path.
pub(super) fn archive(name: &str, content: &[u8]) -> Vec<u8> {
    let mut checksum = flate2::Crc::new();
    checksum.update(content);
    let size = (content.len() as u32).to_le_bytes();
    // The version needed, no flags, no compression, and midnight on 1 January 1980.
    let stored: &[u8] = &[10, 0, 0, 0, 0, 0, 0, 0, 0x21, 0];
    let name_size = (name.len() as u16).to_le_bytes();
    let about = [stored, &checksum.sum().to_le_bytes(), &size, &size, &name_size, &[0; 2]].concat();
    let file = [b"PK\x03\x04", &about[..], name.as_bytes(), content].concat();
    let index = [&b"PK\x01\x02\x0a\0"[..], &about, &[0; 14], name.as_bytes()].concat();
    let [index_size, index_start] = [index.len(), file.len()].map(|it| (it as u32).to_le_bytes());
    let end = [&b"PK\x05\x06\0\0\0\0\x01\0\x01\0"[..], &index_size, &index_start, &[0; 2]].concat();
    [file, index, end].concat()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    #[ignore = "needs Python; .ci/checks/recording runs it"]
    fn python_imports_from_an_archive_in_memory() {
        let path = offer("hook.zip", &archive("hook.py", b"print('imported')")).unwrap();
        let mut python = Command::new("python3");
        let output = python.args(["-c", "import hook"]).env("PYTHONPATH", path).output().unwrap();
        assert_eq!(output.stdout, b"imported\n", "{output:?}");
    }
}
