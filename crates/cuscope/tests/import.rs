//! `cuscope import`, and other commands on the files that it reads.

use std::fs;
use std::path::Path;
use std::process::Command;

const TRACE: &str = r#"{"distributedInfo": {"rank": 0}, "traceEvents": [
    {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 1700000000000000, "dur": 5},
    {"ph": "X", "cat": "python_function", "name": "f", "ts": 1700000000000000, "dur": 9},
    {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 1700000000000010, "dur": 7}]}"#;

/// Runs cuscope in `folder`, and gives its exit status, stdout and stderr.
fn cuscope(folder: &Path, args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuscope"));
    let output = command.current_dir(folder).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn total_ns(folder: &Path, trace: &str) -> u64 {
    let (_, json, _) = cuscope(folder, &["report", trace, "--view", "kernels", "--format", "json"]);
    serde_json::from_str::<serde_json::Value>(&json).unwrap()[0]["total_ns"].as_u64().unwrap()
}

#[test]
fn a_file_and_its_dataset_give_the_same_report() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a trace.json"), TRACE).unwrap();
    let (status, stdout, stderr) = cuscope(folder.path(), &["import", "a trace.json", "-o", "out"]);
    assert_eq!((status, stdout.as_str()), (0, ""));
    assert!(stderr.contains("not modelled: 1 python_function") && stderr.contains("2 kernels"));
    assert_eq!(["a trace.json", "out"].map(|trace| total_ns(folder.path(), trace)), [12_000; 2]);
}

#[test]
fn another_trace_is_added_to_only_on_request() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("0.json"), TRACE).unwrap();
    fs::write(folder.path().join("1.json"), TRACE.replace(r#""rank": 0"#, r#""rank": 1"#)).unwrap();
    cuscope(folder.path(), &["import", "0.json", "-o", "out"]);
    let (status, _, stderr) = cuscope(folder.path(), &["import", "1.json", "-o", "out"]);
    assert!(status == 1 && stderr.contains("out already holds a trace"), "{stderr}");
    assert_eq!(total_ns(folder.path(), "out"), 12_000);
    assert_eq!(cuscope(folder.path(), &["import", "1.json", "-o", "out", "--shared"]).0, 0);
    assert_eq!(total_ns(folder.path(), "out"), 24_000);
}

#[test]
fn a_bad_file_among_good_ones_leaves_no_dataset() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("good.json"), TRACE).unwrap();
    fs::write(folder.path().join("bad.json"), TRACE.replace(": 7}", ": }")).unwrap();
    for (bad, cause) in [("bad.json", "bad.json, line 4"), ("none.json", "cannot read none.json")] {
        let (status, _, stderr) =
            cuscope(folder.path(), &["import", "good.json", bad, "-o", "out"]);
        assert!(status == 1 && stderr.contains(cause), "{stderr}");
        assert!(!folder.path().join("out").exists());
    }
}

#[test]
fn any_command_warns_of_a_file_that_is_cut_off() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cut.json"), &TRACE[..TRACE.len() - 9]).unwrap();
    let (status, _, stderr) = cuscope(folder.path(), &["report", "cut.json"]);
    assert!(status == 0 && stderr.contains("cut.json: the file is cut off"), "{stderr}");
    assert_eq!(total_ns(folder.path(), "cut.json"), 5000);
}

#[test]
fn a_file_is_not_added_to_a_shared_dataset_twice() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.json"), TRACE).unwrap();
    fs::write(folder.path().join("b.json"), TRACE.replace("\"dur\": 7", "\"dur\": 8")).unwrap();
    let import = |file| cuscope(folder.path(), &["import", file, "-o", "out", "--shared"]);
    assert_eq!(["a.json", "b.json", "./a.json"].map(|file| import(file).0), [0, 0, 1]);
    assert_eq!(total_ns(folder.path(), "out"), 25_000);
}
