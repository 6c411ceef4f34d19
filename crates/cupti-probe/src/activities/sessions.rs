//! Starting, pausing and configuring sessions.

use anyhow::Result;
use cupti_records::{Kind, LossCause};
use cupti_safe::{Activity, Session};

use super::trace::Trace;
use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::{Known, graph_of};

/// Each of 20 sessions sees its own kernels and none from between them. Two at once are refused.
pub fn in_a_row(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    let expected: Vec<usize> = (1..=20).collect();
    let mut found = Vec::new();
    for &launches in &expected {
        known.tick(&known.stream, 3)?;
        known.stream.synchronize()?;
        let trace = Trace::of(gpu, check, |_| known.tick(&known.stream, launches))?;
        found.push(trace.kernels("tick").len());
    }
    check.equal("kernels in each session", expected, found);

    let mut refusal = None;
    let trace = Trace::with(Session::builder().holder("the first"), gpu, check, |_| {
        refusal = Session::builder().start().err().map(|error| error.to_string());
        known.tick(&known.stream, 1)
    })?;
    let refusal = refusal.unwrap_or("it started".into());
    check.holds(
        "a second session",
        "an error that names the first",
        &refusal,
        refusal.contains("the first"),
    );
    check.equal("kernels that the first then sees", 1, trace.kernels("tick").len());
    Ok(())
}

/// Nothing is recorded during a pause, and everything around it is.
pub fn pause(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    let run = |times| -> Result<()> {
        known.tick(&known.stream, times)?;
        Ok(known.stream.synchronize()?)
    };
    let trace = Trace::of(gpu, check, |session| {
        run(1)?;
        session.pause()?;
        run(10)?;
        session.resume()?;
        run(100)
    })?;
    check.equal("kernels", 101, trace.kernels("tick").len());
    Ok(())
}

/// A session that asks for whole-graph tracing after a graph was instantiated traces nodes instead,
/// because CUPTI would crash.
pub fn late_whole_graphs(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    let graph = graph_of(&known.stream, || known.tick(&known.stream, 5))?;
    let session = Session::builder().enable(Activity::WholeGraphs).start()?;
    (0..20).try_for_each(|_| graph.launch())?;
    known.stream.synchronize()?;
    let summary = session.finish()?;
    check.equal("kernels", 100, summary.count(Kind::Kernel));
    check.equal("whole runs", 0, summary.count(Kind::GraphRun));
    check.equal("losses", vec![(LossCause::Unavailable, 0)], summary.losses().collect());
    Ok(())
}

/// Records survive being spread over many buffers, with flushes while the GPU is at work.
pub fn small_buffers(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    let trace = Trace::with(Session::builder().buffer_bytes(16 << 10), gpu, check, |session| {
        (0..20).try_for_each(|_| {
            known.tick(&known.stream, 500)?;
            Ok(session.flush()?)
        })
    })?;
    check.equal("kernels", 10_000, trace.kernels("tick").len());
    Ok(())
}

/// A session keeps the work of the devices that it was asked for.
pub fn device_filter(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    let ours = gpu.context.ordinal() as u32;
    for (what, device, expected) in [("this device", ours, 5), ("another", ours + 1, 0)] {
        let builder = Session::builder().devices([device]);
        let trace = Trace::with(builder, gpu, check, |_| known.tick(&known.stream, 5))?;
        check.equal(
            format!("kernels when asked for {what}"),
            expected,
            trace.kernels("tick").len(),
        );
    }
    Ok(())
}
