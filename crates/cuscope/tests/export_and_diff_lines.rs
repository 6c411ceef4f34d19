//! What `cuscope export` and `cuscope diff` make of a dataset's stacks.

use std::io::Read;
use std::process::{Command, Output};

use cupti_export_parquet::ParquetSink;
use cupti_records::*;
use serde_json::{Value, json};
use tempfile::TempDir;

const PROCESS: ProcessId = ProcessId(1 << 32);
const THREAD: ThreadId = ThreadId(1);

/// A line of `main` in train.py: its number, its text, its kernel and its microseconds. With no
/// kernel, the host spends that time there. Line 0 is work with no stack.
type Line = (u32, &'static str, Option<&'static str>, i64);

const BEFORE: [Line; 4] = [
    (10, "x = next(batches)", None, 8000),
    (11, "y = model(x)", Some("gemm;\n<1>"), 900),
    (12, "total += y.norm().item()", Some("reduce"), 100),
    (0, "", Some("stray"), 10),
];
const AFTER: [Line; 5] = [
    (13, "x = next(batches)", None, 12_000),
    (14, "=y = \x1b[2J model(x)", Some("gemm;\n<1>"), 1200),
    (15, "total += y.norm().item()", Some("reduce"), 100),
    (16, "log(total)", Some("copy"), 20),
    (0, "", Some("stray"), 10),
];

/// Four steps of `lines`.
fn job(lines: &[Line]) -> Vec<Record> {
    let stack_of = |line: u32| (line > 0).then(|| StackId::new(PROCESS, line.into()));
    let mut records = vec![Record::from(Process::new(PROCESS, "host", 1, 1))];
    for (&(line, text, ..), id) in lines.iter().filter_map(|it| Some((it, stack_of(it.0)?))) {
        let frame_id = FrameId::new(PROCESS, line.into());
        let mut frame = Frame::new(PROCESS, frame_id, Language::Python, "main");
        (frame.file, frame.line, frame.function_line) =
            (Some("/job/train.py".into()), Some(line), Some(1));
        (frame.source, frame.owner) = (Some(text.into()), Owner::User);
        let mut stack = Stack::new(PROCESS, id, frame_id, None);
        stack.user_frame = Some(frame_id);
        records.extend([frame.into(), stack.into()]);
    }
    let mut now_ns = 1_760_000_000_000_000_000;
    for step in 0..4 {
        let (began_ns, range) = (now_ns, RangeId::new(PROCESS, step));
        for &(line, _, kernel, us) in lines {
            let span = Span::between(now_ns, now_ns + us * 1000);
            now_ns = span.end_ns();
            let mut work = Work::new(PROCESS, span);
            work.origin.launch = Some(Launch { time_ns: span.start_ns(), thread: THREAD });
            work.origin.range = Some(RangeRef { id: range, inferred: false });
            work.origin.stack = stack_of(line);
            records.extend(match kernel {
                Some(name) => Some(Kernel::new(work, name).into()),
                None => stack_of(line).map(|stack| {
                    let mut sample = HostSample::new(PROCESS, span, THREAD, stack);
                    sample.count = 4;
                    Record::from(sample)
                }),
            });
        }
        let span = Span::between(began_ns, now_ns);
        records.push(Range::new(PROCESS, range, span, THREAD, format!("step {step}")).into());
    }
    records
}

/// A folder with the datasets `before`, `after`, `bare`, which has no stacks, and `idle`, which has
/// no GPU work.
fn traces() -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, lines) in
        [("before", &BEFORE[..]), ("after", &AFTER), ("bare", &BEFORE[3..]), ("idle", &BEFORE[..1])]
    {
        let sink = ParquetSink::create(folder.path().join(name)).unwrap();
        pump(MemorySource::new(job(lines)), sink).unwrap();
    }
    folder
}

/// Runs a command that must end with `status`, and gives its stdout and stderr.
fn run(folder: &TempDir, arguments: &str, status: i32) -> (String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuscope"));
    let command = command.current_dir(folder).env("COLUMNS", "120").args(arguments.split(' '));
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(found.code(), Some(status), "{arguments}: {stderr}");
    (stdout, stderr)
}

