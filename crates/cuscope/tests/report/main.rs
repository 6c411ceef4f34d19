//! `cuscope report`, run as a user runs it.

mod lines;
mod steady;
mod windows;

use std::path::Path;
use std::process::{Command, Output};

use cupti_analysis::View;
use cupti_export_parquet::ParquetSink;
use cupti_records::specimens::{self, HOSTILE_NAMES};
use cupti_records::*;
use serde_json::{Value, json};
use tempfile::TempDir;

const PROCESS: ProcessId = ProcessId(1);
const START_NS: i64 = 1_700_000_000_000_000_000;

fn dataset(records: impl IntoIterator<Item = Record>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let process = Process::new(PROCESS, "node", 42, START_NS).into();
    let source = MemorySource::new(records.into_iter().chain([process]));
    pump(source, ParquetSink::create(folder.path()).unwrap()).unwrap();
    folder
}

/// Kernels that start 100 µs apart, and last 1 µs more than the one before.
fn kernels<'a>(names: &'a [&str]) -> impl Iterator<Item = Record> + 'a {
    names.iter().zip(1..).map(|(name, index)| {
        let span = Span::with_duration(START_NS + index * 100_000, index * 1_000).unwrap();
        Kernel::new(Work::new(PROCESS, span), *name).into()
    })
}

fn run(trace: impl AsRef<Path>, flags: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuscope"));
    command.arg("report").arg(trace.as_ref()).args(flags).env("COLUMNS", "80").output().unwrap()
}

