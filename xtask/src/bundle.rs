//! Release builds of the three programs in one folder, with the benchmark that needs a GPU.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::workspace::{build, cargo, renew, root, target};

const INJECTED: &str = "libcupti_inject.so";
const MOST_BYTES: u64 = 40 << 20;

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
    let comparison = folder.join("gpu");
    renew(&comparison)?;
    for entry in fs::read_dir(root().join("benches/gpu")).context("cannot list benches/gpu")? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            bytes += fs::copy(entry.path(), comparison.join(entry.file_name()))?;
        }
    }
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    ensure!(bytes < MOST_BYTES, "the bundle takes {mebibytes:.1} MiB, over {}", MOST_BYTES >> 20);
    eprintln!("The bundle takes {mebibytes:.1} MiB.");
    Ok(folder)
}
