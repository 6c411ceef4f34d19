//! The steady state, the headline, and what a report says of how the program ran and ended.

use std::time::Duration;

use cupti_analysis::*;
use cupti_records::select::Selection;
use cupti_records::*;

use crate::program::{MS, Program, US};
use crate::query::{ask, once, round};

/// A second of start-up.
fn started(mut program: Program) -> Program {
    program.launch("initialize", 100 * US);
    program.sleep(1000 * MS);
    program
}

/// Twenty steps of 3 ms after that.
fn job() -> Program {
    started(Program::new()).repeat(20, round)
}

fn steps(program: Program, count: usize, body: impl Fn(&mut Program)) -> Program {
    let mut number = 0..;
    program.repeat(count, |it| _ = it.range(&format!("step {}", number.next().unwrap()), &body))
}

fn with_tail(mut program: Program, gap_ns: i64, work_ns: i64) -> Program {
    program.sleep(gap_ns);
    program.launch("evaluate", work_ns);
    program
}

fn ended(mut program: Program, ending: Ending, code: i32) -> Program {
    let mut end = ProcessEnd::new(program.id, program.now_ns, ending);
    end.code = Some(code);
    program.records.push(end.into());
    program
}

fn report_of(programs: impl IntoIterator<Item = Program>) -> Report {
    let records = Vec::from_iter(programs.into_iter().flat_map(|it| it.records));
    ask(&Query::default(), &records).0.unwrap()
}

fn steady(report: &Report) -> &SteadyState {
    report.steady_state.as_ref().unwrap()
}

#[test]
fn the_headline_covers_the_steady_state_and_the_views_cover_the_whole_trace() {
    let (report, reads) = ask(&Query::default(), &job().records);
    let report = report.unwrap();
    let headline = "61 kernels on 1 GPU in 1.06 s. 20 steps (inferred), median 3.01 ms, GPU busy \
                    99.6%. 1.00 s of start-up is left out (see --view steps).";
    assert_eq!((report.headline().as_str(), reads), (headline, 2));
    assert!(report.notes[0].contains("holds 100 µs of GPU work"), "{:?}", report.notes);
    assert_eq!((report.kernels.len(), steady(&report).kernels.len()), (4, 3));
    assert!(report.utilization[0].busy_share < 0.06 && report.findings.is_empty());
}

#[test]
fn a_trace_that_is_all_steady_is_read_once() {
    let (report, reads) = ask(&Query::default(), &Program::new().repeat(20, round).records);
    let report = report.unwrap();
    assert!(reads == 1 && steady(&report).is_whole_trace() && report.notes.is_empty());
    assert_eq!(steady(&report).utilization, report.utilization);
}

#[test]
fn every_choice_of_views_gives_the_same_findings() {
    let slow = started(Program::new()).repeat(20, |it| {
        round(it);
        it.sleep(10 * MS);
    });
    let findings = |query: Query| ask(&query, &slow.records).0.unwrap().findings;
    let alone = findings(Query::new(&[View::Findings]));
    assert!((150 * MS..200 * MS).contains(&total_stake(&alone)), "{alone:#?}");
    assert_eq!([findings(Query::default()), findings(Query::new(View::ALL))], [&alone[..]; 2]);
}

fn total_stake(findings: &[Finding]) -> i64 {
    findings.iter().map(|finding| finding.at_stake_ns).sum()
}

#[test]
fn marked_steps_last_until_their_work_ends_however_far_the_host_is_ahead() {
    let program = steps(started(Program::new()), 10, |it| _ = it.launch("work", 50 * MS));
    let report = report_of([program]);
    assert_eq!((steady(&report).kernels[0].count, steady(&report).tail_ns), (10, 0));
}

#[test]
fn the_wait_that_begins_the_first_marked_step_is_no_start_up() {
    let program = steps(started(Program::new()), 2, |it| {
        it.sleep(30 * MS);
        round(it);
    });
    let report = report_of([program]);
    assert!((60 * MS..61 * MS).contains(&steady(&report).utilization[0].idle_ns));
    assert!((999 * MS..1001 * MS).contains(&steady(&report).start_up_ns));
}

#[test]
fn a_tail_is_left_out_only_if_it_has_little_work_and_the_job_ended_well() {
    let tail = |work_ns| with_tail(steps(Program::new(), 20, round), 500 * MS, work_ns);
    let light = report_of([tail(100 * US)]);
    assert!(light.headline().contains("The last 500 ms is left out"), "{}", light.headline());
    assert_eq!((steady(&light).left_out_busy_ns, light.findings.len()), (100 * US, 0));

    for kept in [tail(20 * MS), ended(tail(100 * US), Ending::Signalled, 9)] {
        let report = report_of([kept]);
        assert!(steady(&report).is_whole_trace() && total_stake(&report.findings) >= 500 * MS);
    }
}

#[test]
fn a_gpu_that_computes_before_the_first_step_is_not_starting_up() {
    let mut program = Program::new();
    program.launch("prefill", 30 * MS);
    program.sync();
    assert!(steady(&report_of([steps(program, 20, round)])).is_whole_trace());
}

