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
fn an_import_adds_to_an_existing_dataset_only_with_shared() {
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

/// Like [`cuscope`], after a shell has set a `limit`.
fn limited(folder: &Path, limit: &str, args: &[&str]) -> (Option<i32>, String) {
    let script = format!("{limit}; exec \"$0\" \"$@\"");
    let mut command = Command::new("sh");
    command.current_dir(folder).args(["-c", &script, env!("CARGO_BIN_EXE_cuscope")]);
    let output = command.args(args).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A trace with one kernel of 5 µs for each of `names`.
fn trace_of(rank: usize, names: impl Iterator<Item = String>) -> String {
    let event = |(index, name)| {
        let ts = 1_700_000_000_000_000 + 10 * index;
        format!(r#"{{"ph": "X", "cat": "kernel", "name": "{name}", "ts": {ts}, "dur": 5}}"#)
    };
    let events = Vec::from_iter(names.enumerate().map(event)).join(",");
    format!(r#"{{"distributedInfo": {{"rank": {rank}}}, "traceEvents": [{events}]}}"#)
}

#[test]
fn an_unfinished_import_is_not_restarted_once_another_has_imported_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let name = |index: u64| format!("{:x}", index.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    fs::write(folder.join("a.json"), trace_of(0, (0..5000).map(name))).unwrap();
    fs::write(folder.join("b.json"), trace_of(1, (0..7).map(name))).unwrap();
    let import = ["import", "a.json", "-o", "out", "--shared"];
    assert_eq!(limited(folder, "ulimit -c 0; ulimit -f 16", &import).0, None);
    assert_eq!(cuscope(folder, &["import", "a.json", "b.json", "-o", "out", "--shared"]).0, 0);

    let (status, _, stderr) = cuscope(folder, &import);
    assert!(status == 1 && stderr.contains("would count it twice"), "{stderr}");
    assert!(cuscope(folder, &["report", "out"]).1.starts_with("5,007 kernels"));
    assert_eq!(cuscope(folder, &["report", "out", "--view", "losses"]).1, "Nothing was lost.\n");
}

#[test]
fn an_interrupted_import_does_not_read_as_empty_and_can_be_run_again() {
    // A limit on the size of files kills the import, or fails its writes if the signal is ignored.
    for (limit, status) in [("ulimit -f 16", None), ("trap '' XFSZ; ulimit -f 16", Some(1))] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let name = |index: u64| format!("{:x}", index.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        fs::write(folder.join("a.json"), trace_of(0, (0..5000).map(name))).unwrap();
        fs::write(folder.join("b.json"), TRACE).unwrap();
        let import = ["import", "a.json", "-o", "out"];
        assert_eq!(limited(folder, &format!("ulimit -c 0; {limit}"), &import).0, status);

        let export = ["export", "out", "--to", "chrome", "-o", "out.json"];
        for args in [&["report", "out"][..], &export, &["diff", "out", "b.json"]] {
            let (status, stdout, stderr) = cuscope(folder, args);
            assert_eq!((status, stdout.as_str()), (1, ""), "{args:?}");
            assert!(stderr.contains("the import did not finish; unless it is"), "{stderr}");
        }
        let (status, _, stderr) = cuscope(folder, &["import", "b.json", "-o", "out"]);
        assert!(status == 1 && stderr.contains("did not finish; remove that folder"), "{stderr}");

        let (status, _, stderr) = cuscope(folder, &import);
        assert!(status == 0 && stderr.contains("starting it again"), "{stderr}");
        assert!(cuscope(folder, &["report", "out"]).1.starts_with("5,000 kernels"));
        assert_eq!(
            cuscope(folder, &["report", "out", "--view", "losses"]).1,
            "Nothing was lost.\n"
        );
    }
}

#[test]
fn hundreds_of_ranks_take_few_descriptors() {
    const RANKS: usize = 600;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::create_dir(folder.join("in")).unwrap();
    for rank in 0..RANKS {
        let trace = trace_of(rank, [format!("of rank {rank}"), "last".into()].into_iter());
        fs::write(folder.join(format!("in/{rank}.json")), trace).unwrap();
    }
    let run = |args: &[&str]| {
        let (status, output) = limited(folder, "ulimit -n 48", args);
        assert_eq!(status, Some(0), "{args:?}: {output}");
        output
    };
    // Each import is a writer of its own, whose files overlap those of the others.
    for rank in 0..60 {
        run(&["import", &format!("in/{rank}.json"), "-o", "shared", "--shared"]);
    }
    assert!(run(&["report", "shared"]).starts_with("120 kernels on 60 GPUs"));
    run(&["export", "shared", "--to", "perfetto", "-o", "perfetto/"]);
    run(&["import", "in", "-o", "out"]);
    run(&["diff", "shared", "out"]);
    run(&["export", "out", "--to", "chrome", "--gzip", "-o", "ranks/"]);
    assert_eq!(folder.join("ranks").read_dir().unwrap().count(), RANKS);
    assert!(run(&["report", "ranks"]).starts_with("1,200 kernels on 600 GPUs"));
    assert!(run(&["report", "ranks/rank-599.json.gz"]).contains("of rank 599"));

    for limit in 4..8 {
        let (status, output) =
            limited(folder, &format!("ulimit -n {limit}"), &["report", "shared"]);
        let is_named = status == Some(1) && output.contains("Too many open files");
        assert!((status == Some(0) || is_named) && !output.contains("damaged"), "{output}");
    }
}
