//! What `--last` counts back from, what it refuses, and what the report says.

use std::process::Command;
use std::time::Duration;

use cupti_analysis::{Query, QueryError, ReadOnce};
use cupti_export_parquet::{Keep, ParquetSink};
use cupti_records::select::Selection;
use cupti_records::*;
use serde_json::json;

use crate::{PROCESS, START_NS, dataset, kernels, refusal, rows, text};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const LAST_TWO: [&str; 6] = ["--view", "kernels", "--sort", "name", "--last", "150us"];

#[test]
fn last_counts_from_the_end_of_the_last_event_and_ignores_later_records() {
    let late = Span::between(START_NS + 200_000, START_NS + 3_600_000_000_000);
    let mut unclosed = Range::new(PROCESS, RangeId::new(PROCESS, 1), late, ThreadId(42), "main");
    unclosed.closed = false;
    let signs: [Record; 5] = [
        unclosed.into(),
        Overhead::new(PROCESS, late, Overhead::TRACING_OFF).into(),
        HostSample::new(PROCESS, late, ThreadId(42), StackId::new(PROCESS, 1)).into(),
        Loss::new(PROCESS, late.end_ns(), LossCause::Dropped, 1).into(),
        ProcessEnd::new(PROCESS, late.end_ns(), Ending::Stopped).into(),
    ];
    let trace = dataset(kernels(&NAMES).chain(signs));
    assert_eq!(rows(&trace, &LAST_TWO, &["name"]), json!([["c"], ["d"]]));
}

#[test]
fn a_report_says_what_it_covers() {
    let trace = dataset(kernels(&NAMES));
    let says = |flags: &[&str], note: &str| {
        let text = text(&trace, &[&["--view", "kernels"], flags].concat());
        assert!(text.contains(note), "{text}");
    };
    says(&["--last", "150us"], "the last 150 µs of the trace's 304 µs (--from 0.000154s)");
    says(&["--last", "500000years"], "the whole trace: its 304 µs are no more than --last");
    says(&["--from", "1us", "--until", "1s"], "the trace from 0.000001s until 1.000000s");
}

#[test]
fn last_is_refused_if_it_selects_nothing_or_comes_with_other_time_filters() {
    let trace = dataset(kernels(&NAMES));
    let cases: [(&[&str], _); 7] = [
        (&["--last", "0s"], "--last must be longer than 0"),
        (&["--last", "-30s"], "cannot be negative"),
        (&["--last", "30"], "write it like 1.5s"),
        (&["--last", "99999999999999999999years"], "too large"),
        (&["--last", "1s", "--from", "0s"], "does not go with --from, --until or --step"),
        (&["--last", "1s", "--until", "1s"], "does not go with --from, --until or --step"),
        (&["--last", "1s", "--step", "3"], "does not go with --from, --until or --step"),
    ];
    for (flags, cause) in cases {
        let (status, message) = refusal(&trace, flags);
        assert!(status == 2 && message.contains(cause), "{flags:?}: {status}, {message}");
    }
}

#[test]
fn a_pipe_is_refused_because_its_end_is_not_known() {
    let query = Query::default().select(Selection::new().last(Duration::from_secs(1)));
    let error = query.run(ReadOnce::new(MemorySource::new(kernels(&NAMES)))).unwrap_err();
    assert!(matches!(error, QueryError::UnknownEnd), "{error}");
}

#[test]
fn a_selection_applies_last_only_to_a_source_that_knows_its_end() {
    let (last, kept) = (Selection::new().last(Duration::from_micros(150)), Collector::new());
    pump(last.clone().apply(MemorySource::new(kernels(&NAMES))), kept.clone()).unwrap();
    assert_eq!(kept.take(), Vec::from_iter(kernels(&NAMES).skip(2)));
    let part = Selection::new().ranks([0]).apply(MemorySource::new(kernels(&NAMES)));
    let error = pump(last.apply(part), kept).unwrap_err();
    assert!(error.to_string().contains("its end is not known"), "{error}");
}

#[test]
fn last_works_in_export_and_on_an_imported_file() {
    let (trace, folder) = (dataset(kernels(&NAMES)), tempfile::tempdir().unwrap());
    let file = folder.path().join("timeline.json");
    let mut export = Command::new(env!("CARGO_BIN_EXE_cuscope"));
    export.arg("export").arg(trace.path()).args(["--to", "chrome", "--last", "250us", "-o"]);
    let said = String::from_utf8(export.arg(&file).output().unwrap().stderr).unwrap();
    assert!(said.contains("the last 250 µs") && said.contains("kernels: 3"), "{said}");
    assert_eq!(rows(&file, &LAST_TWO, &["name"]), json!([["c"], ["d"]]));
}

#[test]
fn a_flight_recorder_that_still_runs_gives_its_newest_records() {
    let folder = tempfile::tempdir().unwrap();
    let keep = Keep::Newest(Duration::from_micros(150));
    let mut sink = ParquetSink::builder(folder.path()).keep(keep).create().unwrap();
    sink.write(&Batch::new(vec![Process::new(PROCESS, "node", 42, START_NS).into()])).unwrap();
    for kernel in kernels(&["old", "old", "a", "b", "c", "d"]) {
        sink.write(&Batch::new(vec![kernel])).unwrap();
        sink.flush().unwrap();
    }
    assert_eq!(rows(&folder, &LAST_TWO, &["name"]), json!([["c"], ["d"]]));
    let causes = rows(&folder, &["--view", "losses", "--last", "1us"], &["cause"]).to_string();
    assert!(causes.contains("expired") && causes.contains("missing_end"), "{causes}");
}
