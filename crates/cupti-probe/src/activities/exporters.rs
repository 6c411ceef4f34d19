//! Reads back what each exporter wrote, and compares the totals.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cupti_export_chrome::{Format, TimelineSink};
use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::{Collector, Record, pump};
use serde_json::Value;

use super::trace::Trace;
use crate::check::Check;
use crate::gpu::Gpu;
use crate::workload;

/// The sums for one kind of record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Total {
    count: u64,
    duration_ns: i64,
    bytes: u64,
}

/// Totals by the timeline's name for each kind.
#[derive(Debug, Default)]
struct Totals(BTreeMap<String, Total>);

/// One session feeds every exporter, and all of them hold the same totals.
pub fn totals(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (dataset, timeline) = (folder.path().join("trace"), folder.path().join("timeline.json"));
    let builder = workload::session()
        .sink(ParquetSink::create(&dataset)?)
        .sink(TimelineSink::create(&timeline, Format::Chrome)?);
    let trace = Trace::with(builder, gpu, check, |session| workload::run(gpu, session))?;

    let stored = Collector::new();
    pump(Dataset::open(&dataset)?, stored.clone())?;
    let read_back =
        [("Parquet", Totals::of(&stored.take())), ("Chrome JSON", Totals::of_chrome(&timeline)?)];
    let recorded = Totals::of(&trace.records);
    check.equal("kinds recorded", 6, recorded.0.len());
    for (format, found) in read_back {
        for (kind, total) in &recorded.0 {
            check.equal(
                format!("{format}, {kind}"),
                *total,
                found.0.get(kind).copied().unwrap_or_default(),
            );
        }
    }
    Ok(())
}

impl Totals {
    fn add(&mut self, kind: &str, duration_ns: i64, bytes: u64) {
        let total = self.0.entry(kind.into()).or_default();
        total.count += 1;
        total.duration_ns += duration_ns;
        total.bytes += bytes;
    }

    fn of(records: &[Record]) -> Self {
        let mut totals = Self::default();
        for record in records {
            let (kind, bytes) = match record {
                Record::Kernel(_) => ("kernel", 0),
                Record::Memcpy(copy) => ("gpu_memcpy", copy.bytes),
                Record::Memset(set) => ("gpu_memset", set.bytes),
                Record::ApiCall(_) => ("cuda_driver", 0),
                Record::Synchronization(_) => ("cuda_sync", 0),
                Record::Range(_) => ("user_annotation", 0),
                _ => continue,
            };
            totals.add(kind, record.span().map_or(0, |span| span.duration_ns()), bytes);
        }
        totals
    }

    fn of_chrome(path: &Path) -> Result<Self> {
        let document: Value = serde_json::from_slice(&fs::read(path)?)?;
        let events = document["traceEvents"].as_array().context("the timeline has no events")?;
        let mut totals = Self::default();
        for event in events.iter().filter(|event| event["ph"] == "X") {
            let kind = event["cat"].as_str().context("an event has no category")?;
            let micros = event["dur"].as_f64().context("an event has no duration")?;
            totals.add(
                kind,
                (micros * 1e3).round() as i64,
                event["args"]["bytes"].as_u64().unwrap_or(0),
            );
        }
        Ok(totals)
    }
}