#[test]
fn with_no_steps_the_long_gaps_show_the_start_up() {
    let mut names = (0..100).map(|index| format!("kernel {index}"));
    let program = started(Program::new()).repeat(100, |it| {
        it.launch(&names.next().unwrap(), MS);
    });
    let headline = report_of([program]).headline();
    assert!(headline.ends_with("GPU busy 99.9%. 1.00 s of start-up is left out."), "{headline}");
}

#[test]
fn ranks_are_steady_once_the_last_is_but_processes_that_take_turns_all_count() {
    let rank = |rank, delay_ns| {
        let mut program = started(Program::rank(rank));
        program.sleep(delay_ns);
        steps(program, 20, round)
    };
    let together = report_of([rank(0, 0), rank(1, 10 * MS)]);
    assert!((1009 * MS..1011 * MS).contains(&steady(&together).start_up_ns));
    let in_turn = report_of([rank(0, 0), rank(1, 100 * MS)]);
    assert!(steady(&in_turn).kernels.iter().all(|row| row.count == 40));
}

#[test]
fn a_helper_process_with_little_work_changes_neither_the_steady_state_nor_the_median() {
    let helper = steps(Program::of(ProcessId(7 << 40), None), 200, |it| {
        it.launch("poll", 2 * US);
        it.sleep(5 * MS);
    });
    let report = report_of([steps(started(Program::new()), 20, round), helper]);
    assert!(report.headline().contains(" 20 steps, median 3.0"), "{}", report.headline());
    assert!(steady(&report).start_up_ns > 999 * MS);
}

#[test]
fn a_selection_has_a_steady_state_too_but_one_from_a_time_has_no_start_up() {
    let start_up_ns = |selection| {
        let report = ask(&Query::default().select(selection), &job().records).0.unwrap();
        steady(&report).start_up_ns
    };
    assert!(start_up_ns(Selection::new().until(Duration::from_millis(1050))) > 999 * MS);
    assert!(start_up_ns(Selection::new().ranks([0])) > 999 * MS);
    assert_eq!(start_up_ns(Selection::new().from(Duration::from_micros(10))), 0);
}

#[test]
fn a_trace_that_is_read_once_says_that_its_tables_include_the_start_up() {
    let report = Query::default().run(once(&job().records)).unwrap();
    assert!(report.steady_state.is_none() && report.findings.is_empty());
    assert!(report.notes.iter().any(|note| note.contains("only once")), "{:?}", report.notes);
}

#[test]
fn the_headline_tells_kinds_of_step_apart() {
    let long = |it: &mut Program| {
        it.launch("work", 9 * MS);
        it.sync();
    };
    let mut report = report_of([steps(Program::new(), 20, long)]);
    for (row, index) in report.steps.iter_mut().zip(0..) {
        let (kind, duration_ns) = if index % 10 == 0 { ("prefill", 40) } else { ("decode", 9) };
        (row.kind, row.duration_ns) = (Some(kind.into()), duration_ns * MS);
    }
    let kinds = "2 prefill steps, median 40.0 ms; 18 decode steps, median 9.00 ms.";
    assert!(report.headline().ends_with(kinds), "{}", report.headline());
    report.steps[0].kind = Some("with update".into());
    assert!(report.headline().contains(" 1 step with update, median 40.0 ms; 18 decode"));
}

#[test]
fn a_crash_is_a_warning_and_a_stop_a_note() {
    let said = |ending, code| {
        let report = report_of([ended(Program::rank(1).repeat(5, round), ending, code)]);
        (report.warnings().concat(), report.notes.concat())
    };
    for (ending, code, warning) in [
        (Ending::Exited, 0, ""),
        (Ending::Stopped, 0, ""),
        (Ending::Exited, 1, "The program crashed: rank 1 exited with status 1."),
        (Ending::Signalled, 6, "The program crashed: rank 1 ended on signal 6 (SIGABRT)."),
        (Ending::Signalled, 9, "The program was killed: rank 1 ended on signal 9 (SIGKILL)."),
    ] {
        assert_eq!(said(ending, code), (warning.into(), String::new()));
    }
    for (ending, code) in [(Ending::Signalled, 2), (Ending::Signalled, 15), (Ending::Exited, 130)] {
        let (warning, note) = said(ending, code);
        assert!(warning.is_empty() && note.starts_with("The program was stopped"), "{note}");
    }
}

#[test]
fn a_helper_that_never_used_a_gpu_is_no_crash_but_a_rank_is() {
    let worker = ended(Program::of(ProcessId(9 << 40), Some(0)), Ending::Signalled, 9);
    let stillborn = ended(Program::rank(1), Ending::Exited, 3);
    let ends = report_of([Program::rank(0).repeat(5, round), worker, stillborn]).failed_ends;
    assert_eq!(Vec::from_iter(ends.iter().map(|it| (it.rank, it.status))), [(Some(1), Some(3))]);
}

