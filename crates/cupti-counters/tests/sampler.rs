//! The sampler, against the test double, whose samples follow the wall clock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use cupti_counters::{Sampler, SamplerBuilder};
use cupti_double::Gpu;
use cupti_records::{
    Batch, Collector, CounterSample, Kind, Loss, LossCause, Record, Sink, StreamError,
};

const READ: &str = "dram__bytes_read.sum";
const INTERVAL: Duration = Duration::from_millis(1);

/// At least 150 intervals, which is more than the sampler has room for at first.
fn sample(builder: SamplerBuilder) -> Vec<Record> {
    let (sampler, records) = (builder.interval(INTERVAL).start().unwrap(), Collector::new());
    thread::sleep(151 * INTERVAL);
    sampler.run(records.clone(), &AtomicBool::new(true)).unwrap();
    records.take()
}

fn reads(records: &[Record], device: u32) -> Vec<&CounterSample> {
    let reads = records.iter().filter_map(|record| match record {
        Record::CounterSample(it) if it.metric == READ && it.device == device => Some(it),
        _ => None,
    });
    reads.collect()
}

fn losses(records: &[Record]) -> Vec<&Loss> {
    records
        .iter()
        .filter_map(|it| if let Record::Loss(loss) = it { Some(loss) } else { None })
        .collect()
}

fn details(records: &[Record]) -> Vec<&str> {
    losses(records).iter().filter_map(|loss| loss.detail.as_deref()).collect()
}

#[test]
fn samples_are_on_the_wall_clock_where_cupti_has_another() {
    let gpu = Gpu::take();
    gpu.use_monotonic_clock();
    let (began_ns, records) = (cupti_records::now_ns(), sample(Sampler::builder()));
    let (reads, during) =
        (reads(&records, 0), began_ns - 1_000_000..cupti_records::now_ns() + 1_000_000);
    assert!(reads.len() >= 150 && reads.iter().all(|it| during.contains(&it.span.start_ns())));
    assert!(reads.windows(2).all(|pair| pair[0].span.end_ns() == pair[1].span.start_ns()));
    assert!(losses(&records).is_empty());
}

#[test]
fn every_gpu_is_sampled_without_a_gap_or_the_bogus_first_sample() {
    let _gpu = Gpu::take();
    let records = sample(Sampler::builder());
    assert_eq!(
        [records[0].kind(), records[records.len() - 1].kind()],
        [Kind::Process, Kind::ProcessEnd]
    );
    assert!(
        matches!(&records[1], Record::Device(it) if it.uuid.is_some() && it.name == "Double GPU")
    );
    for device in [0, 1] {
        let reads = reads(&records, device);
        assert!(reads.len() >= 150);
        assert!(reads.iter().all(|sample| sample.value == 1e6));
        assert!(reads.windows(2).all(|pair| pair[0].span.end_ns() == pair[1].span.start_ns()));
    }
    assert!(losses(&records).is_empty());
}

#[test]
fn what_does_not_fit_the_pass_is_left_out_of_the_preset_and_refused_if_named() {
    let gpu = Gpu::take();
    gpu.fail("double_pm_room", 6);
    let records = sample(Sampler::builder().devices([1]));
    let names = records
        .iter()
        .filter_map(|it| if let Record::Metric(it) = it { Some(&*it.name) } else { None });
    let names: Vec<_> = names.collect();
    assert_eq!((names.len(), names[5]), (6, "pcie__read_bytes.sum"));
    assert!(reads(&records, 0).is_empty());
    assert_eq!(
        details(&records),
        [
            "gpu_counter_metric_error: GPU 1 is sampled without pcie__write_bytes.sum, for which the one pass has no room"
        ]
    );

    let refused = Sampler::builder().metrics(["sampled"]).start().unwrap_err();
    assert!(refused.to_string().contains("must fit one pass, and these take 2"), "{refused}");
}

#[test]
fn dram_bytes_are_computed_from_shares_of_the_peak_under_cupti_12_8() {
    let gpu = Gpu::take();
    let metrics = |records: &[Record]| {
        let all = records
            .iter()
            .filter_map(|it| if let Record::Metric(it) = it { Some(it) } else { None });
        Vec::from_iter(
            all.map(|it| [&it.name, &it.hardware_name, &it.label, &it.unit].map(Clone::clone)),
        )
    };
    let usual = metrics(&sample(Sampler::builder().devices([0])));
    gpu.fail("double_cupti_12_8", 1);
    let records = sample(Sampler::builder().devices([0]));
    assert_eq!((metrics(&records), details(&records)), (usual, vec![]));

    // A millisecond is 2,000,000 cycles of a bus that moves 2 × 5,120 bits in each.
    let first = |records: &[Record], metric: &str| {
        records.iter().find_map(|record| match record {
            Record::CounterSample(it) if it.metric == metric => Some(it.value),
            _ => None,
        })
    };
    assert_eq!(first(&records, READ), Some(0.25 * 2e6 * 1280.0));
    assert_eq!(first(&records, "dram__bytes_write.sum"), Some(0.1 * 2e6 * 1280.0));
    assert_eq!(first(&records, "pcie__write_bytes.sum"), Some(12e6));

    let share = "dram__read_throughput.avg.pct_of_peak_sustained_elapsed";
    let names = ["dram__cycles_elapsed.avg", READ, share];
    let records = sample(Sampler::builder().devices([0]).metrics(names));
    assert_eq!(names.map(|name| first(&records, name)), [2e6, 6.4e8, 25.0].map(Some));
}

