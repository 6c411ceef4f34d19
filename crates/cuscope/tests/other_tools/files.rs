//! Standard input, and files that are refused or repaired.

use std::fs::{self, File};

use super::trace::{ALL_REDUCE, Trace, folder, late_job};
use super::*;

#[test]
fn standard_input_reads_like_the_file_and_leaves_nothing_behind() {
    let (files, scratch) = (folder(late_job(ALL_REDUCE)), tempfile::tempdir().unwrap());
    let tar = Command::new("tar")
        .args(["czf", "job.tgz", "0.json", "1.json"])
        .current_dir(&files)
        .status();
    assert!(tar.unwrap().success());
    for (name, plain) in [("0.json", "0.json"), ("job.tgz", "")] {
        // A selection of steps reads the trace twice.
        let flags = ["--step", "3", "--view", "utilization"];
        let mut piped = cuscope();
        piped.args(["report", "-"]).args(flags).env("TMPDIR", scratch.path());
        let (piped, _) = run(piped.stdin(File::open(files.path().join(name)).unwrap()));
        assert_eq!(piped, run(cuscope().arg("report").arg(files.path().join(plain)).args(flags)).0);
    }
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn a_file_that_needs_repair_gives_all_kernels_and_a_warning() {
    let trace = folder([Trace::new(0).train(0, 1000, "add", 0)]);
    let path = trace.path().join("0.json");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("ProfilerStep#4", r#"a "b""#))
        .unwrap();
    let (report, stderr) = run(cuscope().arg("report").arg(&path));
    assert_eq!([&report["kernels"][0]["count"], &report["kernels"][1]["count"]], [10, 10]);
    assert!(
        stderr.contains("warning") && stderr.contains("line 1 is not valid JSON, and was mended"),
        "{stderr}"
    );
}

#[test]
fn the_old_autograd_profiler_is_refused_by_name() {
    let mut trace = Trace::new(0);
    trace.host("", "add", 100, 50)["pid"] = "CUDA functions".into();
    let trace = folder([trace]);
    let output = cuscope().arg("report").arg(trace.path().join("0.json")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("old autograd profiler"));
}

#[test]
fn jax_on_two_gpus_has_its_kernels_and_a_step_for_each_call() {
    let mut trace = Trace::new(0);
    for device in 0..2 {
        let name = json!({"name": format!("/device:GPU:{device}")});
        trace.events.push(json!({"ph": "M", "pid": device, "name": "process_name", "args": name}));
    }
    for (index, name) in ["gemm", "tanh", "reduce"].repeat(8).into_iter().enumerate() {
        for device in 0..2 {
            // The GPUs run the same program, in no fixed order.
            let ts = 1000 * (index / 3) + 100 * (index % 3) + (index / 3 * 170 % 260) * device;
            trace.events.push(json!({"ph": "X", "pid": device, "name": name, "ts": 10 + ts, "dur": 90, "args": {
                "kernel_details": "regs:8", "hlo_module": "jit_f", "hlo_op": name, "correlation_id": 2 * index + device + 1,
            }}));
        }
    }
    let trace = folder([trace]);
    assert_eq!(column(&trace, "kernels", "count"), json!([16, 16, 16]));
    assert_eq!(column(&trace, "steps", "step").as_array().unwrap().len(), 8);
}

#[test]
fn our_timeline_beside_the_files_that_it_was_made_from_counts_once() {
    let [one, other] = late_job(ALL_REDUCE);
    for (files, count) in
        [(folder([Trace::new(0).train(0, 1000, "add", 0)]), 10), (folder([one, other]), 20)]
    {
        let elsewhere = tempfile::tempdir().unwrap();
        let mut export = cuscope();
        export.current_dir(&elsewhere).arg("export").arg(files.path());
        assert!(export.args(["--to", "chrome", "-o", "t.json"]).output().unwrap().status.success());
        fs::rename(elsewhere.path().join("t.json"), files.path().join("t.json")).unwrap();
        assert_eq!(column(&files, "kernels", "count"), json!([count, count]));
    }
}
