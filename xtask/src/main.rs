//! The workspace's build and maintenance commands.
#![forbid(unsafe_code)]

mod bench;
mod bundle;
mod demo;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::workspace::{cargo, root, run, target};

/// Builds, checks and packs cuscope.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Record a small workload (with no GPU, replay a real one) and print its report
    Demo {
        /// Where to leave the dataset and the timeline [default: target/demo]
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Build and run cupti-probe, which needs a GPU
    #[command(disable_help_flag = true)]
    Probe {
        /// Passed on to cupti-probe
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Put release builds in target/bundle, for a GPU machine that has no Rust
    Bundle,
    /// Put a tarball and a Python wheel in target/dist
    Dist,
    /// Generate the CUPTI bindings from NVIDIA's wheels
    Bindings {
        /// Change nothing, and fail if the committed bindings differ
        #[arg(long)]
        check: bool,
    },
    /// List each crate's public API in its public-api.txt
    Api {
        /// Change nothing, and fail if a listing differs
        #[arg(long)]
        check: bool,
        /// Only write rustdoc's JSON for the workspace in this folder, to target/doc
        #[arg(long, value_name = "DIR", conflicts_with = "check")]
        describe: Option<PathBuf>,
    },
    /// Run the benchmarks, and with a GPU also those of the ring
    Bench {
        /// Which ones, by their names in benches/src/bin [default: all]. Or `gpu` and arguments for
        /// benches/gpu/compare.py, which needs a GPU, nvcc and PyTorch
        #[arg(trailing_var_arg = true)]
        names: Vec<String>,
    },
    /// Run the tests, lints and checks that CI runs
    Ci {
        /// Which ones [default: all]
        names: Vec<String>,
    },
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Demo { output } => demo::run(output),
        Task::Probe { arguments } => run(workspace::probe()?.args(arguments)),
        Task::Bundle => bundle::run(),
        Task::Dist => {
            let (bundle, output) = (bundle::make()?, target().join("dist"));
            workspace::renew(&output)?;
            run(sibling("pack", "pack").arg(bundle).arg(output))
        }
        Task::Bindings { check } => {
            run(sibling("bindings", "bindgen").args(check.then_some("--check")))
        }
        Task::Api { describe: Some(folder), .. } => {
            run(sibling("api", "api").arg("--describe").arg(std::path::absolute(folder)?))
        }
        Task::Api { check, .. } => run(sibling("api", "api").args(check.then_some("--check"))),
        Task::Bench { names } => bench::run(names),
        Task::Ci { names } => run(Command::new(root().join(".ci/run")).args(names)),
    }
}

/// Builds and runs another of this package's programs, which needs `feature`.
fn sibling(program: &str, feature: &str) -> Command {
    let mut command = cargo();
    command.args(["run", "--quiet", "-p", "xtask", "--features", feature, "--bin", program, "--"]);
    command
}

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
