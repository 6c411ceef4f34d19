//! Runs that failed, and processes that were ended in an ordinary way.

use cupti_analysis::Query;
use cupti_analysis::diff::{Cause, Outcome};
use cupti_records::Ending::{self, Exited, Signalled, Stopped, Unknown};
use cupti_records::MemorySource;

use crate::job::*;

fn ended(program: Program, ending: Ending, code: Option<i32>) -> Program {
    Program { ending: (ending, code), ..program }
}

#[test]
fn a_failed_new_run_does_not_pass_and_a_failed_base_run_gets_a_warning() {
    for (ending, code, words) in [
        (Exited, Some(1), "exited with status 1"),
        (Exited, Some(143), "exited with status 143"),
        (Signalled, Some(6), "aborted"),
        (Signalled, Some(9), "was killed (signal 9)"),
        (Signalled, Some(15), "was killed (signal 15)"),
        (Unknown, None, "was killed or crashed"),
    ] {
        let failed = [ended(plain(10), ending, code)];
        let ruling = diff(&[plain(10)], &failed).judge(GPU_GATE);
        assert_eq!((ruling.outcome, ruling.reasons[0].cause), (Outcome::Undecided, Cause::Failed));
        assert!(ruling.reasons[0].text.contains(words), "{ruling:?}");
        assert!(diff(&failed, &[plain(10)]).judge(STEP_GATE).warnings[0].contains(words));
    }
}

#[test]
fn a_recording_that_the_user_stopped_has_not_failed() {
    for (ending, code) in [(Stopped, None), (Signalled, Some(2)), (Exited, Some(130))] {
        assert_eq!(outcomes(&diff(&[plain(10)], &[ended(plain(10), ending, code)])), BOTH_PASS);
    }
}

#[test]
fn a_helper_may_be_terminated_and_may_not_crash() {
    let with_helper = |ending, code| {
        let helper = ended(program(vec![step(&[("decode", 2.0, 1)]); 5]), ending, code);
        diff(&[plain(10)], &[plain(10), helper]).new_failures.len()
    };
    let ends = [
        (Signalled, Some(15)),
        (Signalled, Some(9)),
        (Unknown, None),
        (Signalled, Some(11)),
        (Exited, Some(1)),
    ];
    assert_eq!(ends.map(|(ending, code)| with_helper(ending, code)), [0, 0, 0, 1, 1]);
}

#[test]
fn the_command_may_terminate_its_engine_and_may_not_fail_itself() {
    let failures = |status, engine_signal| {
        let waiting = program([Step { gap_us: 1e6, ..Step::default() }]);
        let job = [
            ended(waiting, Exited, Some(status)),
            ended(plain(10), Signalled, Some(engine_signal)),
        ];
        Vec::from_iter(diff(&[plain(10)], &job).new_failures.iter().map(|it| it.pid))
    };
    assert_eq!([failures(0, 15), failures(0, 6), failures(1, 15)], [vec![], vec![2], vec![2, 1]]);
}

#[test]
fn a_command_that_fails_after_its_engine_is_a_crash_in_the_report_too() {
    let job =
        [ended(program([Step { gap_us: 1e6, ..Step::default() }]), Exited, Some(1)), plain(10)];
    let records = || job.iter().zip(1..).flat_map(|(program, pid)| program.records(pid));
    let report = Query::default().run(|| Ok(MemorySource::new(records()))).unwrap();
    assert_eq!(report.warnings(), ["The program crashed: python (pid 1) exited with status 1."]);
    assert_eq!(diff(&[plain(10)], &job).new_failures[0].pid, 1);
}
