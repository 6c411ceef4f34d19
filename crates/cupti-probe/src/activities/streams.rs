//! Work on several streams and threads, the synchronization between them, and graphs.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use cupti_records::{CallKind, SyncKind, ThreadId};
use cupti_safe::{Activity, Session};

use super::trace::{Trace, all, count, distinct, is_in};
use crate::check::Check;
use crate::gpu::Gpu;
use crate::known::{Known, graph_of};

/// Every kind of synchronization is recorded once, whether derived from its call or reported by CUPTI.
pub fn syncs(gpu: &Gpu, check: &mut Check) -> Result<()> {
    const BUSY: Duration = Duration::from_millis(10);
    let known = Known::load(gpu)?;
    let (busy, waiting) = (&known.stream, gpu.context.new_stream()?);
    let event = gpu.context.new_event(None)?;
    let reported = Session::builder().enable(Activity::CuptiSynchronizations);
    for (how, builder) in [("derived", Session::builder()), ("reported", reported)] {
        let trace = Trace::with(builder, gpu, check, |session| {
            let _waits = session.range("waits");
            known.spin(busy, BUSY)?;
            busy.synchronize()?;
            known.spin(busy, BUSY)?;
            event.record(busy)?;
            waiting.wait(&event)?;
            known.tick(&waiting, 1)?;
            event.synchronize()?;
            known.spin(busy, BUSY)?;
            Ok(gpu.context.synchronize()?)
        })?;

        let (range, mut syncs) = (trace.range("waits")?, all!(Synchronization in trace));
        syncs.retain(|sync| is_in(&sync.origin, range));
        let expected =
            vec![SyncKind::Stream, SyncKind::StreamWait, SyncKind::Event, SyncKind::Device];
        check.equal(format!("{how} kinds"), expected, syncs.iter().map(|sync| sync.kind).collect());
        let [stream, wait, event, device] = syncs[..] else { continue };
        let stream_of = |name| trace.kernels(name).first().map(|kernel| kernel.work.stream);
        check.equal("the stream waited for", stream_of("spin"), stream.stream);
        check.equal("the stream made to wait", stream_of("tick"), wait.stream);
        check.equal(
            "both name one event",
            true,
            event.event.is_some() && event.event == wait.event,
        );
        for (sync, kernel) in [stream, event, device].into_iter().zip(trace.kernels("spin")) {
            let lag_us = (sync.span.end_ns() - kernel.work.span.end_ns()) as f64 / 1e3;
            check.within(
                format!("µs from a kernel's end to that of the {} wait", sync.kind),
                0.0,
                lag_us,
                2000.0,
            );
        }
    }
    Ok(())
}

/// Eight threads launch at once, and each kernel keeps its thread, stream and range.
pub fn threads(gpu: &Gpu, check: &mut Check) -> Result<()> {
    const THREADS: usize = 8;
    const LAUNCHES: usize = 2000;
    let known = Known::load(gpu)?;
    let mut ids = Vec::new();
    let trace = Trace::of(gpu, check, |session| {
        let worker = |index: usize| -> Result<ThreadId> {
            let _range = session.range(format!("worker {index}"));
            let stream = gpu.context.new_stream()?;
            known.tick(&stream, LAUNCHES)?;
            stream.synchronize()?;
            Ok(ThreadId::current())
        };
        ids = thread::scope(|scope| {
            let workers: Vec<_> =
                (0..THREADS).map(|index| scope.spawn(move || worker(index))).collect();
            workers
                .into_iter()
                .map(|it| it.join().expect("a worker does not panic"))
                .collect::<Result<_>>()
        })?;
        Ok(())
    })?;

    let kernels = trace.kernels("tick");
    check.equal("runs, by the GPU's own count", THREADS * LAUNCHES, known.ticks()?);
    check.equal("kernels", THREADS * LAUNCHES, kernels.len());
    check.equal("streams", THREADS, distinct(kernels.iter().map(|kernel| kernel.work.stream)));
    let mut own = Vec::new();
    for (index, id) in ids.into_iter().enumerate() {
        let range = trace.range(&format!("worker {index}"))?;
        own.push(count(&kernels, |kernel| {
            let origin = &kernel.work.origin;
            is_in(origin, range) && origin.launch.is_some_and(|launch| launch.thread == id)
        }));
    }
    check.equal("kernels with each thread's id and range", vec![LAUNCHES; THREADS], own);
    Ok(())
}

/// Each replay of a graph gives all its nodes, linked to that one launch.
pub fn graphs(gpu: &Gpu, check: &mut Check) -> Result<()> {
    const REPLAYS: usize = 100;
    const TICKS: usize = 5;
    let known = Known::load(gpu)?;
    let stream = &known.stream;
    let (mut from, mut to) =
        (stream.alloc_zeros::<u8>(1 << 20)?, stream.alloc_zeros::<u8>(1 << 20)?);
    stream.synchronize()?;
    let trace = Trace::of(gpu, check, |session| {
        let graph = graph_of(stream, || {
            stream.memset_zeros(&mut from)?;
            known.tick(stream, TICKS)?;
            Ok(stream.memcpy_dtod(&from, &mut to)?)
        })?;
        let _replays = session.range("replays");
        (0..REPLAYS).try_for_each(|_| graph.launch())?;
        Ok(stream.synchronize()?)
    })?;

    let (kernels, range) = (trace.kernels("tick"), trace.range("replays")?);
    check.equal("runs, by the GPU's own count", REPLAYS * TICKS, known.ticks()?);
    check.equal("kernels", REPLAYS * TICKS, kernels.len());
    check.equal(
        "kernels in the range",
        REPLAYS * TICKS,
        count(&kernels, |it| is_in(&it.work.origin, range)),
    );
    let launches = count(&all!(ApiCall in trace), |call| call.kind == CallKind::GraphLaunch);
    check.equal("graph launches", REPLAYS, launches);

    // The driver may carry out a graph's copy or memset with a kernel of its own.
    let work: Vec<_> = trace.records.iter().filter_map(|record| record.work()).collect();
    check.equal("kernels, copies and sets", REPLAYS * (TICKS + 2), work.len());
    check.equal("correlation ids", REPLAYS, distinct(work.iter().map(|it| it.origin.correlation)));
    let nodes: Option<Vec<_>> = work.iter().map(|work| work.graph).collect();
    let nodes = nodes.context("some work names no graph")?;
    check.equal("graphs", 1, distinct(nodes.iter().map(|node| node.graph)));
    check.equal("nodes", TICKS + 2, distinct(nodes));
    Ok(())
}
