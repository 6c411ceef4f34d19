//! Packs a bundle as a tarball, and has maturin make the wheel: `pack BUNDLE OUTPUT`.
//! `cargo xtask dist` runs it.
#![forbid(unsafe_code)]

mod glibc;
#[path = "../workspace.rs"]
#[allow(dead_code, reason = "the other tasks use the rest")]
mod workspace;

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use clap::Parser;
use flate2::Compression;
use flate2::write::GzEncoder;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Parser)]
struct Args {
    bundle: PathBuf,
    output: PathBuf,
    /// Cargo's profile for the Python module
    #[arg(long, default_value = "release")]
    profile: String,
}

/// A file to pack.
#[derive(Debug)]
struct Item {
    name: &'static str,
    bytes: Vec<u8>,
    mode: u32,
}

fn read<const N: usize>(folder: &Path, names: [&'static str; N], mode: u32) -> Result<Vec<Item>> {
    let item = |name| {
        let path = folder.join(name);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Item { name, bytes, mode })
    };
    names.into_iter().map(item).collect()
}

fn main() -> Result<()> {
    let Args { bundle, output, profile } = Args::parse();
    let (root, bundle) = (workspace::root(), absolute(bundle)?);
    let programs = read(&bundle, ["cuscope", "cupti-probe", "libcupti_inject.so"], 0o755)?;
    let texts = read(root, ["README.md", "LICENSE-MIT", "LICENSE-APACHE"], 0o644)?;
    let (major, minor) = glibc::oldest(&programs)?;

    let stem = format!("cuscope-{VERSION}-{ARCH}-linux");
    let tarball = output.join(format!("{stem}.tar.gz"));
    write_tarball(&tarball, &stem, programs.iter().chain(&texts))
        .with_context(|| format!("cannot write {}", tarball.display()))?;
    println!("{}", tarball.display());

    // maturin checks the Python module against this glibc version, but not the bundled executable.
    let options = format!("--profile {profile} --compatibility manylinux_{major}_{minor}");
    workspace::run(
        workspace::command("python3")
            .args(["-m", "pip", "wheel", "--no-deps", "--disable-pip-version-check", "--wheel-dir"])
            .args([absolute(output)?, root.join("crates/cuscope-python")])
            .env("MATURIN_PEP517_ARGS", options)
            .env("CUSCOPE_COMMAND", bundle.join("cuscope"))
            .env("CUSCOPE_INJECT_LIBRARY", bundle.join("libcupti_inject.so")),
    )?;
    eprintln!("Both run on glibc {major}.{minor} or later.");
    Ok(())
}

fn write_tarball<'a>(
    path: &Path,
    folder: &str,
    items: impl Iterator<Item = &'a Item>,
) -> Result<()> {
    let mut archive =
        tar::Builder::new(GzEncoder::new(File::create(path)?, Compression::default()));
    for item in items {
        let mut header = tar::Header::new_gnu();
        header.set_size(item.bytes.len() as u64);
        header.set_mode(item.mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(tar::DETERMINISTIC_TIMESTAMP);
        archive.append_data(&mut header, Path::new(folder).join(item.name), &*item.bytes)?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}
