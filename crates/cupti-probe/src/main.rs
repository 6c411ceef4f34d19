//! Checks that run real kernels on a GPU, and compare the records with the expected values.
#![allow(unsafe_code, reason = "the checks launch kernels and call the driver")]

mod activities;
mod check;
mod counters;
mod demo;
mod gpu;
mod known;
mod report;
mod ring;
#[cfg(test)]
mod sources;
#[cfg(feature = "otlp")]
mod tracing_span;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::check::Checks;
use crate::gpu::Gpu;

/// Runs known work on a GPU, and compares what cuscope's crates see with the truth.
///
/// With no command, reports what compiling, allocating, launching and copying cost.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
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
    /// Check the records of kernels, copies, waits, graphs and sessions
    Activities,
    /// Check hardware counters
    Counters(counters::Args),
    /// Check the message ring
    Ring(ring::Args),
    /// Save CUPTI's raw buffers for a small workload, to decode where there is no GPU
    Capture {
        /// The file to create
        file: PathBuf,
    },
    /// Record that workload as a dataset
    Demo {
        /// The dataset's folder
        folder: PathBuf,
        /// A capture to decode instead, if this machine cannot record
        #[arg(long, value_name = "FILE")]
        fallback: Option<PathBuf>,
    },
}

fn run(cli: Cli) -> Result<()> {
    let gpu = Gpu::open(cli.device);
    let mut checks = Checks::new(cli.only, cli.json);
    match &cli.command {
        None => return report::run(&gpu?, cli.json),
        Some(Command::Capture { file }) => return demo::capture(&gpu?, file),
        Some(Command::Demo { folder, fallback }) => {
            return demo::record(gpu, folder, fallback.as_deref());
        }
        Some(Command::Activities) => activities::run(&gpu?, &mut checks),
        Some(Command::Counters(args)) => counters::run(args, &gpu?, &mut checks)?,
        Some(Command::Ring(args)) => ring::run(args, &gpu?, &mut checks)?,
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
