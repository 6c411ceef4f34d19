//! `cuscope export`, run as a user runs it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use cupti_export_parquet::ParquetSink;
use cupti_records::*;
use serde_json::Value;
use tempfile::TempDir;

/// A folder with a dataset called `trace`.
fn folder_with(records: impl IntoIterator<Item = Record>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let sink = ParquetSink::create(folder.path().join("trace")).unwrap();
    pump(MemorySource::new(records), sink).unwrap();
    folder
}

/// Two ranks, with a kernel in each of three steps.
fn job() -> Vec<Record> {
    let (start_ns, mut records) = (1_760_000_000_000_000_000, Vec::new());
    for rank in 0..2 {
        let id = ProcessId(i64::from(rank) << 32);
        let mut process = Process::new(id, "host", 1, start_ns);
        process.rank = Some(rank);
        records.push(process.into());
        for step in 0..3 {
            let span = Span::with_duration(start_ns + step * 1_000_000, 500).unwrap();
            let range_id = RangeId::new(id, step as u64);
            let mut work = Work::new(id, span);
            work.origin.range = Some(RangeRef { id: range_id, inferred: false });
            records
                .push(Range::new(id, range_id, span, ThreadId(1), format!("step {step}")).into());
            records.push(Kernel::new(work, format!("r{rank} s{step}")).into());
        }
    }
    records
}

fn export(folder: &TempDir, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuscope"));
    command.current_dir(folder).arg("export").args(args.split(' ')).output().unwrap()
}

