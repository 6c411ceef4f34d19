//! Sampled counters become gauges.

use cupti_records::{Batch, CounterSample, Metric, Sink};

use super::*;

fn metric(name: &str, unit: &str) -> Record {
    let mut metric = Metric::new(PROCESS, name);
    metric.unit = unit.into();
    metric.into()
}

fn sample(name: &str, device: u32, start_ms: i64, length_ms: i64, value: f64) -> Record {
    let span = time(start_ms * 1000, length_ms * 1000);
    CounterSample::new(PROCESS, span, device, name.into(), value).into()
}

/// Each point's name, GPU, time in milliseconds, value and unit.
fn gauges(collector: &TestCollector) -> Vec<String> {
    let points = collector.points().into_iter().filter(|point| point.is_gauge);
    let mut lines = Vec::from_iter(points.map(|it| {
        let (device, ms) = (&it.resource["gpu.device.index"], (it.time_ns - at(0)) / 1_000_000);
        format!("{} {device} {ms}: {} {}", it.metric, it.value, it.unit)
    }));
    lines.sort();
    lines
}

#[test]
fn each_interval_has_a_mean_or_a_rate_however_the_samples_are_batched() {
    let records = [
        metric("read", "bytes"),
        metric("active", "%"),
        metric("issued.sum", "instruction"),
        sample("active", 0, 0, 1, 100.0),
        sample("active", 1, 0, 4, 7.0),
        sample("issued.sum", 0, 0, 2, 6.0),
        sample("read", 0, 0, 1, 30.0),
        sample("active", 0, 1, 3, 20.0),
        sample("read", 0, 3, 1, 10.0),
        sample("active", 0, 4, 1, 50.0),
        sample("active", 0, 5, 1, f64::NAN),
        sample("active", 0, 8, 1, 60.0),
    ];
    for (offline, batch_size) in [(false, 1), (true, records.len())] {
        let collector = collector();
        let settings = collector.sink().offline(offline).wait(Duration::MAX);
        let mut sink = settings.metrics_interval(Duration::from_millis(4)).build().unwrap();
        for batch in records.chunks(batch_size) {
            sink.write(&Batch::new(batch.to_vec())).unwrap();
        }
        // Whole intervals do not wait for the end.
        wait_until(|| gauges(&collector).len() == 4);
        sink.finish().unwrap();
        assert_eq!(
            gauges(&collector),
            [
                "gpu.counter.active 0 4: 40 %",
                "gpu.counter.active 0 5: 50 %",
                "gpu.counter.active 0 9: 60 %",
                "gpu.counter.active 1 4: 7 %",
                "gpu.counter.issued.sum 0 2: 3000 {instruction}/s",
                "gpu.counter.read 0 4: 20000 By/s",
            ]
        );
    }
}
