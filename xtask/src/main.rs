//! The workspace's build and maintenance commands.
#![forbid(unsafe_code)]

mod bindings;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Builds, checks and packs cuscope.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate the CUPTI bindings from NVIDIA's wheels
    Bindings(bindings::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bindings(args) => bindings::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
