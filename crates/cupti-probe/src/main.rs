//! Checks that run real kernels on a GPU and compare the records with the truth.
#![allow(unsafe_code, reason = "the checks launch kernels and call the driver")]

mod check;
mod counters;
mod gpu;
mod ring;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::check::Checks;
use crate::gpu::Gpu;

/// Runs known work on a GPU, and compares what cuscope's crates see with the truth.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document instead of text
    #[arg(long, global = true)]
    json: bool,
    /// Run only the checks whose names contain one of these
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// The GPU's ordinal
    #[arg(long, global = true, default_value_t = 0)]
    device: usize,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Check hardware counters
    Counters(counters::Args),
    /// Check the message ring
    Ring(ring::Args),
}

fn run(cli: Cli) -> Result<()> {
    let gpu = Gpu::open(cli.device)?;
    let mut checks = Checks::new(cli.only, cli.json);
    match &cli.command {
        Command::Counters(args) => counters::run(args, &gpu, &mut checks)?,
        Command::Ring(args) => ring::run(args, &gpu, &mut checks)?,
    }
    checks.finish()
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cupti-probe: {error:#}");
            ExitCode::FAILURE
        }
    }
}
