//! Device-side marks and spans land inside their kernel, in Parquet and on the timeline.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use cupti_export_chrome::{Format, TimelineSink};
use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::{Collector, Record, pump};
use cupti_ring::SpanRecorder;
use cupti_safe::Session;
use serde_json::Value;

use super::kernels::{CheckKernels, grid};
use super::{open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

const LAUNCHES: usize = 10;
const BLOCKS: usize = 64;
const LABELS: usize = 3;
const WORK_NS: i64 = 50_000;

pub fn run(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (dataset, timeline) = (folder.path().join("trace"), folder.path().join("timeline.json"));
    let kernels = CheckKernels::load(&gpu.compiler, &gpu.context)?;
    let session = Session::builder()
        .sink(ParquetSink::create(&dataset)?)
        .sink(TimelineSink::create(&timeline, Format::Chrome)?)
        .start()?;

    let (producer, mut consumer) = open(gpu, waiting_config(1024))?;
    let mut recorder = SpanRecorder::new(&producer, session.feed().clone())?;
    for launch in 1..=LAUNCHES {
        // Time for the clocks to drift apart.
        thread::sleep(Duration::from_millis(60));
        let shape = grid(BLOCKS as u32, 1);
        // SAFETY: the producer lives.
        unsafe { kernels.timed(producer.stream(), shape, producer.ring(), WORK_NS as u64) }?;
        producer.synchronize()?;
        consumer.drain(|message| _ = recorder.record(message));
        if launch % 5 == 0 {
            recorder.flush(&consumer);
        }
    }
    check.equal("records lost", 0, session.finish()?.lost());
    in_parquet(check, &dataset)?;
    on_timeline(check, &timeline)
}

fn in_parquet(check: &mut Check, dataset: &Path) -> Result<()> {
    let stored = Collector::new();
    pump(Dataset::open(dataset)?, stored.clone())?;
    let (mut kernels, mut spans) = (Vec::new(), Vec::new());
    for record in stored.take() {
        match record {
            Record::Kernel(kernel) if kernel.name.starts_with("timed") => kernels.push(kernel.work),
            Record::DeviceSpan(span) => spans.push(span),
            _ => {}
        }
    }
    check.equal("Parquet: kernels", LAUNCHES, kernels.len());
    check.equal("Parquet: marks and spans", LAUNCHES * BLOCKS * LABELS, spans.len());

    let (mut leads, mut trails, mut complete) = (Vec::new(), Vec::new(), 0);
    for (kernel, spans) in kernels.iter().zip(spans.chunks(BLOCKS * LABELS)) {
        leads.extend(spans.iter().map(|it| it.span.start_ns() - kernel.span.start_ns()).min());
        trails.extend(spans.iter().map(|it| kernel.span.end_ns() - it.span.end_ns()).min());
        let own = spans.iter().filter(|it| it.device == kernel.device);
        let distinct = HashSet::<_>::from_iter(own.map(|it| (it.block, &it.label)));
        complete += usize::from(distinct.len() == BLOCKS * LABELS);
    }
    for (what, margins) in [("after its start", leads), ("before its end", trails)] {
        let inside = margins.iter().all(|&margin| margin >= 0);
        check.holds(format!("Parquet: ns {what}"), "none negative", format!("{margins:?}"), inside);
    }
    check.equal("Parquet: kernels with each label of each block", LAUNCHES, complete);
    let multiprocessors = HashSet::<_>::from_iter(spans.iter().map(|it| it.sm));
    check.at_least("Parquet: multiprocessors", 2, multiprocessors.len());

    let longest = |label: &str| {
        let durations = spans.iter().filter(|it| it.label == label).map(|it| it.span.duration_ns());
        durations.max().with_context(|| format!("nothing is labelled {label:?}"))
    };
    check.equal("Parquet: a mark's ns", 0, longest("begin")?);
    check.near("Parquet: the work's ns", WORK_NS as f64, longest("work")? as f64, 0.05);
    Ok(())
}

fn on_timeline(check: &mut Check, timeline: &Path) -> Result<()> {
    let document: Value = serde_json::from_slice(&fs::read(timeline)?)?;
    let events = document["traceEvents"].as_array().context("the timeline has no events")?;
    let of = |category| Vec::from_iter(events.iter().filter(|event| event["cat"] == category));
    let (kernels, spans) = (of("kernel"), of("device_span"));
    let bounds = |event: &Value| {
        let [start, length] = ["ts", "dur"].map(|key| event[key].as_f64().unwrap_or(0.0));
        (start, start + length)
    };
    let (mut within, mut nested) = (0, 0);
    for span in &spans {
        let encloses = |kernel: &&&Value| {
            let (outer, inner) = (bounds(kernel), bounds(span));
            kernel["pid"] == span["pid"] && outer.0 <= inner.0 && inner.1 <= outer.1
        };
        if let Some(kernel) = kernels.iter().find(encloses) {
            within += 1;
            nested += usize::from(kernel["tid"] == span["tid"]);
        }
    }
    check.equal("timeline: within a kernel's time", LAUNCHES * BLOCKS * LABELS, within);
    // A track has room for one block. The others are drawn below it, by multiprocessor.
    check.equal("timeline: nested on the kernel's track", LAUNCHES * LABELS, nested);
    Ok(())
}
