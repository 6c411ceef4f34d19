//! OTLP export: spans per second and peak memory, to a collector on 127.0.0.1 that keeps nothing.
//!
//! The CPU time is that of all threads, so it includes the sending and the collector's receiving.

use anyhow::Result;
use cupti_export_otlp::Protocol;
use cupti_export_otlp::test_collector::{Answer, TestCollector};
use cupti_records::pump;
use cuscope_benches::{Figure, Synthetic, measure, measure_source, peak_memory_bytes};

const RECORDS: u64 = 10_000_000;

fn main() -> Result<()> {
    let source = measure_source(Synthetic::records(RECORDS))?;
    for (name, protocol, trace_all) in [
        ("OTLP over HTTP, every span", Protocol::HttpProtobuf, true),
        ("OTLP over gRPC, every span", Protocol::Grpc, true),
        ("OTLP over HTTP, default sampling", Protocol::HttpProtobuf, false),
    ] {
        let collector = TestCollector::start(protocol)?;
        collector.answer(|_| Answer::Discard);
        let sink = collector.sink().offline(true).trace_all(trace_all).build()?;
        let monitor = sink.monitor();
        let (exported, cpu) = measure(|| pump(Synthetic::records(RECORDS), sink));
        exported?;
        let cpu = cpu.saturating_sub(source.cpu);
        if trace_all {
            Figure::rate(name, monitor.report().spans.delivered, "spans", cpu)
                .at_least(5e5)
                .print();
        } else {
            Figure::rate(name, source.records, "records", cpu).print();
        }
    }
    Figure::mebibytes("OTLP, peak for 10M records", peak_memory_bytes()).at_most(300.0).print();
    Ok(())
}
