//! How fast timelines are written, and in how much memory.

use std::io;

use cupti_export_chrome::{Format, TimelineSink};
use cuscope_benches::{Figure, Synthetic, measure_sink, peak_memory_bytes};

const RECORDS: u64 = 10_000_000;

fn main() -> anyhow::Result<()> {
    #[cfg(feature = "parquet")]
    if let Some(dataset) = std::env::args_os().nth(1) {
        return stored::export(dataset.as_ref());
    }
    for (name, format, target) in
        [("Chrome JSON", Format::Chrome, 2e6), ("Perfetto", Format::Perfetto, 3e6)]
    {
        let sink = || TimelineSink::new(io::sink(), format);
        let rate = |label: &str, records, sink: &mut TimelineSink| {
            let run = measure_sink(Synthetic::records(records).ranks(2), sink)?;
            anyhow::Ok(Figure::rate(format!("{name}{label}"), run.records, "records", run.cpu))
        };
        let mut ordered = sink().ordered(true);
        rate("", RECORDS, &mut ordered)?.at_least(target).print();
        rate(", as a live sink", RECORDS, &mut sink())?.print();
        rate(", with gzip", RECORDS / 10, &mut sink().ordered(true).gzip())?.print();
        let size = ordered.bytes() as f64 / RECORDS as f64;
        Figure::new(format!("{name}, size"), size, "bytes/record").print();
    }
    Figure::mebibytes("Timelines of 10M records, peak memory", peak_memory_bytes())
        .at_most(300.0)
        .print();
    #[cfg(feature = "parquet")]
    stored::run()?;
    Ok(())
}

/// Times the export together with reading a dataset, as `cuscope export` does it.
#[cfg(feature = "parquet")]
mod stored {
    use std::path::Path;
    use std::process::Command;

    use cupti_export_parquet::{Dataset, ParquetSink};
    use cupti_records::pump;
    use cuscope_benches::measure;

    use super::*;

    /// The export has a process of its own, so that its peak memory is its own too.
    pub fn run() -> anyhow::Result<()> {
        let dataset = tempfile::tempdir()?;
        pump(Synthetic::records(RECORDS).ranks(2), ParquetSink::create(dataset.path())?)?;
        let status = Command::new(std::env::current_exe()?).arg(dataset.path()).status()?;
        anyhow::ensure!(status.success(), "the export failed");
        Ok(())
    }

    pub fn export(dataset: &Path) -> anyhow::Result<()> {
        for (name, format) in [("Chrome JSON", Format::Chrome), ("Perfetto", Format::Perfetto)] {
            let sink = TimelineSink::new(io::sink(), format).ordered(true);
            let source = Dataset::open(dataset)?;
            let (exported, cpu) = measure(|| pump(source, sink));
            exported?;
            Figure::rate(format!("{name}, from a dataset"), RECORDS, "records", cpu).print();
        }
        let peak = Figure::mebibytes("Export of 10M records, peak memory", peak_memory_bytes());
        peak.at_most(300.0).print();
        Ok(())
    }
}
