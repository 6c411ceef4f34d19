//! The counter fit against 30 ms of a real run: `cuscope record --sample` on an H100, at 50 µs.
//!
//! The kernel `read<N>` reads N MiB that have long left the cache, and `idle` reads nothing.

use cupti_analysis::efficiency::EfficiencyRow;
use cupti_analysis::{View, analyze};
use cupti_records::{
    CounterSample, Device, Kernel, MemorySource, Metric, ProcessId, Record, Span, Work,
};

const PROCESS: ProcessId = ProcessId(1);
const MIB: f64 = (1 << 20) as f64;

/// The names of the columns after the two times, and each row's span and other fields.
fn table(csv: &str) -> (Vec<&str>, Vec<(Span, Vec<&str>)>) {
    let mut lines = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let names = lines.next().unwrap().split_off(2);
    let rows = lines.map(|mut row| {
        (Span::between(row[0].parse().unwrap(), row[1].parse().unwrap()), row.split_off(2))
    });
    (names, rows.collect())
}

/// The view, with the kernels' clock put forward by `offset_ns`.
fn fit(offset_ns: i64) -> Vec<EfficiencyRow> {
    let mut device = Device::new(PROCESS, 0, "NVIDIA H100 80GB HBM3");
    device.limits.multiprocessors = 132;
    device.limits.memory_bytes_per_second = 3_352_320_000_000;
    let mut records: Vec<Record> = vec![device.into()];

    for (span, fields) in table(include_str!("data/h100-kernels.csv")).1 {
        let span = Span::between(span.start_ns() + offset_ns, span.end_ns() + offset_ns);
        let mut kernel = Kernel::new(Work::new(PROCESS, span), fields[0]);
        kernel.grid = [fields[1].parse().unwrap(), 1, 1];
        records.push(kernel.into());
    }
    let (metrics, samples) = table(include_str!("data/h100-samples.csv"));
    records.extend(metrics.iter().map(|&name| Metric::new(PROCESS, name).into()));
    for (span, values) in samples {
        for (&metric, value) in metrics.iter().zip(values) {
            records.push(
                CounterSample::new(PROCESS, span, 0, metric.into(), value.parse().unwrap()).into(),
            );
        }
    }
    analyze(MemorySource::new(records), &[View::Efficiency]).unwrap().efficiency
}

fn row<'a>(rows: &'a [EfficiencyRow], name: &str) -> &'a EfficiencyRow {
    rows.iter().find(|row| row.name.as_str() == name).unwrap()
}

#[test]
fn bytes_per_launch_are_near_the_truth_and_within_their_uncertainty() {
    for offset_ns in [0, 7_000, -30_000] {
        let rows = fit(offset_ns);
        // These take 334, 126, 84 and 20 µs.
        for (mebibytes, tolerance) in [(1024.0, 0.01), (384.0, 0.01), (256.0, 0.01), (56.0, 0.05)] {
            let row = row(&rows, &format!("read<{mebibytes}>"));
            let error = (row.dram_read_bytes_per_launch.unwrap() - mebibytes * MIB).abs();
            assert!(error < tolerance * mebibytes * MIB, "{offset_ns}: {row:#?}");
            assert!(error < row.dram_read_uncertainty_bytes.unwrap(), "{offset_ns}: {row:#?}");
            assert_eq!(row.verdict, Some("memory-bound"));
        }
    }
}

#[test]
fn a_short_kernel_between_two_readers_gets_none_of_their_bytes() {
    let rows = fit(0);
    let idle = row(&rows, "idle");
    assert!(idle.dram_read_bytes_per_launch.unwrap() < MIB, "{idle:#?}");
    assert_eq!(idle.verdict, Some("latency-bound"));
}