fn succeeds(folder: &TempDir, args: &str) -> Vec<u8> {
    let output = export(folder, args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn fails(folder: &TempDir, args: &str, code: i32, cause: &str) {
    let output = export(folder, args);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains(cause), "{args}: {message}");
    assert_eq!(output.status.code(), Some(code), "{args}: {message}");
}

fn kernels(json: &[u8]) -> Vec<String> {
    let trace: Value = serde_json::from_slice(json).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let kernels = events.filter(|event| event["cat"] == "kernel");
    kernels.map(|kernel| kernel["name"].as_str().unwrap().to_owned()).collect()
}

fn read(path: impl AsRef<Path>) -> Vec<Record> {
    let records = Collector::new();
    pump(cuscope::trace::open(path).unwrap(), records.clone()).unwrap();
    records.take()
}

#[test]
fn flags_select_the_part_of_the_trace_to_export() {
    let folder = folder_with(job());
    let chosen = |flags| kernels(&succeeds(&folder, &format!("trace --to chrome {flags}")));
    assert_eq!(chosen("--rank 1 --step 1-"), ["r1 s1", "r1 s2"]);
    assert_eq!(chosen("--rank 0 --from 0.5ms --until 1500us"), ["r0 s1"]);
    assert_eq!(chosen("--range 2$ --kernel r1"), ["r1 s2"]);
}

#[test]
fn steps_that_no_range_marks_are_inferred() {
    let kernel = |index: i64| {
        let span = Span::with_duration(1_000_000 * (1 + index), 500).unwrap();
        Kernel::new(Work::new(ProcessId(1), span), format!("k{}", index % 4)).into()
    };
    let folder = folder_with((0..80).map(kernel));
    assert_eq!(kernels(&succeeds(&folder, "trace --to chrome --step 5")), ["k0", "k1", "k2", "k3"]);
}

#[test]
fn a_folder_gets_a_file_for_each_rank() {
    let folder = folder_with(job());
    succeeds(&folder, "trace --to chrome -o ranks/");
    let second = fs::read(folder.path().join("ranks/rank-1.json")).unwrap();
    assert_eq!(kernels(&second), ["r1 s0", "r1 s1", "r1 s2"]);
    succeeds(&folder, "trace --to perfetto --gzip -o ranks");
    assert!(folder.path().join("ranks/rank-0.pftrace.gz").is_file());
    fails(&folder, "trace --to chrome --gzip -o ranks", 1, "holds rank-");
}

#[test]
fn a_failed_export_creates_no_file_and_keeps_an_existing_one() {
    let folder = folder_with(job());
    fs::write(folder.path().join("old.json"), "before").unwrap();
    fails(&folder, "trace --to chrome -o new.json --step 9", 1, "no such step");
    fails(&folder, "trace --to chrome -o old.json --rank 9", 1, "no such rank");
    fails(&folder, "trace --to chrome -o nowhere/new.json", 1, "nowhere/new.json");
    fails(&folder, "nothing --to chrome -o new.json", 1, "nothing");
    fails(&folder, "trace --to chrome --from 5", 2, "200ms");
    assert_eq!(fs::read(folder.path().join("old.json")).unwrap(), b"before");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn the_input_is_never_overwritten() {
    let folder = folder_with(job());
    succeeds(&folder, "trace --to chrome -o ranks/");
    succeeds(&folder, "trace --to chrome -o trace/timeline.json");
    std::os::unix::fs::symlink("ranks/rank-0.json", folder.path().join("link.json")).unwrap();
    for (trace, output) in [
        ("ranks/rank-0.json", "./ranks/rank-0.json"),
        ("ranks/rank-0.json", "link.json"),
        ("ranks/rank-0.json", "ranks/"),
        ("ranks", "ranks/"),
        ("ranks", "ranks/rank-1.json"),
        ("trace", "trace/kernels/part.parquet"),
    ] {
        fails(&folder, &format!("{trace} --to chrome -o {output}"), 1, "the trace itself");
    }
}

/// What a timeline keeps of a record, in a form that can be compared.
fn comparable_fields(record: &Record) -> Option<String> {
    let place = |work: &Work| {
        // In torch.profiler's JSON, graph 0 is no graph.
        let node = work.graph.filter(|node| node.graph != 0);
        (work.device, work.context, work.stream, work.origin.correlation, node)
    };
    let details = match record {
        Record::Process(it) => format!("{:?}", (&it.host, it.pid, it.rank, &it.name)),
        Record::Kernel(it) => {
            let shape = (it.grid, it.block, it.cluster, it.registers, it.local_bytes);
            let shared = (it.static_shared_bytes, it.dynamic_shared_bytes);
            // A timeline has no calls for a batch to refer to.
            let mut collective = it.collective.as_deref().cloned();
            collective.iter_mut().for_each(|it| it.batch = None);
            format!("{:?}", (place(&it.work), &it.name, shape, shared, collective))
        }
        Record::Memcpy(it) => {
            let ends = (it.direction, it.source, it.destination, it.peers);
            format!("{:?}", (place(&it.work), it.bytes, ends))
        }
        Record::Memset(it) => format!("{:?}", (place(&it.work), it.bytes, it.value, it.memory)),
        Record::GraphRun(it) => format!("{:?}", (it.work.stream, it.graph)),
        Record::ApiCall(it) => {
            format!("{:?}", (&it.name, it.thread, it.api, it.correlation, it.result))
        }
        Record::Range(it) if it.kind != RangeKind::Mark => {
            let labels = (&it.name, &it.domain, &it.category, &it.shapes);
            format!("{:?}", (labels, it.thread, it.kind, it.closed, it.trace))
        }
        Record::Synchronization(it) => format!("{:?}", (it.kind, it.context, it.stream, it.event)),
        Record::DeviceSpan(it) => {
            format!("{:?}", (&it.label, it.device, it.stream, it.block, it.sm))
        }
        Record::Overhead(it) => format!("{:?}", (&it.name, it.thread)),
        Record::Unfinished(it) => format!("{:?}", (it.kind, &it.name, it.device, it.stream)),
        Record::Loss(it) if it.cause != LossCause::Unmodelled => {
            format!("{:?}", (it.cause, it.count, &it.detail))
        }
        _ => return None,
    };
    Some(format!("{} {:?} of {}: {details}", record.kind(), record.span(), record.process()))
}

#[test]
fn an_exported_json_timeline_is_imported_with_the_same_records() {
    let records = specimens::stored(1, 2000);
    let folder = folder_with(records.clone());
    succeeds(&folder, "trace --to chrome -o timeline.json.gz");
    let essences = |records: &[Record]| -> std::collections::BTreeSet<_> {
        records.iter().filter_map(comparable_fields).collect()
    };
    let (written, read) =
        (essences(&records), essences(&read(folder.path().join("timeline.json.gz"))));
    let differing: Vec<_> = written.symmetric_difference(&read).collect();
    assert!(differing.is_empty(), "{} differ: {:#?}", differing.len(), &differing[..2]);
}

#[cfg(feature = "otlp")]
#[test]
fn flags_of_the_other_kind_of_export_are_refused() {
    let folder = folder_with(job());
    fails(&folder, "trace --to otlp -o spans.json", 2, "writes no file");
    fails(&folder, "trace --to chrome --otlp http://127.0.0.1:1", 2, "--to otlp");
}

#[test]
fn a_view_or_a_table_goes_to_a_parquet_file_or_to_a_pipe() {
    let folder = folder_with(job());
    for (what, rows) in [("--view kernels --rank 1", 3), ("--table range_paths", 6)] {
        let output = export(&folder, &format!("trace --to parquet {what} -o out.parquet"));
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("(rows: {rows})")));
        let piped = succeeds(&folder, &format!("trace --to parquet {what}"));
        assert!(piped.starts_with(b"PAR1") && piped.ends_with(b"PAR1"));
        assert_eq!(fs::read(folder.path().join("out.parquet")).unwrap(), piped);
    }
}

#[test]
fn a_parquet_export_says_what_is_wrong_with_its_flags() {
    let folder = folder_with(job());
    for (args, status, words) in [
        ("--to parquet -o a.parquet", 2, "--view or --table"),
        ("--to chrome --view steps", 2, "go with --to parquet"),
        ("--to parquet --view steps -o a.parquet.gz", 2, "compressed already"),
        ("--to parquet --view steps -o folder/", 2, "one file"),
        ("--to parquet --view steps -o trace/steps.parquet", 1, "would change the trace"),
        ("--to parquet --table kernels -o absent/a.parquet", 1, "cannot write absent/a.parquet"),
    ] {
        let output = export(&folder, &format!("trace {args}"));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && stderr.contains(words), "{args}: {stderr}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
