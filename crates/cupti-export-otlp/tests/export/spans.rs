//! What spans hold, and which are sent.

use std::collections::HashSet;

use cupti_records::{Attributes, Batch, Device, Direction, Limiter, Memcpy, MemoryKind};
use cupti_records::{Occupancy, Process, Sink, specimens};

use super::*;

#[test]
fn a_kernel_arrives_whole_over_both_protocols() {
    let mut process = Process::new(PROCESS, "node-1", 42, at(0));
    (process.rank, process.name) = (Some(3), Some("train".into()));
    let mut device = Device::new(PROCESS, 0, "NVIDIA H100");
    (device.compute_capability, device.driver_version) = ((9, 0), 12080);
    let mut gemm = Kernel::new(work(0, 10, 250), "gemm<float>");
    (gemm.grid, gemm.block, gemm.registers, gemm.work.stream) = ([4, 2, 1], [128, 1, 1], 32, 7);
    (gemm.static_shared_bytes, gemm.dynamic_shared_bytes) = (1024, 512);
    gemm.occupancy = Some(Occupancy::new(0.5, 8, Limiter::Registers));
    gemm.work.origin.attributes = Attributes::from_iter([("batch", 8), ("gpu.slow", 1)]);

    for (protocol, gzip) in PROTOCOLS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let collector = TestCollector::start(protocol).unwrap();
        let records = vec![process.clone().into(), device.clone().into(), gemm.clone().into()];
        let (report, _) = export(collector.sink().gzip(gzip), records);
        assert_eq!(report.to_string(), "OTLP: delivered 1 span and 3 metric points");
        let headers = &collector.requests()[0].headers;
        assert_eq!(headers.values().any(|value| value == "gzip"), gzip);

        let spans = collector.spans();
        let span = named(&spans, "gemm<float>");
        assert_eq!((span.start_ns, span.end_ns, &*span.parent_id), (at(10), at(260), ""));
        let listed = |pairs: &std::collections::BTreeMap<String, String>| {
            Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
        };
        assert_eq!(
            listed(&span.attributes),
            "batch=8 gpu.backend=cuda gpu.duration_ns=250000 gpu.kernel.block=128,1,1 \
             gpu.kernel.grid=4,2,1 gpu.kernel.name=gemm<float> gpu.kernel.occupancy=0.5 \
             gpu.kernel.registers=32 gpu.kernel.shared_memory_bytes=1536 gpu.operation=kernel \
             gpu.slow=true gpu.stream.id=7"
        );
        assert_eq!(
            listed(&span.resource),
            "gpu.compute_capability=9.0 gpu.cuda.driver_api_version=12.8 gpu.device.index=0 \
             host.name=node-1 hw.model=NVIDIA H100 hw.type=gpu hw.vendor=NVIDIA job.rank=3 \
             process.executable.name=train process.pid=42 service.instance.id=7-0 service.name=train"
        );
    }
}

#[test]
fn a_copy_says_what_it_moved() {
    let mut copy = Memcpy::new(work(0, 0, 100), Direction::HostToDevice, 4096);
    copy.source = MemoryKind::Pageable;
    let spans = spans_of(|it| it, vec![copy.into()]);
    let attributes = &named(&spans, "memcpy HtoD").attributes;
    assert_eq!(attributes["gpu.memory.bytes"], "4096");
    assert_eq!(attributes["gpu.copy.source"], "pageable");
}

#[test]
fn the_threshold_picks_kernels_and_trace_all_lifts_it() {
    let records = || vec![kernel("a", 0, 0, 5), kernel("b", 0, 10, 99), kernel("c", 0, 200, 100)];
    assert_eq!(names(&spans_of(|it| it, records())), ["c"]);
    let lowered = spans_of(|it| it.threshold(Duration::from_micros(50)), records());
    assert_eq!(names(&lowered), ["b", "c"]);
    let all = spans_of(|it| it.trace_all(true), records());
    let slow = ["a", "b", "c"].map(|name| &*named(&all, name).attributes["gpu.slow"]);
    assert_eq!(slow, ["false", "false", "true"]);
}

