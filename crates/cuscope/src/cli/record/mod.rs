//! `cuscope record`.

mod devices;
pub(super) mod flags;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use cupti_analysis::LiveSummary;
use cupti_counters::Sampler;
use cupti_records::Kind;
use cupti_sys::{Driver, Search};
use cuscope::recording::{self, Keep, Outcome, RecordError, Recording, Settings};
use cuscope::render;

use super::output::say;
use super::shell;

/// Run a command, and record what it and its children do on the GPU
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cuscope record -- python3 train.py
  cuscope record -o trace --torch --sample -- python3 train.py
  cuscope record -o trace --keep 60s --hang-timeout 5m -- torchrun --nproc-per-node 8 train.py
  srun cuscope record -o trace --shared -- ./solver")]
pub struct Args {
    /// The trace folder [default: the first free of cuscope-trace, cuscope-trace-2, …]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// Allow other recordings in the same folder, such as those of a job's other ranks
    #[arg(long, requires = "output")]
    shared: bool,

    /// Keep only the newest data, up to a time such as 60s or a size such as 2GiB
    #[arg(long, value_name = "LIMIT", value_parser = flags::keep)]
    keep: Option<Keep>,

    /// Print no summary. Problems are still reported
    #[arg(short, long)]
    quiet: bool,

    /// Run nothing, and print the environment variables that trace a job started in another way.
    /// Afterwards, run `cuscope collect DIR`
    #[arg(long, requires = "output", conflicts_with_all = ["command", "keep", "shared"])]
    #[cfg_attr(feature = "otlp", arg(conflicts_with = "opentelemetry"))]
    print_env: bool,

    /// The command and its arguments
    #[arg(required_unless_present = "print_env", trailing_var_arg = true)]
    command: Vec<OsString>,

    /// Record PyTorch's operators and their input shapes
    #[arg(long, help_heading = flags::WHAT)]
    torch: bool,

    /// Sample the GPU's memory traffic and activity, for `report --view efficiency`
    #[arg(long, conflicts_with = "print_env", help_heading = flags::WHAT)]
    sample: bool,

    /// The time between the samples of --sample
    #[arg(long, value_name = "TIME", value_parser = flags::sample_interval, requires = "sample", help_heading = flags::WHAT)]
    sample_interval: Option<Duration>,

    /// Sample the instructions at which warps stall, for `report --view stalls`. Kernels then run
    /// one at a time
    #[arg(long, visible_alias = "stalls", conflicts_with = "sample", help_heading = flags::WHAT)]
    pc_sampling: bool,

    /// Do not read the GPUs' clocks, power, temperature and Xid errors
    #[arg(long, help_heading = flags::WHAT)]
    no_health: bool,

    /// The time between readings of the GPUs' clocks, power and temperature [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = flags::health_interval, conflicts_with_all = ["no_health", "print_env"], help_heading = flags::WHAT)]
    health_interval: Option<Duration>,

    #[command(flatten)]
    tracing: flags::Flags,

    #[cfg(feature = "otlp")]
    #[command(flatten)]
    otlp: super::otlp::Flags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let output = args.output.clone().unwrap_or_else(first_free_folder);
    let mut settings = args.tracing.settings(output.clone());
    settings.pc_sampling = args.pc_sampling;
    let Some((program, arguments)) = args.command.split_first() else {
        // The variables may be used on other machines, so ordinals are not turned into UUIDs.
        return print_variables(settings, args.torch);
    };
    let devices = devices::resolve(&mut settings)?;
    let mut command = Command::new(program);
    command.args(arguments);

