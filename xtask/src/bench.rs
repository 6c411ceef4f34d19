//! Runs the programs in `benches/src/bin`, one after another.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::bundle;
use crate::workspace::{self, build, cargo, root};

/// Runs the benchmarks called `names`, or all of them, and goes on after one fails.
///
/// The name `gpu` stands for the comparison with other profilers, and the rest are its arguments.
pub fn run(names: Vec<String>) -> Result<()> {
    if let Some(("gpu", arguments)) = names.split_first().map(|(name, rest)| (&**name, rest)) {
        let bundle = bundle::make()?;
        let mut compare = Command::new("python3");
        compare.arg(bundle.join("gpu/compare.py")).arg("--cuscope").arg(bundle.join("cuscope"));
        return workspace::run(compare.args(arguments));
    }
    let known = known()?;
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        bail!("there is no benchmark {unknown:?}; there are {} and gpu", known.join(", "));
    }
    let wants_all = names.is_empty();
    let names = if wants_all { known } else { names };

    // All are built first, so that no compiler competes with a measurement.
    let targets = names.iter().map(|name| format!("--bin={name}"));
    let built = build(cargo().args(["build", "--release", "-p", "cuscope-benches"]).args(targets))?;
    let mut runs = Vec::new();
    for name in &names {
        runs.push((name.as_str(), Command::new(built.file(name)?)));
    }
    if wants_all && Path::new("/dev/nvidiactl").exists() {
        let mut ring = workspace::probe()?;
        ring.args(["ring", "--only", "bench"]);
        runs.push(("the ring on the GPU", ring));
    }

    let mut failed = Vec::new();
    for (name, mut command) in runs {
        println!("== {name}");
        if let Err(error) = workspace::run(command.current_dir(root())) {
            eprintln!("xtask: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn known() -> Result<Vec<String>> {
    let folder = root().join("benches/src/bin");
    let mut names = Vec::new();
    for entry in
        fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "rs") || path.join("main.rs").exists() {
            names.extend(path.file_stem().map(|stem| stem.display().to_string()));
        }
    }
    names.sort();
    Ok(names)
}
