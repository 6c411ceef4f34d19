//! Puts the files that are embedded in this executable where a traced program can load them.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, path};

use super::{RecordError, in_memory, os};

const LIBRARY: &str = "libcupti_inject.so";
const LIBRARY_VARIABLE: &str = "CUSCOPE_INJECT_LIBRARY";
/// Empty in a development build. See build.rs.
static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcupti_inject.so"));

/// How long the path of a file must work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// For a job that this process runs. If no folder is safe, the file may be in our memory.
    ThisProcess,
    /// For a job that starts after this process has ended.
    Lasting,
}

/// The library that `CUDA_INJECTION64_PATH` must name.
///
/// It is the file that `CUSCOPE_INJECT_LIBRARY` names, or else the copy inside this executable,
/// unpacked into the user's cache. If no folder is safe from other users, it is served from this
/// process's memory, for as long as this process lives. A development build uses the library that
/// Cargo built beside the executable.
pub fn injected_library() -> Result<PathBuf, RecordError> {
    library(Lifetime::ThisProcess)
}

pub(super) fn library(lifetime: Lifetime) -> Result<PathBuf, RecordError> {
    if let Some(chosen) = env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
        let found = path::absolute(&chosen).ok().filter(|path| path.is_file());
        return found.ok_or_else(|| {
            RecordError::Library(format!("{LIBRARY_VARIABLE}: {chosen:?} is no file"))
        });
    }
    let executable = env::current_exe().unwrap_or_default();
    if !EMBEDDED.is_empty() {
        return unpack(&roots(), LIBRARY, EMBEDDED).or_else(|error| {
            // Whoever can change the copy beside this executable can change the executable.
            let beside = executable.with_file_name(LIBRARY);
            if fs::read(&beside).is_ok_and(|found| found == EMBEDDED) {
                return Ok(beside);
            }
            from_memory(lifetime, LIBRARY, EMBEDDED).ok_or(error)
        });
    }
    let folders = executable.ancestors().skip(1).take(2);
    let mut beside = folders.flat_map(|it| [it.join("deps").join(LIBRARY), it.join(LIBRARY)]);
    beside.find(|path| path.is_file()).ok_or_else(|| {
        RecordError::Library(format!(
            "this development build carries no {LIBRARY}; build with --release, or set {LIBRARY_VARIABLE}"
        ))
    })
}

/// An entry for Python's module path that holds only the module `name`.
pub(super) fn python_path(
    name: &str,
    source: &[u8],
    lifetime: Lifetime,
) -> Result<PathBuf, RecordError> {
    match unpack(&roots(), name, source) {
        Ok(module) => Ok(module.parent().unwrap_or(&module).into()),
        Err(error) => from_memory(lifetime, name, &in_memory::archive(name, source)).ok_or(error),
    }
}

fn from_memory(lifetime: Lifetime, name: &str, content: &[u8]) -> Option<PathBuf> {
    (lifetime == Lifetime::ThisProcess).then(|| in_memory::offer(name, content).ok())?
}

/// The folders to unpack into, the best first.
fn roots() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let temporary = [env::temp_dir(), "/var/tmp".into()];
    let temporary = temporary.map(|folder| folder.join(format!("cuscope-{}", os::user())));
    cache.map(|cache| cache.join("cuscope")).into_iter().chain(temporary).collect()
}

/// Stores `content` as `name`, alone in a folder that only this user can change.
///
/// It stays there, since a process that outlives the recorder may load it at any time.
fn unpack(roots: &[PathBuf], name: &str, content: &[u8]) -> Result<PathBuf, RecordError> {
    let mut failures = Vec::new();
    for root in roots {
        match unpack_into(root, name, content) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{root:?}: {error}")),
        }
    }
    Err(RecordError::Library(format!(
        "cannot unpack {name} ({}); set XDG_CACHE_HOME to a folder that only you can change, or \
         name a copy of the library in {LIBRARY_VARIABLE}",
        failures.join("; ")
    )))
}

fn unpack_into(root: &Path, name: &str, content: &[u8]) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    hasher.write(content);
    let folder = root.join(format!("{:016x}", hasher.finish()));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let folder = folder.canonicalize()?;
    for ancestor in folder.ancestors() {
        let about = fs::metadata(ancestor)?;
        // In a sticky folder such as /tmp, others can add entries but not replace ours.
        let is_sticky = about.mode() & 0o1000 != 0 && ancestor != folder;
        if ![0, os::user()].contains(&about.uid()) || about.mode() & 0o022 != 0 && !is_sticky {
            return Err(io::Error::other(format!("other users can change {ancestor:?}")));
        }
    }
    if !os::allows_code(&folder) {
        return Err(io::Error::other("it is mounted noexec"));
    }

    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|found| found == content) {
        // A rename leaves alone the copy that a running program may have mapped.
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(content)?;
        draft.persist(&path)?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn root_with_mode(mode: u32) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(&root, PermissionsExt::from_mode(mode)).unwrap();
        root
    }

    #[test]
    fn a_damaged_copy_is_replaced_and_each_version_has_its_own_path() {
        let root = root_with_mode(0o700);
        let path = unpack_into(root.path(), "lib.so", b"one").unwrap();
        fs::write(&path, "on").unwrap();
        assert_eq!(unpack_into(root.path(), "lib.so", b"one").unwrap(), path);
        assert_ne!(unpack_into(root.path(), "lib.so", b"two").unwrap(), path);
        assert_eq!(fs::read(path).unwrap(), b"one");
    }

    #[test]
    fn a_folder_that_others_can_change_is_refused() {
        let error = unpack_into(root_with_mode(0o777).path(), "lib.so", b"one").unwrap_err();
        assert!(error.to_string().starts_with("other users can change"), "{error}");
    }

    #[test]
    fn a_file_in_memory_is_read_by_other_processes_and_changed_by_none() {
        assert_eq!(from_memory(Lifetime::Lasting, "lib.so", b"one"), None);
        let path = from_memory(Lifetime::ThisProcess, "lib.so", b"one").unwrap();
        assert!(fs::write(&path, "two").is_err());
        assert_eq!(std::process::Command::new("cat").arg(path).output().unwrap().stdout, b"one");
    }
}