#[track_caller]
fn text(trace: impl AsRef<Path>, flags: &[&str]) -> String {
    let output = run(trace, flags);
    assert!(output.status.success(), "{flags:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn rows(trace: impl AsRef<Path>, flags: &[&str], keys: &[&str]) -> Value {
    let rows = text(trace, &[flags, &["--format", "json"]].concat());
    let rows: Vec<Value> = serde_json::from_str(&rows).unwrap();
    let pick =
        |row: &Value| keys.iter().map(|key| row.get(key).unwrap().clone()).collect::<Value>();
    rows.iter().map(pick).collect()
}

#[track_caller]
fn refusal(trace: impl AsRef<Path>, flags: &[&str]) -> (i32, String) {
    let output = run(trace, flags);
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_fixed_views_have_their_keys_in_base_units() {
    let trace = dataset(kernels(&["a", "b", "a"]));
    let kernels = rows(&trace, &["--view", "kernels"], &["name", "count", "total_ns"]);
    assert_eq!(kernels, json!([["a", 2, 4000], ["b", 1, 2000]]));
    let keys = ["rank", "device", "span_ns", "busy_ns", "idle_ns"];
    assert_eq!(
        rows(&trace, &["--view", "utilization"], &keys),
        json!([[null, 0, 203_000, 6000, 197_000]])
    );
}

#[test]
fn the_default_report_leads_with_findings() {
    let trace = dataset(kernels(&["void at::fill<float, 4>(float*)", "gemm", "gemm"]));
    let expected = "\
3 kernels on 1 GPU in 203 µs, busy 3.0% of the time.

Findings, by GPU time at stake
1. Launch-bound: the GPU idles between short kernels               197 µs, 97.0%
   The GPU is idle 97.0% of the time. Its work lasts 2.00 µs on average, with 2
   gaps of 98.5 µs between.
   Next: Launch less often: use CUDA graphs, fuse kernels (torch.compile) or
         raise the batch size. --view idle shows where.
A finding names its line only if the trace has call stacks for it: see
--view lines.

Utilization
device    span     busy    idle  busy %  compute
     0  203 µs  6.00 µs  197 µs    3.0%  6.00 µs

Kernels
count    total  share     mean  class        kernel
    2  5.00 µs  83.3%  2.50 µs  matmul       gemm
    1  1.00 µs  16.7%  1.00 µs  elementwise  fill<float, 4>
By class: matmul 83.3%, elementwise 16.7%

For more, see --list-views, --view NAME or --format html.
";
    assert_eq!(text(&trace, &[]), expected);
}

#[test]
fn rows_are_filtered_then_sorted_then_cut() {
    let trace = dataset(kernels(&["b", "c", "a", "other"]));
    let names = |flags: &[&str]| rows(&trace, &[&["--view", "kernels"], flags].concat(), &["name"]);
    assert_eq!(names(&["--sort", "name", "--top", "2"]), json!([["a"], ["b"]]));
    assert_eq!(names(&["--sort", "total:asc", "--top", "1"]), json!([["b"]]));
    assert_eq!(names(&["--name", "^.$", "--sort", "max_ns"]), json!([["a"], ["c"], ["b"]]));
}

#[test]
fn steps_begin_where_a_pattern_says() {
    let trace = dataset(kernels(&["a", "b", "c"].repeat(3)));
    let flags = ["--view", "steps", "--step-at", "^[ac]$"];
    assert_eq!(rows(&trace, &flags, &["kernels"]), json!([[2], [3], [3], [1]]));
    let flags = ["--step-at", "b", "--step", "2", "--sort", "name"];
    assert_eq!(rows(&trace, &flags, &["name"]), json!([["b"], ["c"]]));
    assert!(refusal(&trace, &["--step-at", "d"]).1.contains("--step-at matches no"));
}

#[test]
fn inferred_steps_can_be_selected() {
    let trace = dataset(kernels(&["a", "b", "c"].repeat(5)));
    let flags = ["--step", "1-2", "--sort", "name"];
    let expected = json!([["a", 4000, 7000], ["b", 5000, 8000], ["c", 6000, 9000]]);
    assert_eq!(rows(&trace, &flags, &["name", "min_ns", "max_ns"]), expected);
    assert!(refusal(&trace, &["--step", "5"]).1.contains("from 0 to 4"));
}

#[test]
fn a_filter_that_makes_the_gpu_look_idle_gives_no_findings() {
    let trace = dataset(kernels(&["a", "b", "a"]));
    let report = text(&trace, &["--name", "a"]);
    assert!(!report.contains("Launch-bound") && report.contains("counts as idle"), "{report}");
}

#[test]
fn every_format_shows_losses_and_unfinished_work() {
    let mut hung = Unfinished::new(PROCESS, START_NS, Kind::Kernel);
    hung.name = Some("spin".into());
    let lost = Loss::new(PROCESS, START_NS, LossCause::Dropped, 7);
    let trace = dataset(kernels(&["a"]).chain([hung.into(), lost.into()]));
    for flags in [&[][..], &["--view", "calls"], &["--format", "json"], &["--format", "csv"]] {
        let output = run(&trace, flags);
        let all = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(all.contains("7 records lost") && all.contains("unfinished work"), "{all}");
    }
    assert!(text(&trace, &[]).contains("spin"));
}

#[test]
fn hostile_names_stay_text() {
    let names = [HOSTILE_NAMES, &["=HYPERLINK(\"x\")"]].concat();
    let trace = dataset(kernels(&names));
    let in_json = rows(&trace, &["--sort", "total_ns:asc"], &["name"]);
    assert_eq!(in_json, names.iter().map(|name| json!([name])).collect::<Value>());

    let csv = text(&trace, &["--format", "csv"]);
    let records: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!((records.len(), &records[0][0]), (names.len(), "'=HYPERLINK(\"x\")"));

    let table = text(&trace, &["--view", "kernels", "--top", "0"]);
    assert_eq!(table.lines().count(), names.len() + 2);
    assert!(
        table.lines().all(|line| line.chars().count() <= 80 && !line.contains(char::is_control))
    );
}

#[test]
fn every_view_renders_extreme_records_and_none() {
    let (extreme, empty) = (dataset(specimens::stored(1, 300)), dataset([]));
    let listed = text(&empty, &["--list-views"]);
    for view in View::ALL {
        assert!(listed.contains(view.description()));
        assert_eq!(text(&empty, &["--view", view.name(), "--format", "json"]), "[]\n");
        let table = text(&extreme, &["--view", view.name()]);
        assert!(table.lines().all(|line| !line.contains(char::is_control)), "{table}");
    }
    let report: Value = serde_json::from_str(&text(&extreme, &["--format", "json"])).unwrap();
    assert!(report["findings"].is_array() && report["warnings"][0].is_string());
}

#[test]
fn a_file_gets_the_format_of_its_extension() {
    let (trace, folder) = (dataset(kernels(&["a"])), tempfile::tempdir().unwrap());
    let file = folder.path().join("kernels.CSV");
    assert_eq!(text(&trace, &["-o", file.to_str().unwrap()]), "");
    assert!(std::fs::read_to_string(file).unwrap().starts_with("name,count,total_ns,"));
}

#[test]
fn a_failure_names_its_cause_and_overwrites_no_file() {
    let (trace, folder) = (dataset(kernels(&["a"])), tempfile::tempdir().unwrap());
    let (status, message) = refusal(&trace, &["--view", "calls", "--sort", "colour"]);
    assert!(status == 2 && message.contains("`colour`; it has name, count"), "{message}");
    let (status, message) = refusal(&trace, &["--view", "kernel"]);
    assert!(status == 2 && message.contains("kernels"), "{message}");

    let earlier = folder.path().join("earlier.txt");
    std::fs::write(&earlier, "kept").unwrap();
    assert_eq!(refusal(&trace, &["--rank", "9", "-o", earlier.to_str().unwrap()]).0, 1);
    assert_eq!(std::fs::read_to_string(&earlier).unwrap(), "kept");
    let (status, message) = refusal(&trace, &["-o", earlier.join("below").to_str().unwrap()]);
    assert!(status == 1 && message.contains("earlier.txt"), "{message}");

    let part = trace.path().join("kernels").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(refusal(&trace, &["-o", part.to_str().unwrap()]).0, 1);
    assert_eq!(rows(&trace, &["--view", "kernels"], &["count"]), json!([[1]]));
}

#[test]
fn the_manual_defines_every_view_and_column() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let read = |page: &str| std::fs::read_to_string(docs.join(page)).unwrap();
    // It leaves some views to the pages that it links to.
    let mut manual = read("reports.md");
    let pages = docs.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let linked = Vec::from_iter(pages.filter(|page| manual.contains(&format!("]({page})"))));
    manual.extend(linked.iter().map(|page| read(page)));
    for &view in View::ALL.iter().filter(|view| **view != View::Efficiency) {
        let columns = cupti_analysis::Report::default().table(view).columns;
        for name in columns.iter().map(|column| column.key).chain([view.name()]) {
            assert!(manual.contains(&format!("`{name}`")), "{view}: {name}");
        }
    }
}

#[test]
fn a_part_of_a_trace_keeps_its_times_and_its_steps_numbers() {
    let trace = dataset(kernels(&["a", "b", "c"].repeat(8)));
    let keys = ["step", "offset_ns"];
    assert_eq!(
        rows(&trace, &["--view", "steps", "--step", "2-3"], &keys),
        json!([[2, 600_000], [3, 900_000]])
    );
    assert_eq!(
        rows(&trace, &["--view", "steps", "--from", "850us"], &keys)[0],
        json!([0, 900_000])
    );
    assert_eq!(run(&trace, &["--from", "2ms", "--until", "1ms"]).status.code(), Some(2));
}

#[test]
fn inferred_steps_are_those_of_the_chosen_rank() {
    let mut other = Process::new(ProcessId(2), "node", 43, START_NS);
    other.rank = Some(1);
    let names = ["a", "b", "c"].repeat(8);
    let later = names.iter().zip(1..).map(|(name, index)| {
        let span = Span::with_duration(START_NS + index * 100_000 + 50_000, 1_000).unwrap();
        Kernel::new(Work::new(ProcessId(2), span), *name).into()
    });
    let trace = dataset(kernels(&names).chain(later).chain([other.into()]));
    let flags = ["--view", "steps", "--step", "2", "--rank", "1"];
    assert_eq!(rows(&trace, &flags, &["rank", "step", "offset_ns"]), json!([[1, 2, 650_000]]));
}

#[test]
fn the_name_filter_selects_rows_in_views_of_host_activity() {
    let span = Span::between(START_NS, START_NS + 10);
    let call = |name| ApiCall::new(PROCESS, span, ThreadId(1), name, CallKind::of(name)).into();
    let trace = dataset(["cuMemAlloc", "cuLaunchKernel"].map(call));
    assert_eq!(
        rows(&trace, &["--view", "calls", "--name", "Mem"], &["name"]),
        json!([["cuMemAlloc"]])
    );
}
