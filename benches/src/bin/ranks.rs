//! The default report on a job of thousands of ranks: whether it finds the one straggler, and how its
//! time and memory grow with the ranks and with the steps.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use cupti_analysis::{FindingKind, Query, View};
use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::StreamError;
use cuscope_benches::{Cluster, Figure, measure_sink, peak_memory_bytes};

/// Ranks and steps.
const JOBS: [(usize, u32); 4] = [(1024, 24), (4096, 6), (4096, 24), (4096, 96)];

fn main() -> anyhow::Result<()> {
    if let [_, dataset, ranks, steps, records] = &Vec::from_iter(std::env::args())[..] {
        let name = format!("{ranks} ranks, {steps} steps");
        return report(Path::new(dataset), &name, ranks.parse()?, records.parse()?);
    }
    for (ranks, steps) in JOBS {
        let folder = tempfile::tempdir()?;
        let sink = ParquetSink::create(folder.path())?;
        let records = measure_sink(Cluster::new(ranks, steps), sink)?.records;
        // Report in a separate process, so that the peak memory excludes writing the dataset.
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(folder.path())
            .args([ranks as u64, steps.into(), records].map(|it| it.to_string()));
        ensure!(command.status()?.success(), "the report on {ranks} ranks failed");
    }
    Ok(())
}

fn report(dataset: &Path, name: &str, ranks: usize, records: u64) -> anyhow::Result<()> {
    let began = Instant::now();
    let report =
        Query::new(View::DEFAULT).run(|| Dataset::open(dataset).map_err(StreamError::new))?;
    let time = began.elapsed();
    let finding = report.findings.iter().find(|it| it.kind == FindingKind::Straggler);
    let finding = finding.context("no straggler was found")?;
    let headline =
        format!("Straggler: rank {} keeps the others waiting", Cluster::straggler(ranks));
    ensure!(
        finding.headline == headline && finding.evidence.contains("kernels are slower"),
        "the wrong straggler or reason: {finding:#?}"
    );
    Figure::new(format!("{name}: length"), records as f64 / 1e6, "M records").print();
    Figure::rate(format!("{name}: default report"), records, "records", time).print();
    Figure::mebibytes(format!("{name}: peak memory"), peak_memory_bytes()).at_most(1024.0).print();
    Ok(())
}
