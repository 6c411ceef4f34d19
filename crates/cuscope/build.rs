//! Provides the injected library that the executable carries, as `cargo install` installs no other.
//!
//! A release build compiles it with a second Cargo, unless `CUSCOPE_INJECT_LIBRARY` names one that
//! is built already. Other builds carry none, and use the one that Cargo leaves beside them.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PREBUILT: &str = "CUSCOPE_INJECT_LIBRARY";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    // Without the `record` feature there is no such dependency.
    let Some(sources) = env::var_os("DEP_CUPTI_INJECT_FOLDER") else { return Ok(()) };
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("Cargo sets OUT_DIR")?);

    let library = if let Some(path) = env::var_os(PREBUILT) {
        println!("cargo::rerun-if-changed={}", path.display());
        fs::read(&path).map_err(|error| format!("{PREBUILT}={}: {error}", path.display()))?
    } else if env::var("PROFILE")? == "release" && env::var_os("CLIPPY_ARGS").is_none() {
        build(sources.as_ref(), &out.join("build"))?
    } else {
        Vec::new()
    };
    Ok(fs::write(out.join("libcupti_inject.so"), library)?)
}

fn build(sources: &Path, target_dir: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let status = Command::new(env::var_os("CARGO").ok_or("Cargo sets CARGO")?)
        .args(["build", "--release", "--target", &target, "--manifest-path"])
        .arg(sources.join("Cargo.toml"))
        // The outer Cargo holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        // The library catches its panics, so that the traced program runs on.
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .env("CARGO_PROFILE_RELEASE_STRIP", "true")
        .status()?;
    if !status.success() {
        return Err(format!("cannot build cupti-inject: Cargo ended with {status}").into());
    }

    let library = target_dir.join(target).join("release/libcupti_inject.so");
    // Cargo lists the sources as a Make rule, in which a backslash escapes a space.
    let rule = fs::read_to_string(library.with_extension("d"))?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    Ok(fs::read(library)?)
}
