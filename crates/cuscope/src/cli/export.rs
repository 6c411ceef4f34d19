//! `cuscope export`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use cupti_analysis::View;
use cuscope::Filters;
use cuscope::export::{Export, Target, Weight};
use cuscope::tables::TableReader;
use cuscope::trace::protect;

use super::output::{misuse, say};
use super::progress;

const PERFETTO: &str = "at https://ui.perfetto.dev";
const SPEEDSCOPE: &str = "at https://www.speedscope.app";
const DATA_FRAMES: &str = "with pandas, Polars or DuckDB";

/// Write a trace as a timeline, a flame graph or a table, or send it to an OpenTelemetry collector
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The trace: a cuscope trace folder, or any file or folder that `cuscope import` reads
    trace: PathBuf,

    /// The output format
    #[arg(long, value_name = "FORMAT")]
    to: Format,

    /// The file to write. A folder (ending in /) gets one timeline for each rank [default: stdout]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Compress with gzip. A file name that ends in .gz has the same effect
    #[arg(long)]
    gzip: bool,

    /// What folded stacks measure, and which measure pprof shows first [default: gpu]
    #[arg(long, value_name = "MEASURE")]
    weight: Option<Weight>,

    /// The view to write as Parquet. `report --list-views` lists them
    #[arg(long, value_name = "NAME", value_parser = super::report::views(), hide_possible_values = true)]
    view: Option<View>,

    /// The table of records to write as Parquet, such as kernels, ranges or range_paths
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(TableReader::names()))]
    #[arg(hide_possible_values = true, conflicts_with = "view")]
    table: Option<String>,

    #[command(flatten)]
    select: Filters,

    #[cfg(feature = "otlp")]
    #[command(flatten)]
    otlp: super::otlp::Flags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// JSON like torch.profiler's, for Perfetto and HolisticTraceAnalysis
    Chrome,
    /// Perfetto's protobuf, which is smaller and opens faster
    Perfetto,
    /// GPU time, idle time and launches by call stack, for pprof
    Pprof,
    /// One measure (see --weight) as folded stacks, for flame graph tools
    Folded,
    /// One view or table as a Parquet file with typed columns
    Parquet,
    /// Spans and metrics, sent to a collector
    #[cfg(feature = "otlp")]
    Otlp,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    #[cfg(feature = "otlp")]
    if args.otlp.is_given() && args.to != Format::Otlp {
        misuse("--otlp goes with --to otlp");
    }
    if args.weight.is_some() && !matches!(args.to, Format::Pprof | Format::Folded) {
        misuse("--weight goes with --to pprof and --to folded");
    }
    if (args.view.is_some() || args.table.is_some()) && args.to != Format::Parquet {
        misuse("--view and --table go with --to parquet");
    }
    let (trace, weight) =
        (progress::input(&args.trace, "Exporting"), args.weight.unwrap_or_default());
    // Each format has a file name to suggest, and a viewer that opens it.
    let (target, name, viewer) = match (args.to, args.view, args.table) {
        (Format::Chrome, ..) => (Target::Chrome, "timeline.json", PERFETTO),
        (Format::Perfetto, ..) => (Target::Perfetto, "timeline.pftrace", PERFETTO),
        (Format::Pprof, ..) => (Target::Pprof(weight), "profile.gz", "with go tool pprof"),
        (Format::Folded, ..) => (Target::Folded(weight), "profile.gz", SPEEDSCOPE),
        (Format::Parquet, Some(view), _) => (Target::View(view), "view.parquet", DATA_FRAMES),
        (Format::Parquet, _, Some(table)) => (Target::Table(table), "table.parquet", DATA_FRAMES),
        (Format::Parquet, ..) => misuse(
            "say what the file is to hold, with --view or --table; `cuscope import` makes a whole dataset",
        ),
        #[cfg(feature = "otlp")]
        (Format::Otlp, ..) => {
            if args.output.is_some() || args.gzip {
                misuse("--to otlp writes no file; name the collector with --otlp URL");
            }
            let kinds = cupti_export_otlp::OtlpSink::KINDS;
            cuscope::export::send(args.otlp.offline()?, kinds, &args.select, trace, |it| say(it))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    let output = args.output.filter(|path| path != Path::new("-"));
    let is_text = args.to == Format::Folded && !args.gzip;
    match &output {
        Some(output) => protect(&args.trace, output)?,
        None if !is_text && io::stdout().is_terminal() => {
            misuse(&format!("name the file to write, as in -o {name}"))
        }
        None => {}
    }
    let export = Export::new(target, output.clone()).gzip(args.gzip);
    let amount = export.run(&args.select, trace, |note| say(note))?;
    if let Some(path) = output {
        _ = writeln!(io::stderr(), "Wrote {} ({amount}). Open it {viewer}", path.display());
    }
    Ok(ExitCode::SUCCESS)
}
