//! `cuscope collect`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cupti_export_parquet::Dataset;
use cuscope::recording::{self, Keep};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::output::{say, say_retrying};
use super::record::flags;

/// Turn a job's spooled records into Parquet, if it ran without `cuscope record` or that was killed
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  eval \"$(cuscope record -o trace --print-env)\"
  python3 train.py
  cuscope collect trace")]
pub struct Args {
    /// The trace folder, which is the job's CUSCOPE_OUTPUT
    trace: PathBuf,

    /// Keep collecting until interrupted, for use beside a long job
    #[arg(short, long)]
    follow: bool,

    /// Keep only the newest data, up to a time such as 60s or a size such as 2GiB
    #[arg(long, value_name = "LIMIT", value_parser = flags::keep)]
    keep: Option<Keep>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stop = Arc::new(AtomicBool::new(!args.follow));
    if args.follow {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, stop.clone())?;
        }
    }
    recording::collect_and_tell(&args.trace, args.keep, &stop, say_retrying)?;
    anyhow::ensure!(
        Dataset::exists(&args.trace),
        "nothing has been spooled into {:?}; `cuscope record --print-env` shows what a job needs",
        args.trace
    );
    say(format_args!("the trace in {:?} is up to date", args.trace));
    Ok(ExitCode::SUCCESS)
}
