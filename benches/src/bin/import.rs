//! How fast a trace is imported: the one named, or else a synthetic timeline of about 500 MB.

use cupti_export_chrome::{Format, TimelineSink};
use cupti_export_parquet::ParquetSink;
use cupti_import::Import;
use cupti_records::{Summary, pump};
use cuscope_benches::{Figure, Synthetic, measure, peak_memory_bytes};

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let named = std::env::args_os().nth(1).map(Into::into);
    let path = named.clone().unwrap_or(folder.path().join("trace.json"));
    if named.is_none() {
        let timeline = TimelineSink::create(&path, Format::Chrome)?.ordered(true);
        pump(Synthetic::records(1_400_000), timeline)?;
    }
    let bytes = path.metadata()?.len();

    let import = Import::open([&path])?;
    let (read, cpu) = measure(|| pump(import, Summary::new()));
    read?;
    Figure::rate("read, sort and link", bytes, "bytes", cpu).print();

    let (import, sink) = (Import::open([&path])?, ParquetSink::create(folder.path().join("out"))?);
    let (written, cpu) = measure(|| pump(import, sink));
    written?;
    Figure::rate("the same, into a dataset", bytes, "bytes", cpu).print();
    Figure::mebibytes("peak memory", peak_memory_bytes()).print();
    Ok(())
}
