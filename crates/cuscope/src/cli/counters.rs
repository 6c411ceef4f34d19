//! `cuscope counters`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cupti_analysis::units::counted;
use cupti_analysis::{Cell, Column, CounterRow, Report, Table, Unit, View};
use cupti_counters::{Chip, Error, Gpu, Purpose};
use cupti_records::{Kind, LossCause};
use cupti_sys::{Driver, Search};
use cuscope::recording::{self, Recording, Settings};
use cuscope::render::{self, Style};

use super::metrics::{Format, resolve};
use super::output::say;
use super::record::{print_variables, report_problems, report_start_failure};

/// Run a command, and measure its kernels' hardware counters exactly by replaying each kernel
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cuscope counters --count 20 -- ./solver
  cuscope counters --metrics memory --kernel 'gemm|attention' --skip 100 --count 10 -- python3 train.py")]
pub struct Args {
    /// Metrics and presets (default, memory, occupancy, roofline). See `cuscope metrics`
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "default")]
    metrics: Vec<String>,

    /// Measure only the kernels whose demangled names match
    #[arg(long, value_name = "REGEX")]
    kernel: Option<regex_lite::Regex>,

    /// Skip the first N matching launches of each process
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,

    /// Measure only N launches in each process. The command keeps running
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Save the values of every measured launch in this trace folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// How to print the results, after the command's own output
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Run nothing, and print the environment variables that measure a job started in another way.
    /// Afterwards, run `cuscope collect DIR` and `cuscope report DIR --view counters`
    #[arg(long, requires = "output", conflicts_with_all = ["command", "format"])]
    print_env: bool,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    fn settings(&self, output: PathBuf) -> Settings {
        let mut settings = Settings::new(output);
        settings.replay_metrics = self.metrics.clone();
        settings.replay_kernel = self.kernel.as_ref().map(ToString::to_string);
        (settings.replay_skip, settings.replay_count) = (self.skip, self.count);
        // Tracing would add instructions to the kernels, and their times mean nothing under replay.
        settings.paused = true;
        settings
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.print_env {
        // The metrics are not checked, because the variables may be used on another machine.
        let output = args.output.clone().context("--print-env needs --output")?;
        return print_variables(args.settings(output), false);
    }
    let (program, arguments) = args.command.split_first().context("no command was given")?;
    let earlier_error = match passes(program, &args.metrics) {
        Ok(passes) => {
            say(format_args!("each kernel takes {}", counted(passes.into(), "pass", "passes")));
            None
        }
        // The command may have a CUPTI or a GPU that this process cannot see, so run it anyway. The
        // error is shown later if nothing was recorded.
        Err(error @ Error::Profiler(_)) => Some(error),
        Err(error) => {
            show_failure(Some(error), args.format).unwrap_or_else(say);
            return Ok(ExitCode::FAILURE);
        }
    };

    let mut command = Command::new(program);
    command.args(arguments);

    let scratch = args.output.is_none().then(tempfile::tempdir).transpose()?;
    let output =
        scratch.as_ref().map(|it| it.path().into()).or(args.output.clone()).unwrap_or_default();
    let recording =
        Recording::new(args.settings(output.clone())).on_problem(super::output::say_retrying);
    let outcome = match recording.relay_signals(true).run(command) {
        Ok(outcome) => outcome,
        Err(error) => return Ok(report_start_failure(error)),
    };
    let status = outcome.status;
    let (is_saved, was_set_up) =
        (outcome.unsaved.is_none(), outcome.summary.count(Kind::Metric) > 0);
    let shown = match report_problems(outcome, &output).then(|| read(&output)) {
        Some(Ok(report)) => show(&report, was_set_up, &args),
        Some(Err(error)) => {
            show_failure(Some(Error::Collection(format!("{error:#}"))), args.format)
        }
        None if is_saved => show_failure(earlier_error, args.format),
        None => {
            show_failure(Some(Error::Collection("the results were not saved".into())), args.format)
        }
    };
    shown.unwrap_or_else(say);
    // `end_as` may raise the command's fatal signal, and then no destructor runs.
    drop(scratch);
    Ok(recording::end_as(status))
}

/// Finds a wrong name or a lack of permission before the command runs, rather than minutes into it.
fn passes(program: &OsStr, metrics: &[String]) -> Result<u32, Error> {
    if let Ok(driver) = Driver::load() {
        _ = Search::for_program(program).load(Some(driver));
    }
    let chip = Chip::of(&Gpu::open(0)?, Purpose::Replay)?;
    Ok(resolve(&chip, metrics)?.passes())
}

fn read(trace: &Path) -> Result<Report> {
    Ok(cupti_analysis::analyze(cuscope::trace::open(trace)?, &[View::Counters])?)
}

/// Prints the results. `was_set_up` means that some launch matched, and its counters were
/// configured.
fn show(report: &Report, was_set_up: bool, args: &Args) -> io::Result<()> {
    let failures = failures(report);
    if report.counters.is_empty() {
        let filtered = args.kernel.is_some() || args.skip > 0;
        say(match failures.first().and_then(|detail| Error::split_detail(detail)) {
            Some((name, _)) => format!("no kernel was measured: {name}"),
            None if was_set_up => "the kernels have no value for these metrics".into(),
            None if filtered => "no kernel was measured; check --kernel and --skip".into(),
            None => "no kernel was measured".into(),
        });
    }
    print(&report.counters, &failures, args.format)?;
    render::caveats(report, &Style::for_terminal(), &mut io::stderr().lock())
}

/// Prints the failure of a run that left no results to read.
fn show_failure(error: Option<Error>, format: Format) -> io::Result<()> {
    let failure = error.map(|error| error.detail()).inspect(|detail| say(detail));
    print(&[], failure.as_slice(), format)
}

/// The [detail](Error::detail) of each counter failure. If there is neither a failure nor a value,
/// the trace's first loss is given as the likely reason.
fn failures(report: &Report) -> Vec<String> {
    let details = report.losses.iter().filter_map(|loss| loss.detail.as_deref());
    let named = details.filter(|detail| Error::split_detail(detail).is_some());
    let mut failures = Vec::from_iter(BTreeSet::from_iter(named).into_iter().map(String::from));
    if failures.is_empty() && report.counters.is_empty() {
        failures.extend(report.losses.first().map(|loss| {
            let why = loss.detail.as_deref().unwrap_or(loss.cause).into();
            let is_unavailable = loss.cause == LossCause::Unavailable.label();
            if is_unavailable { Error::Profiler(why) } else { Error::Collection(why) }.detail()
        }));
    }
    failures
}

/// In JSON and CSV, each failure is a row with no values. In a table it is left out, because it has
/// already been printed on stderr.
fn print(rows: &[CounterRow], failures: &[String], format: Format) -> io::Result<()> {
    let mut table = Table::of(View::Counters.name(), View::Counters.title(), rows);
    if format != Format::Table {
        let blank = vec![Cell::Empty; table.columns.len()];
        table.columns.extend([
            Column::new("error", None, Unit::Text, "The machine name of a failure."),
            Column::new("message", None, Unit::Text, "That failure in words."),
        ]);
        table.rows.iter_mut().for_each(|row| row.extend([Cell::Empty, Cell::Empty]));
        for (name, message) in failures.iter().filter_map(|detail| Error::split_detail(detail)) {
            table.rows.push([&blank[..], &[name.into(), message.into()]].concat());
        }
    } else if rows.is_empty() {
        return Ok(());
    }
    format.print(&table, &Style::for_terminal())
}
