//! Metrics count everything, whatever became a span.

use cupti_export_otlp::test_collector::Point;
use cupti_records::{Batch, Direction, Loss, LossCause, Memcpy, Sink};

use super::*;

fn points_of(records: Vec<Record>) -> Vec<Point> {
    let collector = collector();
    assert_eq!(export(collector.sink().offline(true), records).1, None);
    collector.points()
}

fn of<'a>(points: &'a [Point], metric: &str) -> Vec<&'a Point> {
    points.iter().filter(|point| point.metric == metric).collect()
}

#[test]
fn short_kernels_copies_busy_time_and_losses_are_counted() {
    let copy = |start_us| Memcpy::new(work(0, start_us, 10), Direction::DeviceToHost, 64).into();
    let loss = Loss::new(PROCESS, at(50), LossCause::Dropped, 12).into();
    let kernels = [kernel("k", 0, 0, 2), kernel("k", 0, 10, 3), kernel("k", 0, 20, 4)];
    let points = points_of([&kernels[..], &[copy(22), copy(40), loss]].concat());
    let only = |metric| <[_; 1]>::try_from(of(&points, metric)).unwrap()[0];
    assert_eq!(only("gpu.kernel.count").attributes["gpu.kernel.name"], "k");
    assert_eq!(only("gpu.kernel.count").value, 3.0);
    assert_eq!(only("gpu.kernel.duration").value, 9e-6);
    assert_eq!(only("gpu.kernel.duration").buckets[..3], [1, 2, 0]);
    assert_eq!(only("gpu.copy.bytes").attributes["gpu.copy.direction"], "DtoH");
    assert_eq!(only("gpu.copy.bytes").value, 128.0);
    assert_eq!(only("gpu.busy.time").value, 27e-6, "the overlap counts once");
    assert_eq!(only("cuscope.records.lost").attributes["cause"], "dropped");
    assert_eq!(only("cuscope.records.lost").value, 12.0);
}

#[test]
fn names_past_the_limit_share_the_overflow_series() {
    let points = points_of((0..700).map(|it| kernel(&format!("k{it}"), 0, it, 1)).collect());
    let counts = of(&points, "gpu.kernel.count");
    assert_eq!(counts.len(), 501);
    let overflow = counts.iter().find(|it| it.attributes.contains_key("otel.metric.overflow"));
    assert_eq!(overflow.unwrap().value, 200.0);
}

#[test]
fn totals_are_sent_again_as_the_traces_clock_moves() {
    let collector = collector();
    let mut sink =
        collector.sink().environment([("OTEL_METRIC_EXPORT_INTERVAL", "2")]).build().unwrap();
    for ms in 0..5 {
        sink.write(&Batch::ordered(vec![kernel("k", 0, ms * 1000, 1)])).unwrap();
    }
    sink.finish().unwrap();
    let points = collector.points();
    let counts = of(&points, "gpu.kernel.count");
    assert_eq!(Vec::from_iter(counts.iter().map(|point| point.value)), [3.0, 5.0, 5.0]);
    assert!(counts.is_sorted_by(|a, b| a.time_ns < b.time_ns));
}

#[test]
fn a_given_instance_id_keeps_processes_and_gpus_apart() {
    let records = [(7, 0), (7, 1), (8, 0)].map(|(process, device)| {
        let mut work = work(0, 0, 1);
        (work.process, work.device) = (ProcessId(process), device);
        Kernel::new(work, "k").into()
    });
    let collector = collector();
    let variables = [("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=pod1")];
    export(collector.sink().environment(variables).offline(true), records.into());
    let points = collector.points();
    let ids =
        of(&points, "gpu.kernel.count").into_iter().map(|it| &it.resource["service.instance.id"]);
    assert_eq!(Vec::from_iter(ids), ["pod1-7-0", "pod1-7-1", "pod1-8-0"]);
}

#[test]
fn two_exporters_count_their_dropped_spans_apart() {
    let collector = collector();
    for _ in 0..2 {
        export(collector.sink().spans_per_second(1).wait(Duration::MAX), slow_kernels(1000));
    }
    let points = collector.points();
    let [first, second] = of(&points, "cuscope.spans.dropped")[..] else { panic!("{points:?}") };
    assert_ne!(first.resource["service.instance.id"], second.resource["service.instance.id"]);
}

#[test]
fn descriptions_past_the_bound_are_counted() {
    let process = |id| cupti_records::Process::new(ProcessId(id), "host", id, 1).into();
    let collector = collector();
    let records = (1..=70_000).map(process).chain([kernel("k", 0, 0, 1)]).collect();
    export(collector.sink().offline(true), records);
    let points = collector.points();
    let [lost] = of(&points, "cuscope.records.lost")[..] else { panic!("{points:?}") };
    assert_eq!((lost.attributes["cause"].as_str(), lost.value), ("forgotten", 32_768.0));
}

#[test]
fn samples_of_graphs_count_by_their_weights_and_have_an_error() {
    let node = |correlation: u64, duration_us| {
        let mut work = work(0, correlation as i64 * 100, duration_us);
        (work.graph, work.weight) = (Some(cupti_records::GraphNode { graph: 1, node: 1 }), 50.0);
        work.origin.correlation = correlation;
        cupti_records::Kernel::new(work, "node").into()
    };
    let points = points_of(vec![node(1, 10), node(2, 12), kernel("single", 0, 300, 5)]);
    let values = |metric| {
        let named = of(&points, metric).into_iter();
        Vec::from_iter(
            named.filter(|it| it.attributes["gpu.kernel.name"] == "node").map(|it| it.value),
        )
    };
    assert_eq!(
        (values("gpu.kernel.count"), values("gpu.kernel.duration")),
        (vec![100.0], vec![1.1e-3])
    );
    assert_eq!(of(&points, "gpu.busy.time")[0].value, 27e-6, "time is not scaled");
    // One launch is taken to vary by 1 µs at the first sample, and by √2 µs at the second.
    let [error] = of(&points, "gpu.kernel.duration.error")[..] else { panic!("{points:?}") };
    assert!((error.value - 1.96e-6 * (50.0_f64 * 49.0 * 3.0).sqrt()).abs() < 1e-12);
}
