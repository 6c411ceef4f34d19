//! The default report on a dataset: its speed, and how time and memory grow with the trace.
//!
//! Give it a dataset to measure that one alone.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use cupti_analysis::{Query, View};
use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::{StreamError, pump};
use cuscope_benches::{Figure, Synthetic, measure, peak_memory_bytes};

const LENGTHS: [u64; 2] = [5_000_000, 50_000_000];

fn main() -> anyhow::Result<()> {
    if let Some(dataset) = std::env::args_os().nth(1) {
        return report(Path::new(&dataset));
    }
    for kernels in LENGTHS {
        let folder = tempfile::tempdir()?;
        pump(Synthetic::kernels(kernels), ParquetSink::create(folder.path())?)?;
        // Report in a separate process, so that the peak memory excludes writing the dataset.
        let status = Command::new(std::env::current_exe()?).arg(folder.path()).status()?;
        ensure!(status.success(), "the report on {kernels} kernels failed");
    }
    Ok(())
}

fn report(dataset: &Path) -> anyhow::Result<()> {
    let mut millions = 0;
    for (name, views) in [("default report", View::DEFAULT), ("kernels view", &[View::Kernels])] {
        let began = Instant::now();
        let open = || Dataset::open(dataset).map_err(StreamError::new);
        let (report, cpu) = measure(|| Query::new(views).run(open));
        let wall = began.elapsed();
        let kernels = report.context(name)?.kernels.iter().map(|row| row.count).sum::<u64>();
        millions = kernels / 1_000_000;
        let name = format!("{name}, {millions}M kernels");
        Figure::rate(&name, kernels, "kernels", wall).at_least(5e6).print();
        Figure::rate(format!("{name}, in CPU time"), kernels, "kernels", cpu).print();
    }
    let name = format!("peak memory, {millions}M kernels");
    Figure::mebibytes(name, peak_memory_bytes()).at_most(500.0).print();
    Ok(())
}
