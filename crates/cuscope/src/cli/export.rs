//! `cuscope export`: a trace, or part of it, as a timeline, a profile or OpenTelemetry data.

mod profile;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cupti_analysis::Query;
use cupti_export_chrome::{Format, RankFiles, TimelineSink};
use cupti_records::{Kind, LossCause, Sink, Source, Summary};

use super::output::{misuse, protect, say};
use super::{progress, select};

/// Write a trace as a timeline or a flame graph, or send it to an OpenTelemetry collector
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A dataset, or any file or folder that `import` reads
    trace: PathBuf,

    /// What to make of it
    #[arg(long, value_name = "FORMAT")]
    to: Target,

    /// The file to write, or a folder (ending in /) for one timeline a rank [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Compress, as a file name that ends in .gz does by itself
    #[arg(long)]
    gzip: bool,

    /// What the numbers of folded stacks are, and what pprof shows first [default: gpu]
    #[arg(long, value_name = "MEASURE")]
    weight: Option<profile::Weight>,

    #[command(flatten)]
    select: select::Args,

    #[cfg(feature = "otlp")]
    #[command(flatten)]
    otlp: super::otlp::Flags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// JSON like torch.profiler's, for Perfetto and HolisticTraceAnalysis
    Chrome,
    /// Perfetto's protobuf, which is smaller and opens faster
    Perfetto,
    /// GPU time, idle time and launches by call stack, for pprof
    Pprof,
    /// One of those as folded stacks, for flame graph tools
    Folded,
    /// Spans and metrics, sent to a collector
    #[cfg(feature = "otlp")]
    Otlp,
}

impl Args {
    /// The file or folder to write, or none for stdout.
    fn output(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    #[cfg(feature = "otlp")]
    if args.otlp.is_given() && args.to != Target::Otlp {
        misuse("--otlp goes with --to otlp");
    }
    if args.weight.is_some() && !matches!(args.to, Target::Pprof | Target::Folded) {
        misuse("--weight goes with --to pprof and --to folded");
    }
    match args.to {
        Target::Chrome => write_timeline(&args, Format::Chrome)?,
        Target::Perfetto => write_timeline(&args, Format::Perfetto)?,
        Target::Pprof | Target::Folded => profile::export(&args)?,
        #[cfg(feature = "otlp")]
        Target::Otlp => {
            if args.output.is_some() || args.gzip {
                misuse("--to otlp writes no file; name the collector with --otlp URL");
            }
            let sink = args.otlp.offline()?;
            // A collector puts these spans beside the host's others, which are on its clock.
            let mut source = open(&args, args.select.query().with_raw_clocks())?;
            let mut needs = cupti_records::Needs::ALL;
            needs.kinds = cupti_export_otlp::OtlpSink::KINDS;
            source.narrow(&needs);
            cupti_records::pump(source, sink)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn open(args: &Args, query: Query) -> anyhow::Result<impl Source> {
    let mut trace = progress::input(&args.trace, "Exporting");
    let part = query.part_for_records(&mut trace)?;
    part.notes().for_each(say);
    Ok(part.open(&mut trace)?)
}

fn write_timeline(args: &Args, format: Format) -> anyhow::Result<()> {
    let output = args.output();
    if output.is_none() && io::stdout().is_terminal() {
        misuse(&format!("name the file to write, as in -o timeline.{}", format.extension()));
    }
    let source = open(args, args.select.query())?;
    let (ordered, starts_late) = (source.is_ordered(), args.select.starts_late());
    if let Some(output) = output {
        protect(&args.trace, output)?;
    }
    let summary = match output {
        Some(path) if is_folder(path) => {
            let files =
                RankFiles::create(path, format)?.ordered(ordered).keep_early_samples(starts_late);
            let files = if args.gzip { files.gzip() } else { files };
            copy(source, files, RankFiles::largest_bytes, format)?
        }
        _ => {
            let sink = match output {
                Some(path) => TimelineSink::create(path, format)?,
                None => TimelineSink::new(io::stdout(), format),
            };
            let sink = if args.gzip { sink.gzip() } else { sink };
            copy(
                source,
                sink.ordered(ordered).keep_early_samples(starts_late),
                TimelineSink::bytes,
                format,
            )?
        }
    };
    if !summary.is_complete() {
        let is_known =
            summary.lost() > 0 || summary.losses().any(|it| it.0 != LossCause::Unverified);
        let verb = if is_known { "is" } else { "may be" };
        say(format!("the trace {verb} incomplete; see its track \"missing from this trace\""));
    }
    if let Some(path) = output {
        let kernels = cupti_analysis::units::count(summary.count(Kind::Kernel));
        let place = path.display();
        _ = writeln!(
            io::stderr(),
            "Wrote {place} (kernels: {kernels}). Open it at https://ui.perfetto.dev"
        );
    }
    Ok(())
}

/// Unlike `pump`, it leaves the sink unfinished after a failure, so that no file appears.
fn copy<S: Sink>(
    mut source: impl Source,
    mut sink: S,
    size: fn(&S) -> u64,
    format: Format,
) -> anyhow::Result<Summary> {
    let (mut summary, mut warned) = (Summary::new(), false);
    while let Some(batch) = source.next_batch()? {
        sink.write(&batch)?;
        summary.write(&batch)?;
        if let Some(warning) = size_warning(format, size(&sink)).filter(|_| !warned) {
            say(warning);
            warned = true;
        }
    }
    sink.finish()?;
    Ok(summary)
}

/// A browser tab has 2 to 4 GiB for a trace, and needs several times the size of the file.
fn size_warning(format: Format, bytes: u64) -> Option<String> {
    let (limit_mib, other) = match format {
        Format::Chrome => (1024, ", or use --to perfetto"),
        _ => (512, ""),
    };
    (bytes > limit_mib << 20).then(|| {
        format!(
            "this timeline has passed {limit_mib} MiB and is likely too big to open in a browser; \
             choose a part with --step, --from and --until, --range or --rank{other}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_too_big_to_open_gets_a_warning_with_a_remedy() {
        assert_eq!(size_warning(Format::Chrome, 600 << 20), None);
        assert!(size_warning(Format::Perfetto, 600 << 20).unwrap().contains("--step"));
        assert!(size_warning(Format::Chrome, 2 << 30).unwrap().contains("--to perfetto"));
    }
}
