//! The default report on the last minute of a day's recording, with the opening of the dataset.
//!
//! The day is a server's, which commits every 5 minutes. Its last 10 minutes have 10,000 records a
//! second, and the rest a twentieth of that. `--dense` gives all of it the full rate, which takes 4 GB.
//! Given the path of a dataset, it measures that dataset. Given a path that does not exist, it
//! writes the generated day there and keeps it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use cupti_analysis::Query;
use cupti_export_parquet::{Dataset, FooterCache, ParquetSink};
use cupti_records::select::Selection;
use cupti_records::specimens::decode_loop_with_stacks;
use cupti_records::{
    Batch, Direction, Memcpy, Name, Record, Sink, Span, StreamError, SyncKind, Synchronization,
};
use cuscope_benches::{Figure, measure};

const SECOND_NS: i64 = 1_000_000_000;
const DAY_NS: i64 = 86_400 * SECOND_NS;
const COMMIT_NS: i64 = 300 * SECOND_NS;
/// A step has about 800 records.
const DENSE_STEP_NS: i64 = 80_000_000;
const RUNS: usize = 9;

fn main() -> anyhow::Result<()> {
    let (flags, paths): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|it| it == "--dense");
    let scratch = tempfile::tempdir()?;
    let folder = paths.first().map_or_else(|| scratch.path().join("day"), PathBuf::from);
    if !folder.exists() {
        write_day(&folder, !flags.is_empty())?;
    }
    let tables = folder.read_dir()?.filter_map(|table| table.ok()?.path().read_dir().ok());
    Figure::new("the dataset", tables.flatten().count() as f64, "files").print();

    let query = Query::default().select(Selection::new().last(Duration::from_secs(60)));
    let (mut walls, mut cpus, mut kernels) = (Vec::new(), Vec::new(), 0);
    for _ in 0..RUNS {
        let (began, footers) = (Instant::now(), FooterCache::default());
        let open = || Ok::<_, StreamError>(Dataset::open(&folder)?.with_footers(&footers));
        let (report, cpu) = measure(|| query.run(open));
        kernels = report?.kernels.iter().map(|row| row.count).sum::<u64>();
        walls.push(began.elapsed());
        cpus.push(cpu);
    }
    ensure!(kernels > 0, "the last minute has no kernels");
    Figure::new("its last minute", kernels as f64, "kernels").print();
    Figure::new("default report, --last 60s", median_s(walls), "s").at_most(1.0).print();
    Figure::new("default report, --last 60s, in CPU time", median_s(cpus), "s").print();
    Ok(())
}

fn median_s(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

/// Spreads the steps of a decode loop over a day.
fn write_day(folder: &Path, is_dense: bool) -> anyhow::Result<()> {
    let mut sink = ParquetSink::builder(folder).roll_interval(Duration::MAX).create()?;
    let name = Name::new("execute_context_0(0)_generation_64(64)");
    let (mut step, mut origin_ns) = (Batch::default(), None);
    let (mut offset_ns, mut shift_ns, mut commit_ns) = (0, 0, COMMIT_NS);
    for mut record in decode_loop_with_stacks(1) {
        if let Record::Range(range) = &mut record {
            read_result(&mut step.records);
            sink.write(&step)?;
            step.records.clear();
            if offset_ns >= DAY_NS {
                break;
            } else if offset_ns >= commit_ns {
                sink.flush()?;
                commit_ns += COMMIT_NS;
            }
            let start_ns = range.span.start_ns();
            shift_ns = *origin_ns.get_or_insert(start_ns) + offset_ns - start_ns;
            let is_dense = is_dense || offset_ns >= DAY_NS - 2 * COMMIT_NS;
            offset_ns += DENSE_STEP_NS * if is_dense { 1 } else { 20 };
            range.name = name.clone();
        }
        record.shift(shift_ns);
        step.records.push(record);
    }
    Ok(sink.finish()?)
}

/// Ends a step with a copy to the host, and a wait for it.
fn read_result(step: &mut Vec<Record>) {
    let Some(mut work) = step.iter().rev().find_map(Record::work).cloned() else { return };
    work.span = Span::between(work.span.end_ns(), work.span.end_ns() + 2_000);
    let mut wait = Synchronization::new(work.process, work.span, SyncKind::Stream);
    wait.origin = work.origin.clone();
    step.extend([Memcpy::new(work, Direction::DeviceToHost, 512).into(), wait.into()]);
}
