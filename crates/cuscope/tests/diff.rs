//! `cuscope diff` on small traces in torch.profiler's format.

use std::process::{Command, Output, Stdio};

use cupti_export_parquet::ParquetSink;
use cupti_records::{
    Ending, Kernel, MemorySource, Process, ProcessEnd, ProcessId, Span, Work, pump,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder of traces, in which the command runs.
struct Runs(TempDir);

impl Runs {
    /// `base` takes 1,000 µs of GPU time a step, and `slow` 1,100 µs in twice as many steps.
    fn new() -> Self {
        let runs = Self(TempDir::new().unwrap());
        runs.write("base.json", 0, 10, &[("gemm", 900), ("softmax", 100)]);
        runs.write("slow.json", 0, 20, &[("gemm", 990), ("softmax", 100), ("=cast\x1b[2J", 10)]);
        runs
    }

    fn write(&self, name: &str, rank: u32, steps: u64, kernels: &[(&str, u64)]) {
        self.write_at_pace(name, rank, (steps, 5000), kernels);
    }

    /// Writes a trace with the given number of steps, and microseconds from one step's start to the
    /// next.
    fn write_at_pace(
        &self,
        name: &str,
        rank: u32,
        (steps, apart_us): (u64, u64),
        kernels: &[(&str, u64)],
    ) {
        let mut events = Vec::new();
        for (step, start) in (0..steps).map(|step| (step, 1000 + step * apart_us)) {
            events.push(
                json!({"ph": "X", "cat": "user_annotation", "name": format!("ProfilerStep#{step}"),
                "pid": 1, "tid": 1, "ts": start, "dur": 4000}),
            );
            for ((name, us), index) in kernels.iter().zip(0..) {
                events.push(json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7,
                    "ts": start + index * 1000, "dur": us, "args": {"device": 0, "stream": 7}}));
            }
        }
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let trace = json!({"distributedInfo": {"rank": rank}, "traceEvents": events});
        std::fs::write(path, trace.to_string()).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuscope"));
        command.current_dir(&self.0).arg("diff").args(arguments.split(' '));
        command
    }

    /// The exit status, stdout and stderr.
    fn diff(&self, arguments: &str) -> (i32, String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (status.code().unwrap(), text(stdout), text(stderr))
    }
}

#[test]
fn the_table_shows_what_changed_and_escapes_control_characters_in_names() {
    let (status, table, _) = Runs::new().diff("base.json slow.json");
    assert_eq!(status, 0);
    assert!(table.starts_with("GPU time per step went from 1.00 ms to 1.10 ms, +10.0%"), "{table}");
    let has = |name, verdict| table.lines().any(|it| it.contains(name) && it.contains(verdict));
    assert!(has("gemm", "slower") && has("=cast", "appeared"), "{table}");
    assert!(!table.contains("softmax") && !table.contains('\x1b'), "{table}");
}

#[test]
fn json_and_csv_hold_every_row() {
    let runs = Runs::new();
    let rows: Vec<Value> =
        serde_json::from_str(&runs.diff("slow.json base.json --format json").1).unwrap();
    let found = ["GPU time", "gemm", "softmax", "=cast\x1b[2J"].map(|name| {
        let row = rows.iter().find(|row| row["name"] == name).unwrap();
        (row["verdict"].as_str().unwrap(), row["delta_ns"].as_f64().unwrap().round())
    });
    assert_eq!(found, [("faster", -1e5), ("faster", -9e4), ("same", 0.0), ("vanished", -1e4)]);
    let csv = runs.diff("slow.json base.json --format csv").1;
    assert!(csv.lines().count() == rows.len() + 1 && !csv.contains(",=cast"), "{csv}");
}

#[test]
fn max_regression_exits_with_3_only_past_its_limit() {
    let runs = Runs::new();
    for (arguments, status) in [
        ("base.json slow.json --max-regression 5", 3),
        ("base.json slow.json --max-regression 9.5% --format json", 3),
        ("base.json slow.json --max-regression 10", 0),
        ("base.json slow.json --max-regression 5 --kernel softmax", 0),
        ("base.json slow.json --max-regression 100 --whole", 3),
        ("slow.json base.json --max-regression 0", 0),
        ("base.json base.json --max-regression 0", 0),
        ("base.json slow.json --max-regression -1", 2),
        ("base.json slow.json --max-regression nan", 2),
        ("base.json", 2),
        ("base.json missing.json", 1),
    ] {
        let (found, _, messages) = runs.diff(arguments);
        assert_eq!(found, status, "{arguments}: {messages}");
    }
}

