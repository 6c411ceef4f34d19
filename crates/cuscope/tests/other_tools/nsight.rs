//! Exports and reports of Nsight Systems.
#![cfg(feature = "nsys")]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::NamedTempFile;

use super::trace::{ALL_REDUCE, Trace, folder};
use super::*;

/// An export in the form of version 2024.5, after `changes`. The table `n` has the numbers 0 to 9.
fn export(changes: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let tables = "CREATE TEMP TABLE n (i); INSERT INTO n VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
        CREATE TABLE StringIds (id, value);
        CREATE TABLE TARGET_INFO_GPU (id, name, smCount, cuDevice);
        INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA A100', 108, 0);
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName, globalPid DEFAULT 16777216,
            deviceId, correlationId, gridX DEFAULT 1, gridY DEFAULT 1, gridZ DEFAULT 1,
            blockX DEFAULT 1, blockY DEFAULT 1, blockZ DEFAULT 1)";
    let changes = changes.replace("KERNELS", "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL");
    let database = rusqlite::Connection::open(&file).unwrap();
    database.execute_batch(&format!("BEGIN; {tables}; {changes}; COMMIT")).unwrap();
    file
}

const ONE_KERNEL: &str = "KERNELS (start, end, demangledName) VALUES (1000, 900000000, 'add')";

#[test]
fn a_kernel_of_one_thread_has_low_occupancy_on_a_named_gpu() {
    let trace = export(ONE_KERNEL);
    assert_first_finding(&trace, "low_occupancy");
    assert_eq!(column(&trace, "utilization", "gpu"), json!(["NVIDIA A100"]));
}

#[test]
fn the_calls_of_an_operator_are_one_row() {
    let trace = export(
        "KERNELS (start, end, demangledName, correlationId) SELECT 1000 * i + 500, 1000 * i + 900, 'gemm', i + 1 FROM n;
         CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS SELECT 1000 * i + 200 start, 1000 * i + 300 end,
             16777217 globalTid, i + 1 correlationId, 'cudaLaunchKernel' nameId FROM n;
         CREATE TABLE NVTX_EVENTS AS SELECT 1000 * i + 100 start, 1000 * i + 400 end, 59 eventType,
             16777217 globalTid, 'aten::mm, op_id = ' || i text FROM n",
    );
    assert_eq!(
        ["name", "count"].map(|key| column(&trace, "operators", key)),
        [json!(["aten::mm"]), json!([10])]
    );
}

#[test]
fn migrations_are_page_faults() {
    let trace = export(
        "KERNELS (start, end, demangledName, gridX) VALUES (1000, 9000, 'add', 999), (10010000, 10018000, 'add', 999);
         CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS SELECT 10000 + 100000 * (10 * n.i + m.i) start,
             20000 + 100000 * (10 * n.i + m.i) end, 16777216 globalPid, 65536 bytes, 12 copyKind FROM n, n m",
    );
    assert_first_finding(&trace, "page_faults");
}

#[test]
fn the_collectives_of_two_processes_pair() {
    let trace = export(&format!(
        "KERNELS (start, end, demangledName, globalPid, deviceId)
         SELECT 2000000 * n.i + 1000000 + 500000 * p.i, 2000000 * n.i + 1900000, '{ALL_REDUCE}', (p.i + 1) << 24, p.i
         FROM n, n p WHERE p.i < 2"
    ));
    assert_eq!(column(&trace, "collectives", "late_pid"), json!(vec![2; 10]));
}

#[test]
fn diff_matches_nsights_spelling_of_a_kernel_with_torch_profilers() {
    let theirs = "void at::native::<unnamed>::fill<(int)4, (bool)1>(T1 *, unsigned long)";
    let base =
        export(&format!("KERNELS (start, end, demangledName) VALUES (1000, 51000, '{theirs}')"));
    let mut new = Trace::new(0);
    new.work(
        "void at::native::(anonymous namespace)::fill<4, true>(float*, unsigned long)",
        7,
        100,
        50,
    );
    let new = folder([new]);
    let (diff, _) = run(cuscope().arg("diff").args([base.path(), new.path()]));
    assert_eq!(diff.to_string().matches("fill<").count(), 1, "{diff}");
}

#[test]
fn a_report_is_exported_once_by_the_nsys_on_the_path() {
    let (folder, exported) = (tempfile::tempdir().unwrap(), export(ONE_KERNEL));
    let at = |name| folder.path().join(name);
    fs::write(at("-a $run.nsys-rep"), "NVIDIA Tegra Profiler Report").unwrap();
    let command = |script: Option<&str>| {
        if let Some(script) = script {
            fs::write(at("nsys"), format!("#!/bin/sh\n{script}\n")).unwrap();
            fs::set_permissions(at("nsys"), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let mut command = cuscope();
        command.current_dir(&folder).env("PATH", folder.path()).env("EXPORT", exported.path());
        command.args(["report", "./-a $run.nsys-rep", "--last", "1s"]);
        command
    };
    let error = |script| String::from_utf8(command(script).output().unwrap().stderr).unwrap();
    assert!(error(None).contains("`nsys` is not on the PATH"));
    assert!(
        error(Some("echo Too new. >&2; exit 1"))
            .contains("`nsys export` failed (exit status: 1): Too new.")
    );
    let (report, _) = run(&mut command(Some(
        r#"test -f "$6" && /bin/cp "$EXPORT" "$5" && echo $1 $2 $3 $4 >>calls"#,
    )));
    assert_eq!(report["kernels"][0]["name"], "add");
    assert_eq!(fs::read_to_string(at("calls")).unwrap(), "export --type sqlite --output\n");
}

#[test]
fn a_trace_whose_gpu_events_have_no_busy_time_is_not_reported_as_having_no_work() {
    let timeless = export("KERNELS (start, end, demangledName, deviceId) VALUES (0, 0, 'add', 0)");
    assert_eq!(report(&timeless)["summary"], "None of the GPU's work has usable times.");
}

#[test]
fn an_export_that_is_older_than_its_report_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.sqlite");
    fs::copy(export(ONE_KERNEL), &path).unwrap();
    fs::write(path.with_extension("nsys-rep"), "NVIDIA Tegra Profiler Report").unwrap();
    let warnings = || run(cuscope().arg("report").arg(folder.path())).1;
    assert_eq!(warnings(), "");
    fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(warnings().contains("older than the .nsys-rep"));
}