#[test]
fn the_cap_limits_a_live_export_and_leaves_no_span_without_its_parent() {
    let step = |id: i64| [range("step", id, 0, id * 200, 9).into(), kernel("k", id, id * 200, 100)];
    let records = Vec::from_iter((1..=1000).flat_map(step));
    let collector = collector();
    let began = Instant::now();
    let (report, _) = export(collector.sink().spans_per_second(40), records.clone());
    let spans = collector.spans();
    // Each of the first second's 30 kernels brings its parent along.
    assert!((60..=60 + 40 * (1 + began.elapsed().as_secs())).contains(&(spans.len() as u64)));
    assert_eq!(report.capped + spans.len() as u64, 2000);
    let ids: HashSet<_> = spans.iter().map(|span| &span.id).collect();
    assert!(spans.iter().all(|span| span.name == "step" || ids.contains(&span.parent_id)));
    let points = collector.points();
    let value = |name| points.iter().find(|point| point.metric == name).unwrap().value;
    assert_eq!(value("gpu.kernel.count"), 1000.0);
    assert_eq!(value("cuscope.spans.dropped"), report.capped as f64);

    assert_eq!(spans_of(|it| it.spans_per_second(40), records).len(), 2000, "offline has no cap");
}

#[test]
fn no_request_reaches_four_mebibytes() {
    let huge = "é".repeat(50_000);
    let attributes = Attributes::from_iter((0..200).map(|key| (format!("{key}{huge}"), &*huge)));
    let records = (0..600).map(|index| {
        let mut kernel = Kernel::new(work(0, index * 200, 100), format!("{huge}{index}"));
        if index % 50 == 0 {
            kernel.work.origin.attributes = attributes.clone();
        }
        kernel.into()
    });
    let collector = collector();
    let with =
        |settings: OtlpBuilder, key: i32| settings.resource_attribute(&key.to_string(), &*huge);
    export((0..200).fold(collector.sink().offline(true), with), records.collect());
    assert!(collector.requests().iter().all(|request| request.message.len() < 4 << 20));
    let names: HashSet<_> = collector.spans().into_iter().map(|span| span.name).collect();
    assert_eq!(names.len(), 600, "names that were cut still differ");
}

#[test]
fn any_stream_gives_valid_spans_with_ids_of_their_own() {
    let (mut work, mut sent) = (0, 0);
    for seed in 0..4 {
        let (collector, records) = (collector(), specimens::live(seed, 60));
        work += records.iter().filter(|record| record.work().is_some()).count();
        let mut sink = collector.sink().trace_all(true).offline(true).build().unwrap();
        records.chunks(50).for_each(|chunk| sink.write(&Batch::new(chunk.into())).unwrap());
        sink.finish().unwrap();
        let spans = collector.spans();
        sent += spans.len();
        let ids: HashSet<_> = spans.iter().map(|span| &span.id).collect();
        assert_eq!(ids.len(), spans.len());
        assert!(spans.iter().all(|span| !span.name.is_empty() && span.start_ns <= span.end_ns));
    }
    assert!(sent > work / 4, "some are under callers that are not sampled, but not all");
}

#[test]
fn the_environment_sets_what_the_program_leaves_open() {
    let (traces, metrics) = (collector(), TestCollector::start(Protocol::Grpc).unwrap());
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", traces.url()),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", metrics.url()),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b, x-who=them"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_SERVICE_NAME", "ranker"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses,zone=eu%2C1,tier=loses"),
    ];
    let settings = cupti_export_otlp::OtlpSink::builder().environment(variables);
    export(settings.header("x-who", "us").resource_attribute("tier", 2), slow_kernels(1));
    let headers = &traces.requests()[0].headers;
    let sent = ["x-team", "x-who", "content-encoding"].map(|name| &*headers[name]);
    assert_eq!(sent, ["a b", "us", "gzip"]);
    let resource = &traces.spans()[0].resource;
    assert_eq!(
        ["service.name", "zone", "tier"].map(|key| &*resource[key]),
        ["ranker", "eu,1", "2"]
    );
    assert_eq!((traces.points().len(), metrics.points().len(), metrics.spans().len()), (0, 3, 0));

    let quiet = collector();
    export(quiet.sink().environment([("OTEL_METRICS_EXPORTER", "none")]), slow_kernels(1));
    assert_eq!((quiet.spans().len(), quiet.points().len()), (1, 0));
}

#[test]
fn the_sink_works_inside_an_async_runtime() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let collector = collector();
    runtime.block_on(async { export(collector.sink(), slow_kernels(3)) });
    assert_eq!(collector.spans().len(), 3);
}
