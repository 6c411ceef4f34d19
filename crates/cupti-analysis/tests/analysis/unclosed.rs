//! A range that never closed is flagged, and is not blamed for what follows it.

use cupti_analysis::Report;

use crate::program::{MS, Program};

fn report_inside(name: &str, domain: Option<&str>) -> Report {
    let mut program = Program::new();
    let range = program.range(name, |it| {
        for _ in 0..10 {
            it.sleep(20 * MS);
            it.launch("work", MS);
            it.sync();
        }
    });
    (range.closed, range.domain) = (false, domain.map(Into::into));
    program.report()
}

#[test]
fn an_unclosed_range_is_flagged_and_gets_no_idle_time() {
    let report = report_inside("load", None);
    assert_eq!(report.findings[0].range, None);
    assert!(
        report.notes.iter().any(|note| note.contains("never closed") && note.contains("`load`"))
    );
    assert_eq!((report.ranges[0].unclosed, report.ranges[0].gpu_operations), (Some(1), 10));
}

#[test]
fn nccls_set_up_in_an_older_recording_has_none_of_the_later_work() {
    let report = report_inside("ncclCommInitRankConfig", Some("NCCL"));
    assert_eq!(report.findings[0].range, None);
    assert!(report.hang.is_empty());
    assert_eq!((report.ranges[0].unclosed, report.ranges[0].gpu_operations), (Some(1), 0));
}
