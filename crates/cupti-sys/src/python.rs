//! Where a Python program keeps its packages, and so NVIDIA's wheels.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::search::entries;

/// The module path of `program`, if it is Python or a script that names Python in its first line.
pub(crate) fn module_path(program: &OsStr) -> Vec<PathBuf> {
    const PRINT: &str = "import os, sys; os.write(1, os.fsencode('\\0'.join(sys.path)))";
    let ask = |python| Command::new(python).args(["-c", PRINT]).stdin(Stdio::null()).output().ok();
    let Some(output) = interpreter(program).and_then(ask) else { return Vec::new() };
    let folders = output.stdout.split(|&byte| byte == 0).filter(|folder| !folder.is_empty());
    folders.map(|folder| OsStr::from_bytes(folder).into()).collect()
}

fn interpreter(program: &OsStr) -> Option<PathBuf> {
    let program = on_path(Path::new(program))?;
    if is_python(&program) {
        return Some(program);
    }
    let mut head = Vec::new();
    File::open(program).ok()?.take(256).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).map(|w| Path::new(OsStr::from_bytes(w)));
    on_path(words.find(|word| is_python(word))?)
}

/// Whether the file is called `python`, `python3`, `python3.13t` or the like.
fn is_python(path: &Path) -> bool {
    let suffix = path.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    suffix.is_some_and(|s| s.trim_end_matches('t').chars().all(|c| c.is_ascii_digit() || c == '.'))
}

fn on_path(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.to_owned());
    }
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// The folder of packages that `file` was installed in.
pub(crate) fn site_packages_of(file: &Path) -> Option<&Path> {
    file.ancestors().find(|dir| dir.ends_with("site-packages") || dir.ends_with("dist-packages"))
}

/// The package folders that the environment names, for a process that has loaded no package yet.
pub(crate) fn packages_in_environment() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::var_os("PYTHONPATH").iter().flat_map(env::split_paths).collect();
    for prefix in ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os) {
        let pythons = entries(&Path::new(&prefix).join("lib")).filter(|dir| is_python(dir));
        folders.extend(pythons.map(|python| python.join("site-packages")));
    }
    folders
}
