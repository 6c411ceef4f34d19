//! The collector, against the test double. `profiler.h` there says what its metrics are worth.

use cupti_counters::{Error, Measurement, ReplayCollector};
use cupti_double::Gpu;
use cupti_records::{Kind, ProcessId};
use cupti_safe::Session;

/// Worth the nanoseconds of the kernels.
const READ: &str = "dram__bytes_read.sum";

fn gpu() -> Gpu {
    let gpu = Gpu::take();
    gpu.init();
    gpu
}

fn launch(gpu: &Gpu, duration_ns: i64) -> Result<(), Error> {
    gpu.launch("_Z4copyPf", 7, duration_ns);
    Ok(())
}

fn reads(found: &[Measurement]) -> Vec<(&str, f64)> {
    found.iter().map(|range| (range.name.as_str(), range.get(READ).unwrap())).collect()
}

#[test]
fn the_default_set_has_short_names_labels_and_units() {
    let gpu = gpu();
    let found = ReplayCollector::new("step", ["default", READ, "gpu_sm_peak_pct"])
        .unwrap()
        .measure(|_| launch(&gpu, 10));
    let [range] = &found.unwrap()[..] else { panic!("one range was expected") };
    let readings = range
        .readings()
        .map(|(it, value)| format!("{} = {value} {} ({})", it.name, it.unit, it.label));
    assert_eq!(
        Vec::from_iter(readings),
        [
            "gpu_memory_peak_pct = 40 % (Memory throughput)",
            "gpu_l2_peak_pct = 50 % (L2 throughput)",
            "gpu_sm_peak_pct = 60 % (SM throughput)",
            "gpu_tensor_active_pct = 70 % (Tensor pipe active)",
            "dram__bytes_read.sum = 10 bytes (DRAM read)",
        ]
    );
    assert_eq!(range.get("lts__throughput.avg.pct_of_peak_sustained_elapsed"), Some(50.0));
    let record = range.records(ProcessId(1), 9).last().unwrap();
    assert_eq!((&*record.name, &*record.metric, record.index, record.passes), ("step", READ, 9, 3));
}

#[test]
fn end_returns_true_after_the_last_pass_and_the_collector_can_be_reused() {
    let gpu = gpu();
    let mut collector = ReplayCollector::new("step", ["default", READ]).unwrap();
    for duration_ns in [10, 20] {
        let done = [(); 3].map(|()| {
            collector.begin().unwrap();
            launch(&gpu, duration_ns).unwrap();
            collector.end().unwrap()
        });
        assert_eq!(done, [false, false, true]);
        assert_eq!(reads(&collector.decode().unwrap()), [("step", duration_ns as f64)]);
    }
}

#[test]
fn ranges_nest() {
    let gpu = gpu();
    let mut collector = ReplayCollector::builder("step").metrics([READ]).nested(1).build().unwrap();
    let found = collector.measure(|pass| {
        launch(&gpu, 1)?;
        pass.range("a", |_| launch(&gpu, 10))?;
        pass.range("b", |_| launch(&gpu, 100))
    });
    assert_eq!(reads(&found.unwrap()), [("step", 111.0), ("step/a", 10.0), ("step/b", 100.0)]);

    let too_deep =
        collector.measure(|pass| pass.range("a", |pass| pass.range("b", |_| launch(&gpu, 1))));
    assert!(too_deep.unwrap_err().to_string().contains("nesting level"));
}

#[test]
fn kernels_are_measured_one_by_one_in_a_single_run() {
    let gpu = gpu();
    let mut collector =
        ReplayCollector::builder("step").metrics(["default", READ]).per_kernel().build().unwrap();
    let mut runs = 0;
    let mut work = |_: &mut ReplayCollector| {
        runs += 1;
        gpu.launch("fill", 7, 5);
        launch(&gpu, 8)
    };
    assert_eq!(
        reads(&collector.measure(&mut work).unwrap()),
        [("fill", 5.0), ("copy(float*)", 8.0)]
    );
    gpu.set_rival(Some(c"another profiler"));
    assert_eq!(reads(&collector.measure(&mut work).unwrap()), [("step/0", 5.0), ("step/1", 8.0)]);
    assert_eq!(runs, 2);
}

