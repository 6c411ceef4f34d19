//! The command line. Each subcommand has a module with its `Args` and its `run`.

#[cfg(feature = "record")]
mod collect;
mod completions;
#[cfg(feature = "record")]
mod counters;
#[cfg(feature = "record")]
mod ctl;
mod diff;
#[cfg(feature = "record")]
mod doctor;
mod export;
mod import;
#[cfg(all(test, feature = "record", feature = "otlp"))]
mod listing;
#[cfg(feature = "record")]
mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
pub mod output;
mod progress;
#[cfg(feature = "record")]
mod record;
mod report;
#[cfg(feature = "record")]
mod shell;

use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  cuscope record -o trace -- python3 train.py
  cuscope report trace
  cuscope export trace --to perfetto -o timeline.pftrace
  cuscope report torch-profile.json.gz";

/// See what a CUDA program does on the GPU.
#[derive(Debug, clap::Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    #[cfg(feature = "record")]
    Record(Box<record::Args>),
    Report(Box<report::Args>),
    Export(Box<export::Args>),
    Import(Box<import::Args>),
    Diff(Box<diff::Args>),
    #[cfg(feature = "record")]
    Counters(Box<counters::Args>),
    #[cfg(feature = "record")]
    Metrics(Box<metrics::Args>),
    #[cfg(feature = "record")]
    Ctl(Box<ctl::Args>),
    #[cfg(feature = "record")]
    Collect(Box<collect::Args>),
    #[cfg(feature = "record")]
    Doctor(Box<doctor::Args>),
    Completions(Box<completions::Args>),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            #[cfg(feature = "record")]
            Command::Record(args) => record::run(*args),
            Command::Report(args) => report::run(*args),
            Command::Export(args) => export::run(*args),
            Command::Import(args) => import::run(*args),
            Command::Diff(args) => diff::run(*args),
            #[cfg(feature = "record")]
            Command::Counters(args) => counters::run(*args),
            #[cfg(feature = "record")]
            Command::Metrics(args) => metrics::run(*args),
            #[cfg(feature = "record")]
            Command::Ctl(args) => ctl::run(*args),
            #[cfg(feature = "record")]
            Command::Collect(args) => collect::run(*args),
            #[cfg(feature = "record")]
            Command::Doctor(args) => doctor::run(*args),
            Command::Completions(args) => completions::run(*args),
        }
    }
}
