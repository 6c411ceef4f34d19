//! Checks the counters measured by replay against what the kernels are known to do.

use std::thread;

use anyhow::{Context, Result, bail};
use cupti_counters::{Error, LaunchReplay, Measurement, ReplayCollector};
use cupti_records::{Feed, ProcessId, Record};
use cupti_safe::Session;

use super::work::{COPY_BYTES, COPY_WARPS, FMA_INSTRUCTIONS, TENSOR_INSTRUCTIONS, Work};
use crate::check::Check;

const READ: &str = "dram__bytes_read.sum";
const WRITTEN: &str = "dram__bytes_write.sum";
const INSTRUCTIONS: &str = "smsp__inst_executed.sum";
const LOADS: &str = "smsp__inst_executed_op_global_ld.sum";
const TENSOR: &str = "sm__inst_executed_pipe_tensor.sum";

/// The metric must be within 1% of `truth`.
fn expect(check: &mut Check, range: &Measurement, metric: &str, truth: u64) -> Result<()> {
    let found = range.get(metric).with_context(|| format!("{} has no {metric}", range.name))?;
    let name = range.name.split('(').next().unwrap_or_default();
    check.near(format_args!("{name}: {metric}"), truth as f64, found, 0.01);
    Ok(())
}

pub fn kernels(work: &mut Work, check: &mut Check) -> Result<()> {
    let metrics = ["default", READ, WRITTEN, INSTRUCTIONS, LOADS, TENSOR];
    let mut collector = ReplayCollector::builder("known").metrics(metrics).per_kernel().build()?;
    let found = collector.measure(|_| work.known())?;
    let [copy, fma, tensor] = &found[..] else { bail!("{} kernels instead of 3", found.len()) };
    check.equal("first kernel", "copy(float4 const*, float4*)", &copy.name);
    expect(check, copy, READ, COPY_BYTES as u64)?;
    expect(check, copy, WRITTEN, COPY_BYTES as u64)?;
    expect(check, copy, LOADS, COPY_WARPS as u64)?;
    expect(check, fma, INSTRUCTIONS, FMA_INSTRUCTIONS)?;
    expect(check, tensor, TENSOR, TENSOR_INSTRUCTIONS)?;
    check.at_least("copy: memory, % of peak", Some(70.0), copy.get("gpu_memory_peak_pct"));
    check.at_least("fma_loop: SM, % of peak", Some(70.0), fma.get("gpu_sm_peak_pct"));
    check.at_most("fma_loop: tensor pipe, %", Some(0.1), fma.get("gpu_tensor_active_pct"));
    check.at_least("tensor_loop: tensor pipe, %", Some(5.0), tensor.get("gpu_tensor_active_pct"));
    check.note("passes", copy.passes);
    Ok(())
}

/// These metrics come from instructions that CUPTI adds to the kernel, not from the hardware.
pub fn roofline(work: &mut Work, check: &mut Check) -> Result<()> {
    let metrics = ["memory", "occupancy", "roofline"];
    let mut collector = ReplayCollector::builder("fma").metrics(metrics).per_kernel().build()?;
    let found = &collector.measure(|_| work.fma())?[0];
    check.equal(
        "metrics with a value",
        collector.metrics().metrics().len(),
        found.readings().count(),
    );
    expect(
        check,
        found,
        "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum",
        32 * FMA_INSTRUCTIONS,
    )
}

pub fn user_range(work: &mut Work, check: &mut Check) -> Result<()> {
    let mut collector = ReplayCollector::new("copies", ["default", READ])?;
    for copies in [1, 3] {
        let mut passes = 0;
        loop {
            collector.begin()?;
            (0..copies).try_for_each(|_| work.copy())?;
            passes += 1;
            if collector.end()? {
                break;
            }
        }
        check.equal("passes", collector.metrics().passes(), passes);
        expect(check, &collector.decode()?[0], READ, copies * COPY_BYTES as u64)?;
    }
    Ok(())
}

pub fn nested(work: &mut Work, check: &mut Check) -> Result<()> {
    let mut collector =
        ReplayCollector::builder("step").metrics([READ, TENSOR]).nested(1).build()?;
    let found = collector.measure(|pass| {
        work.copy()?;
        pass.range("copy", |_| work.copy())?;
        pass.range("tensor", |_| work.tensor())
    })?;
    let names: Vec<_> = found.iter().map(|range| range.name.as_str()).collect();
    check.equal("ranges", vec!["step", "step/copy", "step/tensor"], names);
    let [step, copy, tensor] = &found[..] else { return Ok(()) };
    expect(check, step, READ, 2 * COPY_BYTES as u64)?;
    expect(check, copy, READ, COPY_BYTES as u64)?;
    expect(check, tensor, TENSOR, TENSOR_INSTRUCTIONS)
}

pub fn two_collectors(work: &mut Work, check: &mut Check) -> Result<()> {
    let (mut a, mut b) = (ReplayCollector::new("a", [READ])?, ReplayCollector::new("b", [TENSOR])?);
    let found = a.measure(|_| {
        let refusal = b.begin().err();
        let name = refusal.as_ref().map(Error::machine_name);
        check.equal("beginning out of turn", Some("gpu_counter_profiler_error"), name);
        work.copy()
    })?;
    expect(check, &found[0], READ, COPY_BYTES as u64)?;
    drop(a);
    expect(check, &b.measure(|_| work.tensor())?[0], TENSOR, TENSOR_INSTRUCTIONS)
}

/// Tracing adds instructions to a kernel, so it must be off during a measurement and on again after.
pub fn beside_tracing(work: &mut Work, check: &mut Check) -> Result<()> {
    let mut collector = ReplayCollector::new("copy", [INSTRUCTIONS])?;
    let untraced = collector.measure(|_| work.copy())?[0].get(INSTRUCTIONS).context("no count")?;
    let records = cupti_records::Collector::new();
    let session = Session::builder().sink(records.clone()).start()?;
    work.copy()?;
    work.wait()?;
    expect(check, &collector.measure(|_| work.copy())?[0], INSTRUCTIONS, untraced as u64)?;
    drop(collector);
    work.copy()?;
    work.wait()?;
    session.finish()?;
    let kernels = records.take().into_iter().filter(|record| matches!(record, Record::Kernel(_)));
    check.equal("kernels traced before and after", 2, kernels.count());
    Ok(())
}

/// The launches come from another thread, as a framework's do.
pub fn launches(work: &mut Work, check: &mut Check) -> Result<()> {
    let feed = Feed::new(ProcessId::random());
    let replay = LaunchReplay::builder([INSTRUCTIONS]).kernels(|name| name.starts_with("fma"));
    let replay = replay.skip(1).count(2).start(feed.clone())?;
    let launching =
        thread::scope(|scope| scope.spawn(|| (0..4).try_for_each(|_| work.known())).join());
    launching.ok().context("the launching thread panicked")??;
    work.wait()?;
    drop(replay);
    let mut measured = 0;
    for record in feed.drain().records {
        match record {
            Record::CounterValue(found) => {
                check.near(&found.name, FMA_INSTRUCTIONS as f64, found.value, 0.01);
                measured += 1;
            }
            Record::Loss(loss) => bail!("{loss:?}"),
            _ => {}
        }
    }
    check.equal("launches measured", 2, measured);
    Ok(())
}