#[test]
fn two_collectors_do_not_break_each_other() {
    let gpu = gpu();
    let [mut a, mut b] = ["a", "b"].map(|name| ReplayCollector::new(name, [READ]).unwrap());
    let found = a.measure(|_| {
        assert_eq!(b.begin().unwrap_err().machine_name(), "gpu_counter_profiler_error");
        drop(ReplayCollector::new("c", [READ])?);
        launch(&gpu, 3)
    });
    assert_eq!(reads(&found.unwrap()), [("a", 3.0)]);
    drop(a);
    assert_eq!(reads(&b.measure(|_| launch(&gpu, 4)).unwrap()), [("b", 4.0)]);
}

#[test]
fn tracing_is_suspended_for_the_measurement_only() {
    let gpu = gpu();
    let records = cupti_records::Collector::new();
    let session = Session::builder().sink(records.clone()).start().unwrap();
    let mut collector = ReplayCollector::new("step", [READ]).unwrap();
    launch(&gpu, 1).unwrap();
    assert_eq!(reads(&collector.measure(|_| launch(&gpu, 10)).unwrap()), [("step", 10.0)]);
    launch(&gpu, 1).unwrap();
    session.finish().unwrap();
    assert_eq!(records.take().iter().filter(|record| record.kind() == Kind::Kernel).count(), 2);
    assert_eq!(gpu.in_use(), 0);
}

