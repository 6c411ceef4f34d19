//! How fast timelines are written, and in how much memory.

use std::io;

use cupti_export_chrome::{Format, TimelineSink};
use cuscope_benches::{Figure, Synthetic, measure_sink, peak_memory_bytes};

const RECORDS: u64 = 10_000_000;

fn main() -> anyhow::Result<()> {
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
    Ok(())
}
