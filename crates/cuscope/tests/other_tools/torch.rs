//! Single processes of torch.profiler.

use super::trace::{Trace, folder};
use super::*;

#[test]
fn the_time_between_windows_is_neither_idle_nor_part_of_a_step() {
    let window = |first_step: i64, start: i64| {
        let mut trace = Trace::new(0);
        for step in 0..6 {
            let at = start + 10_000 * step;
            trace.host(
                "user_annotation",
                &format!("ProfilerStep#{}", first_step + step),
                at,
                10_000,
            );
            trace.work("gemm", 7, at + 4000, 6000);
        }
        trace
    };
    let windows = || [window(5, 1000), window(16, 400_000_000)];
    let trace = folder(windows());
    for flags in [["--step", "7-"], ["--range", "ProfilerStep"]] {
        let (part, _) = run(cuscope().arg("report").arg(trace.path()).args(flags));
        assert!(part["utilization"][0]["busy_share"].as_f64() > Some(0.6), "{flags:?}");
    }
    let unmarked = windows().map(|mut trace| {
        trace.events.retain(|it| it["cat"] != "user_annotation");
        trace
    });
    let durations = column(folder(unmarked), "steps", "duration_ns");
    assert_eq!(
        durations.as_array().unwrap().iter().map(Value::as_i64).max(),
        Some(Some(10_000_000))
    );

    let report = report(trace);
    assert_eq!(report["steps"].as_array().unwrap().len(), 12);
    let busy = report["utilization"][0]["busy_share"].as_f64().unwrap();
    assert!((0.6..0.65).contains(&busy), "{busy}");
    assert_eq!(report["findings"][0]["kind"], "host_pauses");
    assert!((9_900_000..=10_000_000).contains(&report["findings"][0]["step_ns"].as_i64().unwrap()));
    assert_note(&report, "Tracing was off for 400 s");
}

#[test]
fn a_later_window_is_not_added_to_a_dataset_twice() {
    let window = |start| Trace::new(0).train(0, start, "add", 0);
    let (files, out) = (folder([window(1000), window(900_000)]), tempfile::tempdir().unwrap());
    let import = |name| {
        let input = files.path().join(name);
        cuscope()
            .arg("import")
            .arg(input)
            .arg("--shared")
            .arg("-o")
            .arg(out.path())
            .output()
            .unwrap()
    };
    assert!(import("").status.success());
    assert!(String::from_utf8(import("1.json").stderr).unwrap().contains("would count it twice"));
}

#[test]
fn memory_starts_from_what_was_in_use_on_cuda_and_on_rocm() {
    for device_type in [1, 6] {
        let mut trace = Trace::new(0);
        trace.work("gemm", 7, 100, 50);
        trace.events.push(
            json!({"ph": "i", "name": "[memory]", "pid": 100, "tid": 100, "ts": 80, "args": {
                "Device Type": device_type, "Device Id": 0, "Addr": 4096, "Bytes": 1 << 30,
                "Total Allocated": 9i64 << 30, "Total Reserved": 10i64 << 30,
            }}),
        );
        let trace = folder([trace]);
        assert_eq!(column(&trace, "memory", "peak_bytes"), json!([9i64 << 30]));
        assert_eq!(column(&trace, "memory", "reserved_bytes"), json!([10i64 << 30]));
    }
}

#[test]
fn rocms_calls_block_and_its_gpu_has_a_name() {
    let mut trace = Trace::new(2);
    trace.header["deviceProperties"] =
        json!([{"id": 0, "name": "AMD Instinct MI300X", "warpSize": 64}]);
    for at in (1000..51_000).step_by(5000) {
        trace.work("gemm", 7, at, 100);
        trace.host("cuda_runtime", "hipFree", at + 50, 4800);
    }
    let memory = json!({"Device Type": 6, "Device Id": 0, "Bytes": 512});
    trace.events.push(json!({"ph": "i", "name": "[memory]", "ts": 2000, "args": memory}));
    let trace = folder([trace]);
    assert_eq!(column(&trace, "memory", "device"), json!([2]));
    assert_first_finding(&trace, "allocations");
    assert_eq!(column(&trace, "utilization", "gpu"), json!(["AMD Instinct MI300X"]));
}

#[test]
fn impossible_times_get_a_note() {
    let trace = || Trace::new(0).train(0, 10_000, "add", 0);
    assert_eq!(report(folder([trace()]))["notes"].to_string().matches("impossible").count(), 0);

    let mut overrun = trace();
    overrun.events[2]["dur"] = 7000.into();
    assert_note(&report(folder([overrun])), "1 kernel overruns later kernels of the same stream");

    let mut early = trace();
    for kernel in early.events.iter_mut().filter(|it| it["cat"] == "kernel") {
        kernel["ts"] = (kernel["ts"].as_i64().unwrap() - 4000).into();
    }
    assert_note(&report(folder([early])), "20 GPU operations start before their launch");
}

#[test]
fn copies_that_run_alone_are_the_finding() {
    let mut trace = Trace::new(0);
    for at in (1000..101_000).step_by(10_000) {
        trace.work("Memcpy HtoD (Pinned -> Device)", 7, at, 9500)["bytes"] = (1 << 28).into();
        trace.work("add", 7, at + 9500, 490);
    }
    // The host runs ahead.
    for (call, ts) in trace.events.iter_mut().filter(|it| it["cat"] == "cuda_runtime").zip(10..) {
        call["ts"] = (5 * ts).into();
    }
    assert_first_finding(folder([trace]), "transfer_bound");
}

#[test]
fn the_layers_of_one_engine_step_are_not_taken_for_steps() {
    let mut trace = Trace::new(0);
    trace.host("user_annotation", "execute_context_0(0)_generation_8(8)", 900, 7000);
    for (index, name) in ["qkv", "attention", "mlp", "norm"].repeat(32).into_iter().enumerate() {
        trace.work(name, 7, 1000 + 50 * index as i64, 45);
    }
    assert_eq!(column(folder([trace]), "steps", "kernels"), json!([128]));
}

#[test]
fn python_events_give_lines() {
    let mut trace = Trace::new(0);
    trace.host("python_function", "train.py(12): step", 50, 500);
    trace.work("gemm", 7, 100, 50);
    assert_eq!(column(folder([trace]), "lines", "line"), json!([12]));
}

#[test]
fn kernels_of_the_same_short_name_and_many_threads_are_all_listed() {
    let mut trace = Trace::new(0);
    for index in 0..300 {
        trace.host("user_annotation", "work", 100 + index, 9000)["tid"] = (1000 + index).into();
        trace.work(&format!("void add<{index}>(float*)"), 7, 1000 + 10 * index, 5);
    }
    let trace = folder([trace]);
    let listed = cuscope()
        .arg("report")
        .arg(trace.path())
        .args(["--view", "kernels", "--top", "0"])
        .output();
    let text = String::from_utf8(listed.unwrap().stdout).unwrap();
    assert!((0..300).all(|index| text.contains(&format!("add<{index}>"))), "{text}");
}
