//! The sampler, on the test double of NVML. Each test has GPUs of its own.

use std::thread;
use std::time::{Duration, Instant};

use cupti_double::nvml::{GPU_IS_LOST, NOT_SUPPORTED, Nvml};
use cupti_health::HealthSampler;
use cupti_records::*;

const A: ProcessId = ProcessId(1);
const B: ProcessId = ProcessId(2);

struct Run {
    sampler: HealthSampler,
    sink: Collector,
    records: Vec<Record>,
}

impl Run {
    fn start() -> Self {
        let (sampler, sink) = (HealthSampler::new(Duration::ZERO), Collector::new());
        sampler.send_to(sink.clone());
        Self { sampler, sink, records: Vec::new() }
    }

    fn until(&mut self, is_done: impl Fn(&[Record]) -> bool) {
        wait_until(|| {
            self.records.extend(self.sink.take());
            is_done(&self.records)
        });
    }

    fn follow(&self, follower: &mut impl Sink, records: impl IntoIterator<Item = Record>) {
        follower.write(&Batch::new(records.into_iter().collect())).unwrap();
    }

    fn finish(mut self) -> Vec<Record> {
        self.sampler.finish().unwrap();
        self.records.extend(self.sink.take());
        self.records
    }
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

fn gpu(nvml: &Nvml, byte: u8, script: &str) -> DeviceUuid {
    let uuid = DeviceUuid([byte; 16]);
    nvml.set(&uuid.to_string(), script);
    uuid
}

fn device(process: ProcessId, ordinal: u32, uuid: DeviceUuid) -> Record {
    let mut device = Device::new(process, ordinal, "GPU");
    device.uuid = Some(uuid);
    device.into()
}

fn samples(records: &[Record], process: ProcessId) -> Vec<&HealthSample> {
    Vec::from_iter(records.iter().filter_map(|record| match record {
        Record::HealthSample(it) if it.process == process => Some(it),
        _ => None,
    }))
}

fn xids(records: &[Record]) -> Vec<Option<u32>> {
    Vec::from_iter(records.iter().filter_map(|record| match record {
        Record::GpuError(it) => Some(it.xid),
        _ => None,
    }))
}

#[test]
fn a_sample_has_every_reading_in_its_unit() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    let uuid = gpu(&nvml, 1, "sm_clock=1410 reasons=36");
    run.sampler.watch(A, 3, uuid);
    run.until(|records| samples(records, A).iter().any(|it| it.joules.is_some()));
    let records = run.finish();
    let all = samples(&records, A);
    assert_eq!((all[0].span.duration_ns(), all[0].joules), (0, None));
    let at = all.iter().position(|it| it.joules.is_some()).unwrap();
    let span = Span::between(all[at - 1].span.end_ns(), all[at].span.end_ns());
    let mut expected = HealthSample::new(A, span, 3, uuid);
    (expected.sm_clock_mhz, expected.max_sm_clock_mhz) = (Some(1410), Some(1980));
    (expected.memory_clock_mhz, expected.celsius) = (Some(2619), Some(60));
    (expected.watts, expected.limit_watts, expected.joules) =
        (Some(350.5), Some(700.0), Some(70.0));
    expected.memory_used_bytes = Some(1 << 30);
    expected.throttle_reasons =
        Some(ThrottleReasons::of(&[ThrottleReason::PowerCap, ThrottleReason::Thermal]));
    assert_eq!(*all[at], expected);
}

#[test]
fn what_a_gpu_does_not_support_is_none() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    let uuid = gpu(&nvml, 2, &format!("celsius=41 *={NOT_SUPPORTED}"));
    run.sampler.watch(A, 0, uuid);
    run.until(|records| records.len() > 1);
    let records = run.finish();
    let found = samples(&records, A)[1];
    let mut expected = HealthSample::new(A, found.span, 0, uuid);
    expected.celsius = Some(41);
    assert_eq!(*found, expected);
}

