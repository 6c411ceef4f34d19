//! `cuscope ctl`.

use std::path::PathBuf;
use std::process::ExitCode;

use cuscope::recording::{self, Order};

use super::output::say;

/// Start, stop or snapshot the recording of a live job
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  cuscope record -o trace --paused -- python3 serve.py &
  cuscope ctl start trace; sleep 5; cuscope ctl stop trace
  cuscope report trace")]
pub struct Args {
    /// What to do. It is done when this command returns
    action: Action,

    /// The folder that the job is recorded into
    #[arg(default_value = "cuscope-trace")]
    trace: PathBuf,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Action {
    /// Trace from now on
    Start,
    /// Trace nothing from now on
    Stop,
    /// Save all so far, and name the unfinished kernels, which lose their times
    Snapshot,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (order, done) = match args.action {
        Action::Start => (Order::Start, "tracing"),
        Action::Stop => (Order::Stop, "paused"),
        Action::Snapshot => (Order::Snapshot, "saved"),
    };
    match recording::order(&args.trace, order)? {
        0 => say("no process of the job is using CUDA yet"),
        1 => say(format_args!("{done} 1 process")),
        processes => say(format_args!("{done} {processes} processes")),
    }
    Ok(ExitCode::SUCCESS)
}