#[test]
fn each_status_becomes_its_kind_of_error_and_the_next_measurement_works() {
    let gpu = gpu();
    let measure = || ReplayCollector::new("step", [READ])?.measure(|_| launch(&gpu, 10));
    for (function, status, kind, words) in [
        ("cuptiProfilerInitialize", 35, "permission", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("cuptiRangeProfilerEnable", 40, "permission", "SYS_ADMIN"),
        ("cuptiRangeProfilerStop", 35, "permission", "cuptiRangeProfilerStop"),
        ("cuptiRangeProfilerEnable", 26, "profiler", "dcgmi"),
        ("cuptiRangeProfilerSetConfig", 999, "profiler", "Another profiler"),
        ("cuptiProfilerInitialize", 27, "profiler", "cuptiProfilerInitialize"),
        ("cuCtxGetCurrent", 3, "profiler", "no current CUDA context"),
        ("cuptiRangeProfilerPushRange", 999, "collection", "PushRange"),
        ("cuptiRangeProfilerPopRange", 999, "collection", "PopRange"),
        ("cuptiRangeProfilerDecodeData", 999, "collection", "DecodeData"),
        ("cuptiProfilerHostEvaluateToGpuValues", 1, "collection", "Evaluate"),
    ] {
        gpu.fail(function, status);
        let error = measure().unwrap_err();
        assert_eq!(error.machine_name(), format!("gpu_counter_{kind}_error"), "{error}");
        assert!(error.to_string().contains(words), "{error}");
        gpu.fail(function, 0);
        assert_eq!(reads(&measure().unwrap()), [("step", 10.0)], "after {function}");
    }
}

#[test]
fn a_misspelt_metric_gets_near_matches() {
    let _gpu = gpu();
    for wrong in
        ["dram__bytes_raed.sum", "dram__bytes_read", "dram__bytes_read.sun", "DRAM__bytes_read"]
    {
        let error = ReplayCollector::new("step", ["default", wrong]).unwrap_err();
        assert_eq!(
            (error.machine_name(), error.label()),
            ("gpu_counter_metric_error", "GPU counters: metric unavailable")
        );
        assert!(
            matches!(&error, Error::Metric { name, near, .. } if name == wrong && near[0] == READ),
            "{error}"
        );
    }
    let error = ReplayCollector::new("step", ["gpu_sm_peak"]).unwrap_err();
    assert!(
        matches!(&error, Error::Metric { near, .. } if near[0] == "gpu_sm_peak_pct"),
        "{error}"
    );
}

#[test]
fn names_that_cupti_cannot_take_are_refused() {
    let _gpu = gpu();
    let long = "x".repeat(1 << 20);
    let ranges = ["", "a\0b", "a/b", &long].map(|name| ReplayCollector::new(name, [READ]));
    let metrics =
        [&[][..], &[""], &["a\0b"], &[&long]].map(|names| ReplayCollector::new("step", names));
    for refused in ranges.into_iter().chain(metrics) {
        assert_eq!(refused.unwrap_err().machine_name(), "gpu_counter_invalid_name");
    }
}

#[test]
fn what_was_not_measured_is_never_zero() {
    let gpu = gpu();
    let rate = "lts__t_sector_hit_rate.pct";
    let mut collector = ReplayCollector::new("step", ["default", rate]).unwrap();
    assert_eq!(collector.measure(|_| launch(&gpu, 1)).unwrap()[0].get(rate), None);

    assert!(collector.end().is_err() && collector.decode().is_err());
    collector.begin().unwrap();
    assert!(!collector.end().unwrap());
    assert!(collector.decode().unwrap_err().to_string().contains("not all passes"));

    let mut collector =
        ReplayCollector::builder("step").per_kernel().max_ranges(1).build().unwrap();
    let nothing = collector.measure(|_| Ok::<_, Error>(()));
    assert!(nothing.unwrap_err().to_string().contains("no work"));
    let too_many = collector.measure(|_| launch(&gpu, 1).and(launch(&gpu, 1)));
    assert!(too_many.unwrap_err().to_string().contains("more than 1 ranges"));
}

#[test]
fn a_failure_of_the_work_is_passed_on_and_frees_the_counters() {
    let gpu = gpu();
    let [mut a, mut b] = ["a", "b"].map(|name| ReplayCollector::new(name, [READ]).unwrap());
    let failed = a.measure(|_| anyhow::bail!("out of memory"));
    assert_eq!(failed.unwrap_err().to_string(), "out of memory");
    assert!(b.measure(|_| launch(&gpu, 1)).is_ok());
}

#[test]
fn a_range_with_no_value_at_all_is_still_a_result() {
    let gpu = gpu();
    let builder = ReplayCollector::builder("step").metrics(["lts__t_sector_hit_rate.pct"]);
    for builder in [builder.clone().nested(1), builder.per_kernel()] {
        let found = builder.build().unwrap().measure(|_| launch(&gpu, 1)).unwrap();
        assert_eq!((found.len(), found[0].readings().count()), (1, 0));
    }
}

#[test]
fn passes_that_open_different_ranges_are_refused() {
    let gpu = gpu();
    let mut collector = ReplayCollector::builder("step").metrics([READ]).nested(1).build().unwrap();
    let mut names = ["a", "b", "c", "c"].into_iter();
    let mut work =
        |pass: &mut ReplayCollector| pass.range(names.next().unwrap(), |_| launch(&gpu, 1));
    let error = collector.measure(&mut work).unwrap_err();
    assert!(error.to_string().contains("not the same in every pass"), "{error}");
    assert_eq!(reads(&collector.measure(&mut work).unwrap()), [("step", 1.0), ("step/c", 1.0)]);
}

#[test]
fn a_new_chip_is_measured_with_its_availability_image_and_a_known_one_without() {
    let gpu = gpu();
    let (of_context, of_device) =
        ("cuptiProfilerGetCounterAvailability", "cuptiPmSamplingGetCounterAvailability");
    for failing in [
        ["double_new_chip", of_device],
        ["double_new_chip", of_context],
        [of_context, of_device],
        ["double_bad_image", of_device],
    ] {
        failing.iter().for_each(|function| gpu.fail(function, 999));
        let found = ReplayCollector::new("step", [READ]).unwrap().measure(|_| launch(&gpu, 10));
        assert_eq!(reads(&found.unwrap()), [("step", 10.0)], "{failing:?}");
        failing.iter().for_each(|function| gpu.fail(function, 0));
    }
}