    let summary = LiveSummary::new();
    let mut recording = Recording::new(settings)
        .sink(summary.clone())
        .shared(args.shared)
        .keep(args.keep)
        .torch(args.torch)
        .on_problem(super::output::say_retrying)
        .relay_signals(true);
    #[cfg(feature = "otlp")]
    if let Some(sink) = args.otlp.live()? {
        recording = recording.sink(sink);
    }
    if args.no_health || args.health_interval.is_some() {
        recording = recording.health(args.health_interval);
    }
    if args.sample {
        match start_sampler(&args, program, devices) {
            Ok(sampler) => recording = recording.sampler(sampler),
            Err(error) => say(format_args!("recording without samples: {error:#}")),
        }
    }
    let outcome = match recording.run(command) {
        Ok(outcome) => outcome,
        Err(error) => return Ok(report_start_failure(error)),
    };
    let (status, why_empty) = (outcome.status, args.tracing.why_empty(&outcome.summary));
    if report_problems(outcome, &output) {
        why_empty.into_iter().for_each(say);
        let report = summary.report();
        if args.quiet {
            report.warnings().iter().for_each(|warning| say(render::printable(warning)));
        } else {
            _ = render::summary(&report, &mut io::stderr());
            if args.keep.is_some() {
                say("that is of the whole run; with --keep the trace holds only its newest part");
            }
            let output = shell::word(&output);
            say(format_args!("the trace is in {output}; next: cuscope report {output}"));
        }
    }
    Ok(recording::end_as(status))
}

fn start_sampler(args: &Args, program: &OsStr, devices: Vec<u32>) -> anyhow::Result<Sampler> {
    // Load the program's own CUPTI first, so that the sampler uses the same one. If that fails, the
    // sampler reports it.
    _ = Search::for_program(program).load(Some(Driver::load()?));
    let interval = args.sample_interval.unwrap_or(Sampler::DEFAULT_INTERVAL);
    anyhow::ensure!(
        args.tracing.devices.is_empty() || !devices.is_empty(),
        "none of the GPUs that --devices names is visible here"
    );
    Ok(Sampler::builder().interval(interval).devices(devices).start()?)
}

/// Prints why the command could not be started, and returns the exit status that a shell would.
pub(super) fn report_start_failure(error: RecordError) -> ExitCode {
    let status = error.exit_status();
    say(format_args!("{:#}", anyhow::Error::new(error)));
    status.into()
}

/// Prints the recording's problems. Returns whether there is a trace to report on.
pub(super) fn report_problems(outcome: Outcome, output: &Path) -> bool {
    let output = shell::word(output);
    outcome.notes.iter().for_each(say);
    if let Some(error) = outcome.unsaved {
        say(format_args!(
            "{:#}. The records are in the spool: fix that, and run `cuscope collect {output}`",
            anyhow::Error::new(error)
        ));
        return false;
    }
    if outcome.survivors > 0 {
        say(format_args!(
            "traced processes outlive the command ({}); `cuscope collect {output}` adds the rest",
            outcome.survivors
        ));
    }
    let has_trace = outcome.summary.count(Kind::Process) > 0;
    if !has_trace {
        match Driver::load() {
            Ok(_) => say("nothing was recorded: the command never started CUDA"),
            Err(error) => say(format_args!("nothing was recorded: {error}")),
        }
    }
    has_trace
}

fn first_free_folder() -> PathBuf {
    let (mut folder, mut number) = (PathBuf::from("cuscope-trace"), 1);
    while folder.symlink_metadata().is_ok() {
        number += 1;
        folder = format!("cuscope-trace-{number}").into();
    }
    folder
}

/// Prints `export` and `unset` commands for a POSIX shell to evaluate.
pub(super) fn print_variables(mut settings: Settings, torch: bool) -> anyhow::Result<ExitCode> {
    settings.output = std::path::absolute(&settings.output)?;
    let mut out = io::stdout().lock();
    let mut variables = recording::environment(&settings, torch)?;
    for name in Settings::COUNTER_VARIABLES {
        if variables.iter().all(|(listed, _)| listed != name) {
            variables.push((name, None));
        }
    }
    for (name, value) in variables {
        let Some(value) = value else {
            // An earlier use of this command may have set it.
            if std::env::var_os(name).is_some() {
                writeln!(out, "unset {name}")?;
            }
            continue;
        };
        let pieces = Vec::from_iter(value.as_bytes().split(|byte| *byte == b'\''));
        write!(out, "export {name}='")?;
        out.write_all(&pieces.join(&br"'\''"[..]))?;
        writeln!(out, "'")?;
    }
    Ok(ExitCode::SUCCESS)
}
