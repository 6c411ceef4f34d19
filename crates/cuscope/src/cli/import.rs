//! `cuscope import`.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_import::Import;
use cupti_records::{Batch, Collector, Kind, Kinds, Needs, Record, Sink, Source, Summary, pump};

use super::progress;

const EXAMPLES: &str = "\
Examples:
  cuscope import trace.json.gz -o trace      a trace of torch.profiler
  cuscope import profiles/ -o trace          a folder with a file for each rank
  cuscope import report.sqlite -o trace      after `nsys export --type sqlite report.nsys-rep`";

/// Turn traces of torch.profiler or Nsight Systems into a Parquet dataset
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// JSON traces (plain or gzipped), SQLite exports, or folders that hold them
    #[arg(required = true, value_name = "FILE_OR_FOLDER")]
    inputs: Vec<PathBuf>,

    /// The folder for the dataset
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Add to the dataset that the folder holds, as when each rank imports its own file
    #[arg(long)]
    shared: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let output = args.output.display();
    if let Some(dataset) =
        args.inputs.iter().find(|path| Dataset::exists(path) && **path != args.output)
    {
        bail!("{} is a dataset already: report and export read it as it is", dataset.display());
    }
    if Dataset::exists(&args.output) && !args.shared {
        bail!("{output} already holds a trace; choose another folder, or add to it with --shared");
    }
    let mut import = Import::open(&args.inputs)?;
    let summary = copy(progress::show(&mut import, "Importing"), &args)?;

    let mut stderr = std::io::stderr().lock();
    for note in import.notes() {
        let level = if note.is_warning() { "warning" } else { "note" };
        writeln!(stderr, "cuscope: {level}: {note}")?;
    }
    writeln!(stderr, "Imported {} into {output}", contents(&summary))?;
    Ok(ExitCode::SUCCESS)
}

fn copy(mut source: impl Source, args: &Args) -> anyhow::Result<Summary> {
    // Every file has been read before the first record comes, so a bad one leaves no folder.
    let mut next = source.next_batch()?;
    while next.as_ref().is_some_and(|batch| batch.records.is_empty()) {
        next = source.next_batch()?;
    }
    if let Some(descriptions) = next.as_ref().filter(|_| Dataset::exists(&args.output)) {
        refuse_repeats(descriptions, &args.output)?;
    }
    let mut sink = ParquetSink::builder(&args.output).shared(args.shared).create()?;
    let mut summary = Summary::new();
    while let Some(batch) = next {
        sink.write(&batch)?;
        summary.write(&batch)?;
        next = source.next_batch()?;
    }
    sink.finish()?;
    Ok(summary)
}

/// A process's id comes from its file's contents, so one that the dataset has is a file imported before.
fn refuse_repeats(descriptions: &Batch, output: &Path) -> anyhow::Result<()> {
    let (mut dataset, known) = (Dataset::open(output)?, Collector::new());
    dataset.narrow(&Needs::only(Kinds::of(&[Kind::Process])));
    pump(dataset, known.clone())?;
    let processes = |records: &[Record]| -> HashSet<_> {
        records.iter().filter(|it| it.kind() == Kind::Process).map(Record::process).collect()
    };
    let is_new = processes(&known.take()).is_disjoint(&processes(&descriptions.records));
    ensure!(is_new, "{} has this trace already, and would count it twice", output.display());
    Ok(())
}

/// Such as `351 kernels, 1 copy of 2 processes`.
fn contents(summary: &Summary) -> String {
    let kinds = [
        (Kind::Kernel, "kernel", "kernels"),
        (Kind::GraphRun, "graph run", "graph runs"),
        (Kind::Memcpy, "copy", "copies"),
        (Kind::Memset, "set", "sets"),
        (Kind::ApiCall, "call", "calls"),
        (Kind::Range, "range", "ranges"),
        (Kind::Unfinished, "unfinished event", "unfinished events"),
    ];
    let counted = |(kind, one, many): (Kind, &str, &str)| match summary.count(kind) {
        1 => format!("1 {one}"),
        count => format!("{count} {many}"),
    };
    let shown =
        kinds.into_iter().filter(|(kind, ..)| *kind == Kind::Kernel || summary.count(*kind) > 0);
    let processes = counted((Kind::Process, "process", "processes"));
    format!("{} of {processes}", Vec::from_iter(shown.map(counted)).join(", "))
}
