//! `cuscope counters`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cupti_analysis::View;
use cupti_analysis::units::counted;
use cupti_counters::{Chip, Error, Gpu, MetricSet, Purpose};
use cupti_inject::Replay;
use cupti_sys::{Driver, Search};
use cuscope::recording::{self, Recording, Settings};
use cuscope::render::{self, Style};

use super::metrics::Format;
use super::record::{refuse, report_problems, say};

/// Run a command, and replay its kernels to read their hardware counters exactly
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cuscope counters --count 20 -- ./solver
  cuscope counters --metrics memory --kernel 'gemm|attention' --skip 100 --count 10 -- python3 train.py")]
pub struct Args {
    /// Metrics and presets (default, memory, occupancy, roofline). See `cuscope metrics`
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "default")]
    metrics: Vec<String>,

    /// Only the kernels whose demangled names match
    #[arg(long, value_name = "REGEX")]
    kernel: Option<regex_lite::Regex>,

    /// Let this many of those launches go by first, in each process
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,

    /// Measure only this many launches, in each process. The command runs on
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Keep each launch's values in this trace folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// How to print the results, after the command's own output
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no command was given")?;
    match passes(program, &args.metrics) {
        Ok(passes) => {
            say(format_args!("each kernel takes {}", counted(passes.into(), "pass", "passes")))
        }
        // The command may bring a CUPTI or a GPU that cannot be seen from here. If not, it says so.
        Err(Error::Profiler(_)) => {}
        Err(error) => return Err(error.into()),
    }

    let mut command = Command::new(program);
    let mut replay = Replay::default();
    (replay.metrics, replay.kernel) = (args.metrics.clone(), args.kernel.clone());
    (replay.skip, replay.count) = (args.skip, args.count);
    replay.apply(command.args(arguments));

    let scratch = args.output.is_none().then(tempfile::tempdir).transpose()?;
    let output =
        scratch.as_ref().map(|it| it.path().into()).or(args.output.clone()).unwrap_or_default();
    let mut settings = Settings::new(&output);
    // Tracing would add instructions to the kernels, and their times mean nothing under replay.
    settings.paused = true;
    let outcome = match Recording::new(settings).relay_signals(true).run(command) {
        Ok(outcome) => outcome,
        Err(error) => return Ok(refuse(error)),
    };
    let status = outcome.status;
    if report_problems(outcome, &output)
        && let Err(error) = show(&output, &args)
    {
        say(format_args!("{error:#}"));
    }
    // Ending as the command did may raise a signal, after which nothing is dropped.
    drop(scratch);
    Ok(recording::end_as(status))
}

/// Finds a wrong name or a lack of permission before the command runs, rather than minutes into it.
fn passes(program: &OsStr, metrics: &[String]) -> Result<u32, Error> {
    if let Ok(driver) = Driver::load() {
        _ = Search::for_program(program).load(Some(driver));
    }
    let chip = Chip::named(Gpu::open(0)?.chip_name(), Purpose::Replay)?;
    Ok(MetricSet::new(&chip, metrics)?.passes())
}

fn show(trace: &Path, args: &Args) -> Result<()> {
    let report = cupti_analysis::analyze(cuscope::trace::open(trace)?, &[View::Counters])?;
    let style = Style::for_terminal();
    if report.counters.is_empty() {
        let filtered = args.kernel.is_some() || args.skip > 0;
        say(format_args!(
            "no kernel was measured{}",
            if filtered { "; check --kernel and --skip" } else { "" }
        ));
    }
    if !report.counters.is_empty() || args.format != Format::Table {
        args.format.print(&report.table(View::Counters), &style)?;
    }
    Ok(render::caveats(&report, &style, &mut io::stderr().lock())?)
}
