//! Replay and PC sampling of launches that know nothing of them, against the test double.

use std::thread;

use cupti_counters::{LaunchReplay, StallSampler};
use cupti_double::Gpu;
use cupti_records::{Feed, LossCause, ProcessId, Record};

const READ: &str = "dram__bytes_read.sum";

/// The results and the losses in `feed`, in words.
fn drained(feed: &Feed) -> Vec<String> {
    let words = feed.drain().records.into_iter().filter_map(|record| match record {
        Record::CounterValue(it) => Some(format!("{} {} {}", it.index, it.name, it.value)),
        Record::StallSample(it) => {
            let place = it.file.zip(it.line).map(|(file, line)| format!(" {file}:{line}"));
            let place = place.unwrap_or_default();
            Some(format!("{}+{:#x} {} {}{place}", it.function, it.offset, it.reason, it.samples))
        }
        Record::Loss(it) if it.cause == LossCause::Unavailable => Some(it.detail?.to_string()),
        Record::Loss(it) => Some(format!("{} {} {}", it.cause, it.count, it.detail?)),
        _ => None,
    });
    let mut words: Vec<_> = words.collect();
    words.sort();
    words
}

#[test]
fn skip_and_count_apply_to_the_kernels_that_match() {
    let (gpu, feed) = (Gpu::take(), Feed::new(ProcessId(1)));
    let replay = LaunchReplay::builder([READ]).kernels(|name| name.starts_with("copy("));
    let replay = replay.skip(1).count(2).start(feed.clone()).unwrap();
    for duration_ns in 1..=5 {
        gpu.launch("fill", 7, 100);
        gpu.launch("_Z4copyPf", 7, duration_ns);
    }
    assert_eq!(drained(&feed), ["0 copy(float*) 2", "1 copy(float*) 3"]);
    drop(replay);
    assert_eq!(gpu.in_use(), 0);
}

#[test]
fn another_threads_kernels_stay_out_of_a_measurement() {
    let (gpu, feed) = (Gpu::take(), Feed::new(ProcessId(2)));
    let replay = LaunchReplay::builder([READ]).kernels(|name| name == "chosen");
    let _replay = replay.start(feed.clone()).unwrap();
    thread::scope(|scope| {
        for (name, duration_ns) in [("chosen", 1), ("other", 50), ("chosen", 1), ("other", 50)] {
            let gpu = &gpu;
            scope.spawn(move || (0..200).for_each(|_| gpu.launch(name, 7, duration_ns)));
        }
    });
    let found = drained(&feed);
    assert_eq!(found.len(), 400);
    assert!(found.iter().all(|line| line.ends_with(" chosen 1")), "{found:?}");
}

#[test]
fn graphs_are_not_measured_and_that_is_reported_once() {
    let (gpu, feed) = (Gpu::take(), Feed::new(ProcessId(3)));
    let _replay = LaunchReplay::builder([READ]).start(feed.clone()).unwrap();
    gpu.fail("double_capturing", 1);
    gpu.launch("captured", 7, 1);
    gpu.fail("double_capturing", 0);
    gpu.launch_graph("node", 7, 2);
    gpu.launch_graph("node", 7, 2);
    gpu.launch("plain", 7, 9);
    let found = drained(&feed);
    assert_eq!((found.len(), &*found[0]), (2, "0 plain 9"));
    assert!(found[1].contains("CUDA graphs"));
}

#[test]
fn a_failure_is_reported_once_and_the_program_continues() {
    let gpu = Gpu::take();
    for (function, status, metric, words) in [
        ("cuptiRangeProfilerEnable", 35, READ, "gpu_counter_permission_error: no permission"),
        ("cuptiRangeProfilerDecodeData", 999, READ, "DecodeData"),
        ("nothing", 1, "dram__bytes_raed.sum", "Did you mean dram__bytes_read.sum"),
    ] {
        let feed = Feed::new(ProcessId::random());
        let _replay = LaunchReplay::builder([metric]).start(feed.clone()).unwrap();
        gpu.fail(function, status);
        (0..3).for_each(|_| gpu.launch("fill", 7, 1));
        gpu.fail(function, 0);
        assert!(matches!(&drained(&feed)[..], [only] if only.contains(words)), "{function}");
    }
}

#[test]
fn stalls_are_summed_by_instruction_and_reason_with_their_lines() {
    let (gpu, feed) = (Gpu::take(), Feed::new(ProcessId(4)));
    let sampler = StallSampler::start(feed.clone()).unwrap();
    gpu.launch("chase", 7, 100);
    gpu.launch("chase", 7, 20);
    drop(sampler);
    assert_eq!(
        drained(&feed),
        [
            "chase+0x40 long_scoreboard 120 /src/kernel.cu:5",
            "chase+0x40 selected 2 /src/kernel.cu:5",
            "dropped 2 PC samples",
        ]
    );
    assert_eq!(gpu.in_use(), 0);
}

#[test]
fn stalls_need_no_line_information() {
    let (gpu, feed) = (Gpu::take(), Feed::new(ProcessId(5)));
    gpu.fail("cuptiGetSassToSourceCorrelation", 24);
    let sampler = StallSampler::start(feed.clone()).unwrap();
    gpu.launch("chase", 7, 100);
    drop(sampler);
    assert_eq!(drained(&feed)[0], "chase+0x40 long_scoreboard 100");
}

#[test]
fn a_missing_permission_for_pc_sampling_is_reported_once() {
    let (gpu, feed) = (Gpu::take(), Feed::new(ProcessId(6)));
    gpu.fail("cuptiPCSamplingEnable", 35);
    let sampler = StallSampler::start(feed.clone()).unwrap();
    (0..3).for_each(|_| gpu.launch("chase", 7, 100));
    drop(sampler);
    assert!(matches!(&drained(&feed)[..], [only] if only.contains("no permission")));
}