#[test]
fn a_shared_gpu_is_read_once_and_an_unused_one_never() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    let (shared, unused) = (gpu(&nvml, 3, ""), gpu(&nvml, 4, ""));
    let work = Work::new(B, Span::between(1, 2));
    let stream = [
        Context::new(A, 1, 1).into(),
        device(A, 0, unused),
        device(A, 1, shared),
        device(B, 0, shared),
        Kernel::new(work, "k").into(),
    ];
    run.follow(&mut run.sampler.follower(), stream);
    run.until(|records| samples(records, B).len() > 3);
    let records = run.finish();
    let (of_a, of_b) = (samples(&records, A), samples(&records, B));
    assert!(of_a.iter().all(|it| (it.uuid, it.device) == (shared, 1)));
    assert!(of_b.iter().all(|b| b.device == 0 && of_a.iter().any(|a| a.span == b.span)));
    // The double's counter moves 70 J with each query.
    assert!(of_a.iter().filter_map(|it| it.joules).all(|joules| joules == 70.0));
}

#[test]
fn a_process_that_ends_gets_no_more_samples_and_the_other_goes_on() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    let (uuid, mut follower) = (gpu(&nvml, 5, ""), run.sampler.follower());
    for process in [A, B] {
        run.follow(&mut follower, [device(process, 0, uuid), Context::new(process, 1, 0).into()]);
    }
    run.until(|records| !samples(records, B).is_empty());
    run.follow(&mut follower, [ProcessEnd::new(A, now_ns(), Ending::Exited).into()]);
    let ended_ns = now_ns();
    let later = |records: &[Record], process| {
        samples(records, process).iter().filter(|it| it.span.start_ns() > ended_ns).count()
    };
    run.until(|records| later(records, B) > 4);
    assert!(later(&run.finish(), A) <= 2);
}

#[test]
fn a_mig_instance_gives_the_readings_of_its_gpu() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    let (parent, instance) = (gpu(&nvml, 6, "celsius=77"), DeviceUuid([7; 16]));
    let name = instance.to_string().replace("GPU", "MIG");
    nvml.set(&name, &format!("parent={parent} *={NOT_SUPPORTED}"));
    run.sampler.watch(A, 0, instance);
    run.until(|records| !records.is_empty());
    let records = run.finish();
    assert!(samples(&records, A).iter().all(|it| (it.uuid, it.celsius) == (parent, Some(77))));
}

#[test]
fn a_lost_gpu_is_one_error_and_has_no_more_samples() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    let (lost, other) = (gpu(&nvml, 8, ""), gpu(&nvml, 9, ""));
    run.sampler.watch(A, 0, lost);
    run.until(|records| !records.is_empty());
    gpu(&nvml, 8, &format!("*={GPU_IS_LOST}"));
    run.until(|records| !xids(records).is_empty());
    let before = samples(&run.records, A).len();
    run.sampler.watch(B, 0, other);
    run.until(|records| samples(records, B).len() > 4);
    let records = run.finish();
    assert_eq!((xids(&records), samples(&records, A).len()), (vec![None], before));
}

#[test]
fn a_call_that_blocks_holds_up_neither_other_gpus_nor_the_end() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    run.sampler.watch(A, 0, gpu(&nvml, 10, "energy=block"));
    run.sampler.watch(B, 0, gpu(&nvml, 11, ""));
    run.until(|records| samples(records, B).len() > 2);
    assert!(samples(&run.finish(), A).is_empty());
}

#[test]
fn a_paused_feed_gets_errors_and_no_samples() {
    let (nvml, feed) = (Nvml::take(), Feed::new(A));
    let (sampler, uuid) = (HealthSampler::new(Duration::ZERO), gpu(&nvml, 12, ""));
    feed.set_paused(true);
    sampler.send_to_feed(&feed);
    nvml.report_xids(&uuid.to_string(), &[13, 13, 43]);
    sampler.watch(A, 0, uuid);
    let mut records = Vec::new();
    let mut until = |count| {
        wait_until(|| {
            records.extend(feed.drain().records);
            records.len() >= count
        });
        records.clone()
    };
    let paused = until(2);
    assert_eq!((xids(&paused), paused.len()), (vec![Some(13), Some(43)], 2));
    feed.set_paused(false);
    assert_eq!(until(3)[2].kind(), Kind::HealthSample);
}

#[test]
fn a_gpu_that_nvml_does_not_know_has_no_records() {
    let (nvml, mut run) = (Nvml::take(), Run::start());
    run.sampler.watch(A, 0, DeviceUuid([13; 16]));
    run.sampler.watch(B, 0, gpu(&nvml, 14, ""));
    run.until(|records| records.len() > 2);
    assert!(run.finish().iter().all(|record| record.process() == B));
}
