//! Lists each library's public API in its `public-api.txt`. `cargo xtask api` runs it.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[path = "../workspace.rs"]
#[allow(dead_code, reason = "the other tasks use the rest")]
mod workspace;

use workspace::{cargo, root, run, target};

const LISTING: &str = "public-api.txt";
/// Set for the copy of this program that Cargo runs as rustdoc.
const AS_RUSTDOC: &str = "XTASK_AS_RUSTDOC";

#[derive(Debug, Parser)]
struct Args {
    #[arg(long)]
    check: bool,
    #[arg(long)]
    describe: Option<PathBuf>,
}

fn main() -> Result<()> {
    if env::var_os(AS_RUSTDOC).is_some() {
        // JSON output is unstable. Unlocking it for all of Cargo would rebuild the dependencies.
        return run(Command::new("rustdoc")
            .args(env::args_os().skip(1))
            .env("RUSTC_BOOTSTRAP", "1"));
    }
    let Args { check, describe } = Args::parse();
    if let Some(workspace) = describe {
        return write_rustdoc_json(&workspace);
    }
    write_rustdoc_json(root())?;

    let mut same = true;
    for entry in fs::read_dir(root().join("crates"))? {
        let folder = entry?.path();
        if folder.join(LISTING).exists() {
            same &= compare(&folder, check).with_context(|| folder.display().to_string())?;
        }
    }
    ensure!(
        same || !check,
        "the public API differs from its listing. A line with `-` breaks users' programs. \
         To add those with `+`, run `cargo xtask api`"
    );
    Ok(())
}

/// Writes `target/doc/CRATE.json` for each library of `workspace`.
fn write_rustdoc_json(workspace: &Path) -> Result<()> {
    // Another workspace may have left files of the same names, which Cargo would take for current.
    for entry in fs::read_dir(target().join("doc")).into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "json") {
            fs::remove_file(path)?;
        }
    }
    run(cargo()
        .current_dir(workspace)
        .args(["doc", "--quiet", "--workspace", "--lib", "--all-features", "--no-deps"])
        .arg("--target-dir")
        .arg(target())
        .env("RUSTDOC", env::current_exe()?)
        .env("RUSTDOCFLAGS", "-Zunstable-options --output-format json")
        .env(AS_RUSTDOC, "1"))
}

/// Prints how a crate's API differs from its listing. Without `check`, it also rewrites the listing.
fn compare(folder: &Path, check: bool) -> Result<bool> {
    let name = folder.file_name().context("no name")?.display().to_string().replace('-', "_");
    let json = target().join(format!("doc/{name}.json"));
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let items = api.items().map(ToString::to_string).filter(|item| is_worth_listing(item));
    let found: String = items.map(|item| item + "\n").collect();

    let listed = fs::read_to_string(folder.join(LISTING))?;
    let [old, new] = [&listed, &found].map(|text| BTreeSet::from_iter(text.lines()));
    old.difference(&new).for_each(|line| println!("- {line}"));
    new.difference(&old).for_each(|line| println!("+ {line}"));
    if !check {
        fs::write(folder.join(LISTING), &found)?;
    }
    Ok(old == new)
}

/// Leaves out the lines that only repeat another line, or that no program would rely on.
fn is_worth_listing(item: &str) -> bool {
    const MARKERS: &[&str] =
        &["Freeze", "Unpin", "UnsafeUnpin", "UnwindSafe", "RefUnwindSafe", "StructuralPartialEq"];
    const DERIVED: &[&str] = &["clone", "cmp", "eq", "fmt", "hash", "partial_cmp"];
    let is_marker = MARKERS.iter().any(|name| item.contains(&format!("::{name} for ")));
    let is_derived =
        |name| ["(&self", "<__H"].iter().any(|it| item.contains(&format!("::{name}{it}")));
    // The generated bindings need no listing, because `cargo xtask bindings --check` checks them.
    let is_generated = ["cupti_sys::CU", "cupti_sys::cu"].iter().any(|it| item.contains(it))
        && !item.contains('(');
    !(is_marker || is_generated || DERIVED.iter().any(is_derived))
}