#[test]
fn a_metric_that_takes_too_much_room_does_not_displace_those_after_it() {
    let gpu = Gpu::take();
    gpu.fail("double_cupti_12_8", 1);
    gpu.fail("double_pm_room", 1);
    let records = sample(Sampler::builder().devices([0]));
    assert!(matches!(&records[2], Record::Metric(it) if it.label == "SMs active"));
    assert!(details(&records)[0].contains("without dram__bytes_read.sum, dram__bytes_write.sum, "));
}

#[test]
fn a_metric_that_never_has_a_value_is_named() {
    let _gpu = Gpu::take();
    let records =
        sample(Sampler::builder().devices([0]).metrics([READ, "lts__t_sector_hit_rate.pct"]));
    assert_eq!(
        details(&records),
        [
            "gpu_counter_metric_error: GPU 0 is sampled without lts__t_sector_hit_rate.pct, for which no sample had a value"
        ]
    );
}

#[test]
fn a_new_chip_is_sampled_with_its_availability_image_and_a_known_one_without() {
    let gpu = Gpu::take();
    for failing in ["double_new_chip", "cuptiPmSamplingGetCounterAvailability", "double_bad_image"]
    {
        gpu.fail(failing, 999);
        assert_eq!(reads(&sample(Sampler::builder()), 1)[0].value, 1e6, "{failing}");
        gpu.fail(failing, 0);
    }
    gpu.fail("double_new_chip", 1);
    gpu.fail("cuptiPmSamplingGetCounterAvailability", 999);
    assert!(Sampler::builder().start().unwrap_err().to_string().contains("no chip \"GX100\""));
}

#[test]
fn missed_samples_are_counted() {
    let gpu = Gpu::take();
    gpu.fail("double_pm_gap", 7);
    let records = sample(Sampler::builder().devices([0]).metrics([READ, "pcie__read_bytes.sum"]));
    assert!(matches!(losses(&records)[..], [Loss { cause: LossCause::Dropped, count: 14, .. }]));
}

#[test]
fn one_busy_gpu_does_not_stop_the_other() {
    let gpu = Gpu::take();
    gpu.fail("double_pm_refuse", 1);
    let records = sample(Sampler::builder());
    assert!(reads(&records, 0).is_empty() && !reads(&records, 1).is_empty());
    assert!(
        losses(&records)[0]
            .detail
            .as_ref()
            .unwrap()
            .starts_with("gpu_counter_profiler_error: GPU 0 is not sampled")
    );
}

#[test]
fn a_gpu_that_stops_answering_is_a_loss() {
    let gpu = Gpu::take();
    gpu.fail("cuptiPmSamplingDecodeData", 999);
    let records = sample(Sampler::builder().devices([0]));
    assert!(matches!(losses(&records)[..], [Loss { cause: LossCause::Unavailable, .. }]));
}

#[test]
fn a_sampler_that_cannot_start_returns_an_error() {
    let gpu = Gpu::take();
    let refusal = |builder: SamplerBuilder| builder.start().unwrap_err().to_string();
    assert!(refusal(Sampler::builder().interval(Duration::ZERO)).contains("interval"));
    assert!(refusal(Sampler::builder().devices([2])).contains("no GPU 2"));
    gpu.fail("cuptiPmSamplingEnable", 35);
    assert!(refusal(Sampler::builder()).contains("no permission"));
}

#[test]
fn a_backlog_past_the_limit_is_counted_even_at_the_end() {
    let (_gpu, records) = (Gpu::take(), Collector::new());
    let interval = Duration::from_micros(10);
    let sampler =
        Sampler::builder().devices([0]).metrics([READ]).interval(interval).start().unwrap();
    thread::sleep(20_000 * interval);
    sampler.run(records.clone(), &AtomicBool::new(true)).unwrap();
    let records = records.take();
    let kept = reads(&records, 0).len() as u64;
    assert!(kept < 16_384 && kept + losses(&records)[0].count >= 19_990);
}

#[test]
fn a_sink_that_fails_ends_the_sampling() {
    struct Full;
    impl Sink for Full {
        fn write(&mut self, _: &Batch) -> Result<(), StreamError> {
            Err(StreamError::new("the disk is full"))
        }
    }
    let _gpu = Gpu::take();
    let ended = Sampler::builder().start().unwrap().run(Full, &AtomicBool::new(false));
    assert_eq!(ended.unwrap_err().to_string(), "the disk is full");
}

#[test]
fn sampling_goes_on_after_the_hardware_overflows() {
    let (gpu, sink, stop) = (Gpu::take(), Collector::new(), AtomicBool::new(false));
    gpu.fail("double_pm_overflow", 5);
    let sampler = Sampler::builder().devices([0]).interval(INTERVAL).start().unwrap();
    let mut records = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| sampler.run(sink.clone(), &stop).unwrap());
        for _ in 0..3000 {
            records.extend(sink.take());
            if reads(&records, 0).len() >= 12 {
                break;
            }
            thread::sleep(10 * INTERVAL);
        }
        stop.store(true, Ordering::Relaxed);
    });
    // Each start gives four samples after its bogus one.
    assert!(reads(&records, 0).len() >= 12);
    assert!(reads(&records, 0).iter().all(|it| it.value == it.span.duration_ns() as f64));
    assert!(losses(&records).len() >= 2);
    assert!(losses(&records).iter().all(|loss| loss.cause == LossCause::Dropped));
}