fn unzipped(folder: &TempDir, name: &str) -> String {
    let (file, mut bytes) = (std::fs::File::open(folder.path().join(name)).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn folded_stacks_have_the_chosen_measure_of_the_chosen_part() {
    let folder = traces();
    let folded = |flags| run(&folder, &format!("export before --to folded{flags}"), 0).0;
    assert_eq!(
        Vec::from_iter(folded("").lines()),
        [
            "(no stack);stray 40000",
            r"main (/job/train.py:11);gemm\u{3b}\u{a}<1> 3600000",
            "main (/job/train.py:12);reduce 400000",
        ]
    );
    assert_eq!(folded(" --weight idle"), "main (/job/train.py:10) 24000000\n");
    assert_eq!(
        folded(" --weight launches --kernel reduce --step 1-2"),
        "main (/job/train.py:12);reduce 2\n"
    );
    folded(" -o stacks.txt.gz");
    assert_eq!(unzipped(&folder, "stacks.txt.gz"), folded(""));
}

#[test]
fn pprof_leaves_out_idle_time_if_unselected_work_would_count_as_idle() {
    let folder = traces();
    let (_, message) = run(&folder, "export before --to pprof -o whole.pprof", 0);
    assert_eq!(message, "Wrote whole.pprof (GPU time: 4.04 ms). Open it with go tool pprof\n");
    assert!(unzipped(&folder, "whole.pprof").contains("gemm;\n<1>"));
    let (_, message) = run(&folder, "export before --to pprof -o part.pprof --kernel stray", 0);
    assert!(message.contains("idle time is left out"), "{message}");
    assert!(!unzipped(&folder, "part.pprof").contains("train.py"));
}

#[test]
fn a_profile_of_nothing_is_refused_and_one_without_stacks_has_a_note() {
    let folder = traces();
    let (folded, message) = run(&folder, "export bare --to folded", 0);
    assert!(
        folded == "(no stack);stray 40000\n" && message.contains("no call stacks"),
        "{message}"
    );
    for (arguments, status, cause) in [
        ("idle --to pprof -o out", 1, "no GPU work"),
        ("before --to pprof -o out --step 9", 1, "no such step"),
        ("before --to pprof -o nowhere/out", 1, "cannot write nowhere/out"),
        ("before --to folded -o before/kernels/out.parquet", 1, "the trace itself"),
        ("before --to folded -o out/", 2, "one file"),
        ("before --to folded --weight idle --kernel gemm", 2, "not selected"),
        ("before --to chrome --weight idle", 2, "--weight goes with"),
    ] {
        let (_, message) = run(&folder, &format!("export {arguments}"), status);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    assert!(!folder.path().join("out").exists());
}

#[test]
fn a_timeline_that_begins_in_a_gap_shows_what_the_host_did_there() {
    let (json, _) = run(&traces(), "export before --to chrome --from 10ms --until 12ms", 0);
    assert!(json.contains(r#""name":"train.py:10 main","dur":8000.000"#), "{json}");
}

#[test]
fn diff_shows_where_moved_lines_were_and_escapes_their_text() {
    let (table, _) = run(&traces(), "diff before after", 0);
    let section = |title| {
        let lines = table.lines().skip_while(move |line| *line != title).skip(2);
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        Vec::from_iter(lines.take_while(|line| !line.is_empty()).map(words))
    };
    let [slower, appeared] = &section("GPU time by line")[..] else { panic!("{table}") };
    assert!(
        slower.starts_with("slower 900 µs 1.20 ms 300 µs +33.3% 0.0% train.py:14 11, edited =y"),
        "{table}"
    );
    assert_eq!(appeared, "appeared 0 ns 20.0 µs 20.0 µs train.py:16 log(total)");
    assert_eq!(
        section("Idle time by line"),
        ["slower 8.00 ms 12.0 ms 4.00 ms +50.0% 0.0% train.py:13 10 x = next(batches)"]
    );
    assert!(!table.contains('\x1b'));
}

#[test]
fn diff_has_lines_in_json_and_csv() {
    let folder = traces();
    let rows = |arguments| -> Vec<Value> {
        serde_json::from_str(&run(&folder, &format!("diff {arguments} --format json"), 0).0)
            .unwrap()
    };
    let keys = ["subject", "verdict", "file", "line", "base_line", "matched_by"];
    let found = rows("before after").into_iter().find(|row| row["name"] == "train.py:15").unwrap();
    assert_eq!(
        json!(keys.map(|key| &found[key])),
        json!(["line", "same", "/job/train.py", 15, 12, "text"])
    );
    assert!(rows("before after --kernel gemm").iter().all(|row| row["subject"] != "line_idle"));
    assert!(rows("bare after").iter().all(|row| row["line"].is_null()));

    let (csv, _) = run(&folder, "diff before after --format csv", 0);
    assert!(csv.contains(",/job/train.py,14,main,'=y") && !csv.contains(",=y"), "{csv}");
    assert!(
        run(&folder, "diff bare after --format csv", 0).1.contains("the base run has no stacks")
    );
}
