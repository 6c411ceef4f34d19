//! Where the workspace's files are, and how tasks run other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The repository's root.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// The folder for what tasks make.
pub fn target() -> PathBuf {
    root().join("target")
}

/// The Cargo that started this program, run from the root.
pub fn cargo() -> Command {
    command(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// A program that may run Cargo, run from the root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    // Remove the variables that describe xtask's own package. A build script that watches one of
    // them would run again.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Runs `command` to its end, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// The files that a build made.
#[derive(Debug)]
pub struct Built(Vec<PathBuf>);

/// Runs a `cargo build`. Cargo is asked where its output is, because settings can move it.
pub fn build(command: &mut Command) -> Result<Built> {
    command.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = command.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut files = Vec::new();
    for message in messages {
        let message = message.context("cannot read cargo's messages")?;
        let names = message["filenames"].as_array().into_iter().flatten();
        files.extend(names.filter_map(Value::as_str).map(PathBuf::from));
    }
    Ok(Built(files))
}

impl Built {
    /// The path of the file called `name`.
    pub fn file(&self, name: &str) -> Result<&Path> {
        let found = self.0.iter().rfind(|path| path.ends_with(name));
        found.map(PathBuf::as_path).with_context(|| format!("the build made no {name}"))
    }
}

/// Makes `folder` exist and be empty. It is only for folders under [`target`].
pub fn renew(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// A release build of `cupti-probe`, ready to run.
pub fn probe() -> Result<Command> {
    let built = build(cargo().args(["build", "--release", "-p", "cupti-probe"]))?;
    Ok(Command::new(built.file("cupti-probe")?))
}