#[test]
fn the_headline_says_how_long_a_killed_job_finished_no_gpu_work() {
    let stall_ns = |ending, code| {
        let mut program = job();
        program.sleep(120_000 * MS);
        let report = report_of([ended(program, ending, code)]);
        assert_eq!(report.headline().contains("finished for 120 s"), report.stall_ns.is_some());
        report.stall_ns
    };
    assert!(stall_ns(Ending::Signalled, 9).is_some() && stall_ns(Ending::Exited, 0).is_none());
}

#[test]
fn recording_operators_is_said_to_inflate_a_job_that_waits_for_its_host() {
    let notes = |tracer: &str, kernel_ns| {
        let mut program = Program::new().repeat(100, |it| {
            it.operator("aten::mul", "[]", |it| _ = it.launch("mul", kernel_ns));
        });
        let Record::Process(process) = &mut program.records[0] else { unreachable!() };
        process.tracer = Some(tracer.into());
        report_of([program]).notes.concat()
    };
    assert!(notes("cuscope 0.1.0", US).starts_with("--torch slows the host"));
    assert!(notes("torch.profiler", US).starts_with("torch.profiler slows the host"));
    assert_eq!(notes("cuscope 0.1.0", MS), "");
}

#[test]
fn the_warm_up_of_a_later_kind_of_step_is_no_finding() {
    let mut program = Program::new();
    for number in 0..40 {
        program.range(&format!("step {number}"), |it| {
            let names = if number < 20 { ["forward", "backward"] } else { ["encode", "score"] };
            it.launch(names[0], MS);
            it.sleep(if number == 20 { 800 * MS } else { 0 });
            (0..if number < 20 { 9 } else { 2 }).for_each(|_| _ = it.launch(names[1], MS));
            it.sync();
        });
    }
    let report = ask(&Query::new(View::DEFAULT), &program.records).0.unwrap();
    let steady = report.steady_state.unwrap();
    assert_eq!((report.findings.len(), steady.warm_up_ns / MS), (0, 799), "{:?}", report.findings);
    assert!(steady.busy_share > 0.98 && report.notes[0].contains("later warm-up"));
}

fn median_ms(report: &Report) -> i64 {
    (steady(report).steps[0].median_ns + MS / 2) / MS
}

#[test]
fn a_last_step_that_lacks_the_usual_gap_is_not_steady() {
    for count in 3..7 {
        let report = report_of([Program::new().repeat(count, |it| {
            it.sleep(50 * MS);
            round(it);
        })]);
        let steady = Vec::from_iter(report.steps.iter().map(|row| row.steady));
        assert_eq!(steady, [vec![true; count - 1], vec![false]].concat());
        assert_eq!((median_ms(&report), report.findings[0].kind), (53, FindingKind::HostPauses));
    }
}

#[test]
fn an_empty_last_range_does_not_change_the_median_step_time() {
    let mut program = steps(Program::new(), 1, round);
    program.range("step 1", |it| it.sleep(10 * US));
    assert_eq!(median_ms(&report_of([program])), 3);
}

#[test]
fn the_headline_gives_the_time_from_step_to_step() {
    let ahead = report_of([steps(Program::new(), 20, |it| _ = it.launch("work", 8 * MS))]);
    assert!(ahead.headline().contains("20 steps, median 8.00 ms ("), "{}", ahead.headline());
    assert!(ahead.steps[5].duration_ns < MS);

    // A profiler's windows of one step each skip numbers, or have tracing off between them.
    let apart = |stride: usize, is_off: bool| {
        let mut program = Program::new();
        for number in 0..10 {
            let off = Span::between(program.now_ns, program.now_ns + 7 * MS);
            let off = Overhead::new(program.id, off, Overhead::TRACING_OFF);
            program.records.extend(is_off.then(|| off.into()));
            program.sleep(7 * MS);
            program.range(&format!("step {}", number * stride), round);
        }
        report_of([program])
    };
    let reports = [apart(1, false), apart(3, false), apart(1, true)];
    assert_eq!(reports.each_ref().map(median_ms), [10, 3, 3]);
    assert_eq!(reports.map(|it| steady(&it).steps[0].range_ns.is_some()), [true, false, false]);
}

#[test]
fn busy_time_is_a_share_of_the_steps_where_they_outlast_the_gpus_work() {
    for (count, before_ns, after_ns) in [(1, 27 * MS, 0), (1, 0, 27 * MS), (2, 27 * MS, 0)] {
        let headline = report_of([steps(Program::new(), count, |it| {
            it.sleep(before_ns);
            round(it);
            it.sleep(after_ns);
        })])
        .headline();
        assert!(headline.ends_with("30.0 ms, GPU busy 10.0% of the step time."), "{headline}");
    }
}

#[test]
fn a_first_step_that_waits_in_the_queue_shows_no_idle_time() {
    let mut program = Program::new();
    program.launch("before the trace", 20 * MS);
    program.records.retain(|record| record.work().is_none());
    let headline = report_of([steps(program, 1, round)]).headline();
    assert!(headline.contains("busy 99.9% of the time. 1 step, median 23.0 ms"), "{headline}");
}
