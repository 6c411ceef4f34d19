//! Checks sampled counters against the traffic that the kernels are known to cause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};
use cupti_analysis::{View, analyze};
use cupti_counters::Sampler;
use cupti_records::{Collector, MemorySource, Record};
use cupti_safe::Session;

use super::work::{READS_MIB, Work};
use crate::check::Check;

const ROUNDS: u32 = 1000;

pub fn interleaved(work: &mut Work, check: &mut Check) -> Result<()> {
    let records = record(work)?;
    let reads = records.iter().filter_map(|record| match record {
        Record::CounterSample(sample) if sample.metric == "dram__bytes_read.sum" => Some(sample),
        _ => None,
    });
    let reads: Vec<_> = reads.collect();
    let truth = (READS_MIB.iter().sum::<usize>() << 20) as f64 * f64::from(ROUNDS);
    check.near("bytes read in all", truth, reads.iter().map(|sample| sample.value).sum(), 0.01);
    let gaps =
        reads.windows(2).filter(|pair| pair[1].span.start_ns() - pair[0].span.end_ns() > 1000);
    check.equal("gaps", 0, gaps.count());
    check.equal("losses", 0, records.iter().filter(|it| matches!(it, Record::Loss(_))).count());
    check.note("samples", reads.len());

    let report = analyze(MemorySource::new(records), &[View::Efficiency])?;
    for mib in READS_MIB {
        let name = format!("read<{mib}>");
        let row =
            report.efficiency.iter().find(|row| row.name.contains(&name)).context("no row")?;
        let found =
            row.dram_read_bytes_per_launch.with_context(|| format!("{name}: {:?}", row.note))?;
        let micros = row.total_ns / row.count as i64 / 1000;
        let tolerance = if micros >= 80 { 0.03 } else { 0.1 };
        check.near(
            format_args!("{name}, {micros} µs: bytes"),
            (mib << 20) as f64,
            found,
            tolerance,
        );
    }
    Ok(())
}

/// Traces and samples the interleaved workload.
fn record(work: &mut Work) -> Result<Vec<Record>> {
    let (records, stop) = (Collector::new(), AtomicBool::new(false));
    let device = cupti_counters::Gpu::current()?.ordinal();
    let session = Session::builder().sink(records.clone()).start()?;
    let sampler = Sampler::builder().devices([device]).start()?;
    thread::scope(|scope| {
        let sampling = scope.spawn(|| sampler.run(records.clone(), &stop));
        let worked = work.interleaved(ROUNDS).and_then(|()| work.wait());
        stop.store(true, Ordering::Relaxed);
        sampling.join().ok().context("the sampler panicked")??;
        worked
    })?;
    session.finish()?;
    Ok(records.take())
}
