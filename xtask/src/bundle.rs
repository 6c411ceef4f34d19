//! Release builds of the three programs in one folder, with the benchmark that needs a GPU.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::workspace::{build, cargo, renew, root, target};

const INJECTED: &str = "libcupti_inject.so";
const MOST_BYTES: u64 = 48 << 20;

/// Builds the bundle and prints where it is.
pub fn run() -> Result<()> {
    println!("{}", make()?.display());
    Ok(())
}

/// Builds the bundle, and returns its folder.
pub fn make() -> Result<PathBuf> {
    let library = build(cargo().args(["build", "--release", "-p", "cupti-inject"]))?;
    let library = library.file(INJECTED)?;
    // Given the library, cuscope's build script embeds it instead of building another.
    let programs = build(
        cargo()
            .args(["build", "--release", "-p", "cuscope", "-p", "cupti-probe"])
            .env("CUSCOPE_INJECT_LIBRARY", library),
    )?;

    let folder = target().join("bundle");
    renew(&folder)?;
    let mut bytes = 0;
    for file in [programs.file("cuscope")?, programs.file("cupti-probe")?, library] {
        let copy = folder.join(file.file_name().context("a built file has no name")?);
        bytes +=
            fs::copy(file, &copy).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    bytes += copy_scripts(&root().join("benches/gpu"), &folder.join("gpu"))?;
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    ensure!(bytes < MOST_BYTES, "the bundle takes {mebibytes:.1} MiB, over {}", MOST_BYTES >> 20);
    eprintln!("The bundle takes {mebibytes:.1} MiB.");
    Ok(folder)
}

/// Copies a folder of scripts without their recordings and caches, and gives the size of the copy.
fn copy_scripts(from: &Path, to: &Path) -> Result<u64> {
    renew(to)?;
    let mut bytes = 0;
    for entry in fs::read_dir(from).with_context(|| format!("cannot list {}", from.display()))? {
        let entry = entry?;
        let (path, copy) = (entry.path(), to.join(entry.file_name()));
        if path.is_dir() && !path.ends_with("__pycache__") {
            bytes += copy_scripts(&path, &copy)?;
        } else if path.is_file() && path.extension().is_none_or(|it| it != "xz") {
            bytes += fs::copy(path, copy)?;
        }
    }
    Ok(bytes)
}
