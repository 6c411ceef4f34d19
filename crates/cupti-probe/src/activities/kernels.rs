//! How many kernels ran, for how long, and under which range.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use cupti_records::{CallKind, Kernel, RangeRef, ThreadId, Value, now_ns};

use super::trace::{Trace, all, count, distinct, is_in};
use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::{Known, gpu_time};

/// How far CUPTI's translation of GPU time may stray from the host's clock.
const CLOCK_SLACK_NS: i64 = 100_000;

/// Every launch gives one kernel record and one call record, linked to each other.
pub fn counts(gpu: &Gpu, check: &mut Check) -> Result<()> {
    const LAUNCHES: usize = 1000;
    let known = Known::load(gpu)?;
    let start_ns = now_ns();
    let trace = Trace::of(gpu, check, |_| known.tick(&known.stream, LAUNCHES))?;
    let end_ns = now_ns();

    let kernels = trace.kernels("tick");
    check.equal("runs, by the GPU's own count", LAUNCHES, known.ticks()?);
    check.equal("kernels", LAUNCHES, kernels.len());
    check.equal(
        "launch calls",
        LAUNCHES,
        count(&all!(ApiCall in trace), |it| it.kind == CallKind::Launch),
    );
    let first = kernels.first().context("no kernel was recorded")?;
    check.equal("name", "tick(unsigned int*)", first.name.as_str());
    check.equal(
        "mangled name",
        Some("_Z4tickPj"),
        first.mangled_name.as_ref().map(|it| it.as_str()),
    );
    check.equal(
        "correlation ids",
        LAUNCHES,
        distinct(kernels.iter().map(|it| it.work.origin.correlation)),
    );
    check.equal("streams", 1, distinct(kernels.iter().map(|it| it.work.stream)));

    let follows_its_launch = |kernel: &&Kernel| {
        kernel.work.origin.launch.is_some_and(|launch| {
            let in_order = [start_ns, launch.time_ns, kernel.work.span.start_ns() + CLOCK_SLACK_NS];
            launch.thread == ThreadId::current() && in_order.is_sorted()
        })
    };
    check.equal(
        "started after a launch on this thread",
        LAUNCHES,
        count(&kernels, follows_its_launch),
    );
    check.equal(
        "ended within the session",
        LAUNCHES,
        count(&kernels, |it| it.work.span.end_ns() < end_ns),
    );
    let in_order = kernels.is_sorted_by_key(|kernel| kernel.work.origin.correlation);
    check.equal("ran in the order of their launches", true, in_order);
    Ok(())
}

/// A kernel of known length is recorded with that duration, which also agrees with CUDA events.
pub fn duration(gpu: &Gpu, check: &mut Check) -> Result<()> {
    const LENGTHS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(20)];
    let known = Known::load(gpu)?;
    let mut by_events = Vec::new();
    let trace = Trace::of(gpu, check, |_| {
        for length in LENGTHS {
            // This kernel keeps the GPU busy while the events and the measured kernel are queued,
            // so that no host time falls between them.
            known.spin(&known.stream, Duration::from_millis(5))?;
            by_events.push(gpu_time(&known.stream, || known.spin(&known.stream, length))?);
        }
        Ok(())
    })?;

    let kernels = trace.kernels("spin");
    check.equal("kernels", 2 * LENGTHS.len(), kernels.len());
    let micros = |duration: Duration| duration.as_secs_f64() * 1e6;
    for ((length, events), kernel) in
        LENGTHS.into_iter().zip(by_events).zip(kernels.iter().skip(1).step_by(2))
    {
        let found = kernel.work.span.duration_ns() as f64 / 1e3;
        check.near(format!("µs of a {length:?} kernel"), micros(length), found, 0.01);
        check.near("µs, against CUDA events", micros(events), found, 0.01);
    }
    Ok(())
}

/// Kernels belong to the innermost range and inherit its attributes. Launches from other threads
/// get the right range too.
pub fn ranges(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let known = Known::load(gpu)?;
    let tick = |times| known.tick(&known.stream, times);
    let trace = Trace::of(gpu, check, |session| {
        tick(1)?;
        let _step = session.build_range("step").attribute("batch", 7).enter();
        tick(2)?;
        {
            let _forward = session.build_range("forward").attribute("elements", 4096).enter();
            tick(3)?;
        }
        let _backward = session.range("backward");
        thread::scope(|scope| scope.spawn(|| tick(4)).join().expect("launching does not panic"))
    })?;

    let kernels = trace.kernels("tick");
    check.equal(
        "kernels outside any range",
        1,
        count(&kernels, |it| it.work.origin.range.is_none()),
    );
    let (step, forward) = (trace.range("step")?, trace.range("forward")?);
    check.equal("kernels in step", 2, count(&kernels, |it| is_in(&it.work.origin, step)));
    check.equal("kernels in forward", 3, count(&kernels, |it| is_in(&it.work.origin, forward)));
    check.equal("forward is inside step", true, forward.parent.is_some_and(|it| it.id == step.id));
    let inferred = Some(RangeRef { id: trace.range("backward")?.id, inferred: true });
    let from_afar = count(&kernels, |it| it.work.origin.range == inferred);
    check.equal("kernels of another thread, inferred to be in backward", 4, from_afar);
    let having = |key, value| {
        count(&kernels, |it| it.work.origin.attributes.get(key) == Some(&Value::Int(value)))
    };
    check.equal("kernels with step's attribute", 9, having("batch", 7));
    check.equal("kernels with forward's attribute", 3, having("elements", 4096));
    Ok(())
}
