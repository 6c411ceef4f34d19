//! Reports of a job with a start-up, in each format and from the library.

use cupti_analysis::{LiveSummary, Query, View};
use cupti_records::*;
use cuscope::render::{self, Style};
use serde_json::{Value, json};

use crate::{PROCESS, START_NS, dataset, run, text};

const MS: i64 = 1_000_000;

/// A second of start-up, and then twenty steps of three kernels that begin every `period_ns`.
fn job(period_ns: i64) -> impl Iterator<Item = Record> {
    let kernel = |name, start_ns| {
        Kernel::new(Work::new(PROCESS, Span::between(start_ns, start_ns + MS)), name).into()
    };
    let names = ["load", "work", "store"].into_iter().cycle().zip(0..60);
    let steps = names.map(move |(name, index)| {
        kernel(name, START_NS + 1000 * MS + index / 3 * period_ns + index % 3 * MS)
    });
    steps.chain([kernel("initialize", START_NS)])
}

fn parsed(trace: &tempfile::TempDir, flags: &[&str]) -> Value {
    serde_json::from_str(&text(trace, &[flags, &["--format", "json"]].concat())).unwrap()
}

#[test]
fn the_screen_has_the_steady_state_and_json_the_whole_trace_too() {
    let trace = dataset(job(3 * MS));
    let screen = text(&trace, &[]);
    assert!(screen.contains("busy 100.0%") && screen.contains("Kernels in the steady state"));
    assert!(
        !screen.contains("initialize")
            && text(&trace, &["--view", "kernels"]).contains("initialize")
    );

    let report = parsed(&trace, &[]);
    let steady = &report["steady_state"];
    assert_eq!([&report["utilization"][0]["span_ns"], &steady["span_ns"]], [1060 * MS, 60 * MS]);
    assert_eq!([&steady["start_up_ns"], &steady["left_out_busy_ns"]], [1000 * MS, MS]);
    let steps = json!([{"kind": null, "count": 20, "median_ns": 3 * MS, "inferred": "yes", "range_ns": null}]);
    assert_eq!(steady["steps"], steps);
}

#[test]
fn a_note_reconciles_the_utilization_table_with_the_headline_if_a_later_step_warms_up() {
    // Steps of 3 ms. Step 10 is the first of a new kind, and has a gap of 120 ms.
    let (mut records, mut now_ns) = (Vec::new(), START_NS);
    for step in 0..20 {
        let names = if step < 10 { ["load", "work", "store"] } else { ["a", "b", "c"] };
        for name in names {
            now_ns += if (step, name) == (10, "b") { 120 * MS } else { 0 };
            let work = Work::new(PROCESS, Span::between(now_ns, now_ns + MS));
            records.push(Kernel::new(work, name).into());
            now_ns += MS;
        }
    }
    let screen = text(dataset(records), &[]);
    let words = Vec::from_iter(screen.split_whitespace()).join(" ");
    for expected in [
        "GPU busy 100.0%. 120 ms of idle gaps in warm-up steps is left out",
        "180 ms 60.0 ms 120 ms 33.3%",
        "This table includes 120 ms of idle gaps in later warm-up steps",
        "Without them, the GPU is busy 100.0% of the time.",
    ] {
        assert!(words.contains(expected), "{expected}\n{screen}");
    }
    assert!(!text(dataset(job(3 * MS)), &[]).contains("This table includes"));
}

#[test]
fn the_page_says_when_its_tables_cover_more_than_its_headline() {
    let (trace, scope) = (dataset(job(3 * MS)), "It includes what the headline leaves out, such");
    assert!(text(&trace, &["--format", "html"]).contains(scope));
    assert!(!text(dataset(job(3 * MS).take(60)), &["--format", "html"]).contains(scope));
}

