//! Records the workload for other programs to read: as a raw capture, or as a dataset.

use std::path::Path;

use anyhow::Result;
use cupti_export_parquet::ParquetSink;
use cupti_records::{Collector, Kind, MemorySource, Record, Source, Summary, pump};
use cupti_safe::{CaptureReplay, SessionBuilder};

use crate::gpu::Gpu;
use crate::workload;

/// Saves the buffers that CUPTI delivers for the workload.
pub fn capture(gpu: &Gpu, file: &Path) -> Result<()> {
    let summary = trace(gpu, workload::session().capture(file))?;
    let kernels = summary.count(Kind::Kernel);
    eprintln!(
        "Captured {kernels} kernels in {}; {} records were lost.",
        file.display(),
        summary.lost()
    );
    Ok(())
}

/// Records the workload into a dataset in `folder`. If that cannot be done on a GPU, it decodes the
/// capture `fallback` instead.
pub fn record(gpu: Result<Gpu>, folder: &Path, fallback: Option<&Path>) -> Result<()> {
    let source: Box<dyn Source> = match (gpu.and_then(|gpu| live(&gpu)), fallback) {
        (Ok(records), _) => Box::new(MemorySource::new(records)),
        (Err(error), None) => return Err(error),
        (Err(error), Some(capture)) => {
            eprintln!("Cannot record live: {error:#}");
            eprintln!("Decoding the raw buffers of an earlier run instead: {}", capture.display());
            Box::new(CaptureReplay::open(capture)?)
        }
    };
    Ok(pump(source, ParquetSink::create(folder)?)?)
}

/// The records stay in memory until the end, so that a failed run leaves nothing in the dataset.
fn live(gpu: &Gpu) -> Result<Vec<Record>> {
    let collector = Collector::new();
    trace(gpu, workload::session().sink(collector.clone()))?;
    eprintln!("Recorded live on {}.", gpu.context.name()?);
    let mut records = collector.take();
    records.retain(|record| record.kind() != Kind::RangeOpened);
    Ok(records)
}

fn trace(gpu: &Gpu, builder: SessionBuilder) -> Result<Summary> {
    let session = builder.start()?;
    workload::run(gpu, &session)?;
    Ok(session.finish()?)
}