#[test]
fn max_step_regression_limits_step_time_separately() {
    let runs = Runs::new();
    runs.write_at_pace("slow_host.json", 0, (10, 6000), &[("gemm", 900), ("softmax", 100)]);
    for (arguments, status, words) in [
        ("base.json slow_host.json --max-step-regression 5", 3, "step time grew by more than 5.0%"),
        ("base.json slow_host.json --max-step-regression 25 --max-regression 0", 0, "passed"),
        ("base.json slow_host.json --max-regression 5", 0, "only --max-step-regression judges"),
        ("base.json slow.json --max-step-regression 5", 0, "passed"),
        ("base.json slow_host.json --max-step-regression 5 --whole", 2, "--whole"),
    ] {
        let (found, _, messages) = runs.diff(arguments);
        assert!(found == status && messages.contains(words), "{arguments}: {messages}");
    }
    let table = runs.diff("base.json slow_host.json").1;
    assert!(table.contains("Step time went from 5.00 ms to 6.00 ms, +20.0%"), "{table}");
}

#[test]
fn a_run_that_exited_with_an_error_fails_the_regression_check() {
    let runs = Runs::new();
    for (name, status) in [("good", 0), ("bad", 1)] {
        let id = ProcessId(1 << 32);
        let mut process = Process::new(id, "host", 7, 1000);
        process.name = Some("train\x1b[2J".into());
        let kernel = Kernel::new(Work::new(id, Span::between(2000, 3000)), "gemm");
        let mut end = ProcessEnd::new(id, 4000, Ending::Exited);
        end.code = Some(status);
        let source = MemorySource::new([process.into(), kernel.into(), end.into()]);
        pump(source, ParquetSink::create(runs.0.path().join(name)).unwrap()).unwrap();
    }
    for (arguments, status) in
        [("good bad --max-regression 5", 1), ("bad good --max-regression 5", 0)]
    {
        let (found, table, message) = runs.diff(arguments);
        assert!(found == status && message.contains("(pid 7) exited with status 1"), "{message}");
        assert!(!(table + &message).contains('\x1b'));
    }
}

#[test]
fn a_regression_sets_the_exit_status_even_if_stdout_is_closed() {
    let (runs, (reader, writer)) = (Runs::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = runs.command("base.json slow.json --max-regression 5");
    assert_eq!(command.stdout(writer).stderr(Stdio::null()).status().unwrap().code(), Some(3));
}

#[test]
fn a_run_with_no_gpu_work_fails_the_regression_check() {
    let runs = Runs::new();
    runs.write("crashed.json", 0, 1, &[]);
    let (status, _, message) = runs.diff("base.json crashed.json --max-regression 5");
    assert!(status == 1 && message.contains("the new run has no GPU work"), "{message}");
}

#[test]
fn two_ranks_of_one_job_are_compared() {
    let runs = Runs::new();
    runs.write("job/0.json", 0, 5, &[("gemm", 500)]);
    runs.write("job/1.json", 1, 5, &[("gemm", 750)]);
    let table = runs.diff("job --ranks 0,1").1;
    assert!(table.contains("from 500 µs to 750 µs, +50.0%"), "{table}");
    let (status, _, message) = runs.diff("job --ranks 0,9");
    assert!(status == 1 && message.contains("rank"), "{message}");
}

#[test]
fn a_truncated_trace_fails_a_regression_check_of_whole_runs() {
    let runs = Runs::new();
    let text = std::fs::read(runs.0.path().join("base.json")).unwrap();
    std::fs::write(runs.0.path().join("cut.json"), &text[..text.len() * 3 / 4]).unwrap();
    let (status, _, stderr) = runs.diff("base.json cut.json --whole --max-regression 5");
    assert!(status == 1 && stderr.contains("lacks records"), "{stderr}");
    assert_eq!(runs.diff("base.json cut.json --max-regression 5").0, 0);
}