#[test]
fn the_pages_idle_share_leaves_out_what_its_headline_does() {
    let mut report = cuscope::trace::report(dataset(job(10 * MS)), &Query::default()).unwrap();
    let steady = report.steady_state.as_mut().unwrap();
    assert_eq!([steady.span_ns, steady.utilization[0].busy_ns], [183 * MS, 57 * MS]);
    (steady.warm_up_ns, steady.untraced_ns) = (100 * MS, 7 * MS);
    steady.utilization[0].idle_ns -= steady.untraced_ns;
    let mut page = Vec::new();
    render::html::write(&report, "", true, &mut page).unwrap();
    let page = String::from_utf8(page).unwrap();
    assert!(page.contains("Compute</span><b>75.0%") && page.contains("Idle</span><b>25.0%"));
}

#[test]
fn a_recordings_summary_says_that_it_includes_the_start_up() {
    let (mut live, mut screen) = (LiveSummary::new(), Vec::new());
    live.write(&Batch::new(job(3 * MS).collect())).unwrap();
    render::summary(&live.report(), &mut screen).unwrap();
    let screen = String::from_utf8(screen).unwrap();
    assert!(screen.contains("busy 5.8% of the time.\nThat includes any start-up"), "{screen}");
}

#[test]
fn a_report_of_the_library_serializes_as_the_command_line_prints_it() {
    let trace = dataset(job(10 * MS));
    let report = cuscope::trace::report(&trace, &Query::new(View::ALL)).unwrap();
    let through_text = |json: String| serde_json::from_str::<Value>(&json).unwrap();
    let object = through_text(serde_json::to_string(&report).unwrap());
    for (key, value) in parsed(&trace, &[]).as_object().unwrap() {
        assert_eq!(&object[key], value, "{key}");
    }
    for view in [View::Findings, View::Idle, View::Gaps] {
        assert_eq!(object[view.name()], parsed(&trace, &["--view", view.name()]), "{view}");
    }
    assert_eq!(
        through_text(serde_json::to_string(&report.findings[0]).unwrap()),
        object["findings"][0]
    );
}

#[test]
fn every_format_says_what_no_findings_means() {
    let trace = dataset(job(3 * MS));
    for flags in
        ["", "--format json", "--format html", "--view findings", "--view findings --format csv"]
    {
        let output = run(&trace, &Vec::from_iter(flags.split_whitespace()));
        let all = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(all.matches("No findings. Checked: ").count(), 1, "{flags}: {all}");
    }
}

#[test]
fn findings_without_a_line_say_why() {
    let screen = String::from_utf8(run(dataset(job(10 * MS)), &[]).stdout).unwrap();
    assert!(screen.contains("names its line only if the trace has call stacks"), "{screen}");
}

#[test]
fn a_finding_shows_its_line_and_what_fixing_it_gains() {
    let mut report = cuscope::trace::report(dataset(job(10 * MS)), &Query::default()).unwrap();
    report.findings.truncate(1);
    let finding = &mut report.findings[0];
    [finding.headline, finding.evidence, finding.next_step] =
        ["Blocking syncs: 144 a step", "Each waits.", "Read it once."].map(String::from);
    (finding.file, finding.line) = (Some("train.py".into()), Some(51));
    (finding.function, finding.source) = (Some("log".into()), Some("total += x.item()".into()));
    (finding.step_ns, finding.predicted_step_ns) = (Some(37_300_000), Some(29_200_000));

    let (mut style, mut screen, mut page) = (Style::default(), Vec::new(), Vec::new());
    style.width = 80;
    render::findings(&report, &style, &mut screen).unwrap();
    let expected = "\
1. Blocking syncs: 144 a step, at train.py:51 in log         step 37.3 → 29.2 ms
       total += x.item()
   Each waits.
   Next: Read it once.
`step A → B` is the mean step time now, and the predicted time if only that
finding is fixed.
";
    let screen = String::from_utf8(screen).unwrap();
    assert!(screen.ends_with(expected), "{screen}");
    report.findings[0].step_ns = Some(1200 * MS);
    render::html::write(&report, "", true, &mut page).unwrap();
    assert!(String::from_utf8(page).unwrap().contains("<b>1.20 s → 29.2 ms</b>"));
}
