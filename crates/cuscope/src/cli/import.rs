//! `cuscope import`.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, bail, ensure};
use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_import::Import;
use cupti_records::{
    Batch, Collector, Kind, Kinds, Needs, Overhead, Process, Record, Sink, Source, StreamError,
    Summary, pump,
};

use super::output::say;
use super::progress;

const EXAMPLES: &str = "\
Examples:
  cuscope import trace.json.gz -o trace      a trace of torch.profiler
  cuscope import profiles/ -o trace          a folder with a file for each rank
  cuscope import report.nsys-rep -o trace    Nsight Systems, if `nsys` is on the PATH; else its .sqlite
  cuscope import /tmp/jax-trace -o trace     the folder given to JAX's profiler
  ssh gpu cat run.tgz | cuscope import - -o trace";

const BATCHES_AHEAD: usize = 4;
/// The prefix of an import's writer name, with which the names of its files start.
const WRITER: &str = "import-";
/// The message that a reader of the dataset gets until the import has finished.
const UNFINISHED: &str = "the import did not finish; unless it is still running, run it again";

/// Turn traces of torch.profiler, Nsight Systems or JAX into a Parquet dataset
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// JSON traces, Nsight Systems reports or their SQLite exports, plain or compressed. A folder
    /// or an archive of such files also works, and - reads standard input
    #[arg(required = true, value_name = "FILE_OR_FOLDER")]
    inputs: Vec<PathBuf>,

    /// The folder for the dataset
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Add to an existing dataset in the folder, as when each rank imports its own file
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
        refuse_others(&args.output, |_| true)?;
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
    let descriptions = next.as_ref().map_or(&[][..], |batch| &batch.records);
    let writer = writer_name(descriptions);
    let mut is_restart = false;
    if Dataset::exists(&args.output) {
        if !args.shared {
            refuse_others(&args.output, |other| other == writer)?;
        }
        is_restart = Dataset::writers(&args.output)?.get(&writer) == Some(&false);
        if !is_restart {
            refuse_repeats(descriptions, &args.output)?;
        }
    }
    let builder = ParquetSink::builder(&args.output).shared(args.shared);
    let mut sink = builder.restartable(writer, UNFINISHED).create()?;
    if is_restart {
        // The first attempt is gone now, but another import may have brought the same files since.
        refuse_repeats(descriptions, &args.output).inspect_err(|_| _ = sink.finish())?;
        let output = args.output.display();
        say(format!("{output} has an unfinished import of these files; starting it again"));
    }
    let summary = write_all(next, source, sink);
    summary.context("the import did not finish; fix the cause and run it again")
}

/// Writes `first` and the rest of `source`. One thread links the records while another encodes them.
fn write_all(
    first: Option<Batch>,
    mut source: impl Source,
    mut sink: ParquetSink,
) -> Result<Summary, StreamError> {
    let mut summary = Summary::new();
    let (to_writer, batches) = mpsc::sync_channel::<Batch>(BATCHES_AHEAD);
    // Batches come back to be dropped by the thread that allocated them, which is much faster.
    let (to_reader, written) = mpsc::channel();
    let mut sink = thread::scope(|scope| {
        let writer =
            thread::Builder::new().name("write".into()).spawn_scoped(scope, move || {
                for batch in batches {
                    sink.write(&batch)?;
                    _ = to_reader.send(batch);
                }
                Ok::<_, StreamError>(sink)
            })?;
        let (mut next, to_writer) = (first, to_writer);
        while let Some(batch) = next {
            summary.write(&batch)?;
            // If the writer has failed, joining it gives the reason.
            if to_writer.send(batch).is_err() {
                break;
            }
            written.try_iter().for_each(drop);
            next = source.next_batch()?;
        }
        drop(to_writer);
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    sink.finish()?;
    Ok(summary)
}

/// Fails unless every writer in `output` is an unfinished import that `may_restart` accepts.
fn refuse_others(output: &Path, may_restart: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let (writers, output) = (Dataset::writers(output)?, output.display());
    // An unfinished recording may be live, or have a spool that is still to be collected.
    if writers.iter().any(|(name, finished)| *finished || !name.starts_with(WRITER)) {
        bail!("{output} already holds a trace; choose another folder, or add to it with --shared");
    }
    ensure!(
        writers.keys().all(|writer| may_restart(writer)),
        "{output} already holds a trace, which did not finish; remove that folder or choose another"
    );
    Ok(())
}

/// The same files give the same name, by which a second attempt finds the first.
fn writer_name(descriptions: &[Record]) -> String {
    let hash = descriptions.iter().fold(0i64, |hash, record| match record {
        Record::Process(process) => hash.wrapping_add(process.id.0 ^ process.start_ns),
        _ => hash,
    });
    format!("{WRITER}{hash:016x}")
}

fn processes(records: &[Record]) -> impl Iterator<Item = &Process> {
    records.iter().filter_map(|it| if let Record::Process(it) = it { Some(it) } else { None })
}

/// Fails if the dataset in `output` already has one of these processes. A process counts as a
/// repeat in either of two cases:
///
/// - The dataset has its id. The id is derived from the file's contents.
/// - The dataset has a profiling window of the same machine, pid and rank that starts at the same
///   time.
fn refuse_repeats(descriptions: &[Record], output: &Path) -> anyhow::Result<()> {
    let (mut dataset, known) = (Dataset::open(output)?, Collector::new());
    dataset.narrow(&Needs::only(Kinds::of(&[Kind::Process, Kind::Overhead])));
    pump(dataset, known.clone())?;
    let known = known.take();
    let by_id: HashMap<_, _> = processes(&known).map(|it| (it.id, it)).collect();
    let window = |it: &Process, start_ns| (it.host.clone(), it.pid, it.rank, start_ns);
    let windows: HashSet<_> = (known.iter())
        .filter_map(|record| match record {
            Record::Process(it) => Some(window(it, it.start_ns)),
            Record::Overhead(off) if off.name == Overhead::TRACING_OFF => {
                Some(window(by_id.get(&off.process)?, off.span.end_ns()))
            }
            _ => None,
        })
        .collect();
    let is_known = |it: &Process| {
        by_id.contains_key(&it.id) || it.pid != 0 && windows.contains(&window(it, it.start_ns))
    };
    let is_new = !processes(descriptions).any(is_known);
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
