//! What a query selects, hides and refuses.

use std::time::Duration;

use cupti_analysis::*;
use cupti_records::select::Selection;
use cupti_records::*;

use crate::program::{MS, Program, START_NS, US};

/// Runs `query`, and counts its reads after the look at the processes' clocks.
pub fn ask(query: &Query, records: &[Record]) -> (Result<Report, QueryError>, isize) {
    let mut reads = 0_isize;
    let report = query.run(|| {
        reads += 1;
        Ok(MemorySource::new(records.to_vec()))
    });
    (report, reads - 1)
}

pub fn once(records: &[Record]) -> ReadOnce<MemorySource> {
    ReadOnce::new(MemorySource::new(records.to_vec()))
}

pub fn round(program: &mut Program) {
    for name in ["load", "work", "store"] {
        program.launch(name, MS);
    }
    program.sync();
}

fn unmarked() -> Vec<Record> {
    Program::new().repeat(12, round).records
}

fn marked() -> Vec<Record> {
    Program::new().repeat(12, |it| _ = it.range("step", round)).records
}

fn of_steps(steps: std::ops::RangeInclusive<u64>) -> Query {
    Query::default().select(Selection::new().steps(steps))
}

#[test]
fn selected_steps_keep_their_numbers_whether_marked_or_inferred() {
    for (records, inferred) in [(unmarked(), true), (marked(), false)] {
        let report = ask(&of_steps(4..=5), &records).0.unwrap();
        let steps = Vec::from_iter(report.steps.iter().map(|row| (row.step, row.inferred)));
        assert_eq!(steps, [(4, inferred), (5, inferred)]);
        assert_eq!(Vec::from_iter(report.kernels.iter().map(|row| row.count)), [2, 2, 2]);

        let error = ask(&of_steps(12..=20), &records).0.unwrap_err();
        let QueryError::NoSuchStep { steps, inferred: said, .. } = error else { panic!("{error}") };
        assert_eq!((steps, said), (0..=11, inferred));
    }
}

#[test]
fn a_part_gives_the_records_of_inferred_steps() {
    let mut trace = || Ok(MemorySource::new(unmarked()));
    let part = of_steps(2..=4).part(&mut trace).unwrap();
    assert_eq!(part.steps().map(<[_]>::len), Some(3));
    let mut summary = Summary::new();
    pump(part.open(&mut trace).unwrap(), &mut summary).unwrap();
    assert_eq!(summary.count(Kind::Kernel), 9);
}

#[test]
fn a_trace_that_is_read_once_has_marked_steps_to_select_but_no_inferred_ones() {
    let report = of_steps(4..=5).run(once(&marked())).unwrap();
    assert_eq!(report.kernels[0].count, 2);
    let error = of_steps(40..=50).run(once(&marked())).unwrap_err();
    assert!(matches!(error, QueryError::NoSuchStep { inferred: false, .. }), "{error}");
    let error = of_steps(4..=5).run(once(&unmarked())).unwrap_err();
    assert!(matches!(error, QueryError::NeedsSecondRead), "{error}");
}

#[test]
fn each_failure_has_its_own_error() {
    let error = |query: Query, records: &[Record]| ask(&query, records).0.unwrap_err();
    let of = |selection| Query::default().select(selection);
    let single = Program::new().repeat(1, round).records;
    assert!(matches!(error(of_steps(0..=0), &single), QueryError::NoSteps));
    assert!(matches!(
        error(of(Selection::new().ranks([3])), &single),
        QueryError::NothingSelected(_)
    ));

    let reversed = Selection::new().from(Duration::from_secs(2)).until(Duration::from_secs(1));
    assert!(matches!(error(of(reversed), &single), QueryError::Conflict(Conflict::ReversedTimes)));
    let by_line = Query::new(&[View::Efficiency]).select(Selection::new().line("a.py", None));
    assert_eq!(by_line.check(), Err(Conflict::EfficiencyByPlace));

    let broken = [Loss::new(ProcessId(1), START_NS, LossCause::MissingEnd, 0).into()];
    let broken_off = error(Query::default(), &broken);
    assert_eq!(broken_off.to_string(), "the trace has nothing to show, and its end is missing");
    assert!(matches!(broken_off, QueryError::BrokenOff(_)));
    assert_eq!(ask(&Query::new(&[View::Losses]), &broken).0.unwrap().losses.len(), 1);

    let unreadable = Query::default().run(|| Err::<MemorySource, _>(StreamError::new("no disk")));
    assert!(matches!(unreadable, Err(QueryError::Read(error)) if error.to_string() == "no disk"));
}

#[test]
fn a_filter_that_removes_work_between_other_work_hides_the_findings() {
    let selection = Selection::new().kernel(|name| name == "work");
    let source = || selection.clone().apply(MemorySource::new(unmarked()));
    let reports = [
        ask(&Query::default().select(selection.clone()), &unmarked()).0.unwrap(),
        ask(&Query::default().name(|name| name == "work"), &unmarked()).0.unwrap(),
        analyze(source(), View::DEFAULT).unwrap(),
        Query::default().select(Selection::new().devices([0])).run(|| Ok(source())).unwrap(),
    ];
    for report in reports {
        assert_eq!((report.findings_status, report.no_findings()), (FindingsStatus::Hidden, None));
        assert_eq!((report.findings.len(), report.kernels.len()), (0, 1));
        assert!(report.notes.iter().any(|note| note.contains("so there are no findings")));
    }
}

#[test]
fn a_name_chooses_the_rows_of_a_view_of_the_host_and_leaves_all_work() {
    let query = Query::new(&[View::Calls]).name(|name| name.contains("Synchronize"));
    let report = ask(&query, &unmarked()).0.unwrap();
    assert!(!query.leaves_holes());
    assert_eq!((report.calls.len(), report.calls[0].count, report.kernels.len()), (1, 12, 3));
}

#[test]
fn no_findings_says_what_was_checked_and_only_if_it_was() {
    let sentence = ask(&Query::default(), &unmarked()).0.unwrap().no_findings().unwrap();
    assert!(FindingKind::all().iter().all(|kind| sentence.contains(kind.description())));
    assert!(sentence.contains("no proof"), "{sentence}");
    assert_eq!(ask(&Query::new(&[View::Kernels]), &unmarked()).0.unwrap().no_findings(), None);
}

#[test]
fn the_max_of_idle_time_is_the_longest_gap_though_ranges_and_lines_divide_it() {
    let program = |has_stacks: bool| {
        let program = Program::new().repeat(5, |it| {
            for (place, length_ns) in [("train.py:1 load", 30 * MS), ("train.py:2 log", 20 * MS)] {
                has_stacks.then(|| it.at(place));
                it.range(place, |it| it.sleep(length_ns));
            }
            it.launch("work", 100 * US);
        });
        if has_stacks { program.sampled(1) } else { program }
    };
    for report in [program(false).report(), program(true).report()] {
        let longest = report.idle.iter().map(|row| row.max_ns).max();
        assert_eq!(longest, Some(report.gaps[0].duration_ns));
        assert!(report.idle[0].mean_ns < 31e6 && report.idle[0].max_ns > 49 * MS);
    }
}
