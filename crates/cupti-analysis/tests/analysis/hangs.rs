//! Each kind of hang is reported with its rank and its line. A job that is merely cut short has no
//! hang.

use std::time::Duration;

use cupti_analysis::{FindingKind, Query};
use cupti_records::select::Selection;
use cupti_records::{Ending, Kind, Unfinished};

use crate::job::{ALL_REDUCE, BYTES, Job, WORLD, assert_verdict, run, verdict};
use crate::program::MS;

const SECOND: i64 = 1000 * MS;
const SIGINT: Option<i32> = Some(2);
const SIGABRT: Option<i32> = Some(6);
const SIGTERM: Option<i32> = Some(15);
const SLEEP_LINE: &str = "train.py:50 main > lib/time.py:1 sleep";

/// After 8 good steps, all ranks but `odd` issue the next all-reduce and wait for it.
fn waiting_for(size: u32, odd: u32) -> Job {
    let mut job = Job::new(size).train(8, |_, _| {});
    for rank in (0..size).filter(|rank| *rank != odd) {
        job.issue_all_reduce(rank, WORLD);
        job.rank(rank).at("train.py:30 main > lib/tensor.py:5 item");
    }
    job.rank(odd).at(SLEEP_LINE);
    job
}

#[test]
fn a_rank_that_never_arrives_is_named_however_the_job_ends() {
    let ends = [Some((Ending::Unknown, None)), Some((Ending::Signalled, SIGINT)), None];
    for end in ends {
        let mut job = waiting_for(3, 1);
        job.wait(20 * SECOND);
        end.inspect(|(ending, code)| job.end_all(*ending, *code));
        let report = job.report();
        let phrases = ["inside `sleep`", "Ranks 0 and 2", "20.0 s in allreduce #8 of 4,000 bytes"];
        assert_verdict(&report, "Hang: rank 1 never arrived at allreduce #8", 50, &phrases);
        assert_eq!((report.findings[0].rank, report.findings[0].pid), (Some(1), Some(101)));
        assert!(report.findings.iter().all(|it| it.kind != FindingKind::ExposedCommunication));
    }
}

#[test]
fn many_ranks_with_one_stack_are_one_row() {
    let mut job = waiting_for(64, 17);
    job.wait(20 * SECOND);
    let report = job.report();
    let rows = Vec::from_iter(report.hang.iter().map(|it| (it.role, it.ranks.as_str(), it.line)));
    assert_eq!(
        rows,
        [("absent", "rank 17", Some(50)), ("waits", "63 ranks (0–16, 18–63)", Some(20))]
    );
}

#[test]
fn a_rank_that_dies_is_named_though_the_launcher_soon_ends_the_others() {
    let deaths = [
        (Ending::Exited, Some(1), "Rank 2 exited with status 1"),
        (Ending::Signalled, Some(11), "SIGSEGV"),
    ];
    for (ending, code, phrase) in deaths {
        let mut job = waiting_for(3, 2);
        job.rank(2).sleep(20 * MS);
        job.end(2, ending, code);
        job.wait(300 * MS);
        job.end_all(Ending::Signalled, SIGTERM);
        let headline = "Hang: rank 2 ended and left the others in allreduce #8";
        assert_verdict(&job.report(), headline, 50, &[phrase]);
    }
}

#[test]
fn a_job_that_is_stopped_while_its_ranks_are_a_collective_apart_has_no_hang() {
    for (ending, code) in
        [(Ending::Signalled, SIGINT), (Ending::Signalled, SIGTERM), (Ending::Unknown, None)]
    {
        let mut job = waiting_for(3, 1);
        job.wait(50 * MS);
        job.end_all(ending, code);
        assert_eq!(verdict(&job.report()), None, "{ending:?} {code:?}");
    }
}

#[test]
fn an_absent_rank_that_is_still_working_is_no_hang_unless_the_others_time_out() {
    let run = |code| {
        let mut job = waiting_for(3, 0);
        for _ in 0..100 {
            job.rank(0).at("train.py:60 evaluate").launch("evaluate", 100 * MS);
            job.wait(100 * MS);
        }
        job.end_all(Ending::Signalled, code);
        job.report()
    };
    assert!(run(SIGINT).hang.is_empty());
    assert_verdict(&run(SIGABRT), "Hang: rank 0 never arrived at allreduce #8", 60, &[]);
}

#[test]
fn a_wait_that_every_step_has_is_no_hang() {
    let mut job = Job::new(2).train(3, |rank, it| it.sleep(i64::from(rank) * 8 * SECOND));
    job.issue_all_reduce(0, WORLD);
    job.wait(7 * SECOND);
    assert_eq!(verdict(&job.report()).map(|it| it.kind), Some(FindingKind::Straggler));
}

#[test]
fn a_wrong_size_or_operation_names_both_lines() {
    for (call, phrase) in [(("allreduce", 8), "8 bytes"), (("broadcast", BYTES), "broadcast #8")] {
        let mut job = waiting_for(3, 1);
        job.rank(1).at("train.py:40 main");
        job.issue(1, WORLD, call, None);
        job.wait(5 * SECOND);
        let headline = "Hang: rank 1 issued something else as allreduce #8";
        assert_verdict(&job.report(), headline, 40, &[phrase, "train.py:40", "train.py:20"]);
    }
}

#[test]
fn a_mismatch_is_a_finding_even_if_nccl_goes_on() {
    let mut job = Job::new(3).train(8, |_, _| {});
    let calls = [0, 1, 2].map(|rank| {
        job.rank(rank).at("train.py:40 main");
        (rank, job.issue(rank, WORLD, ("allreduce", if rank == 2 { 8 } else { 16 }), None))
    });
    job.finish(ALL_REDUCE, calls.into());
    let report = job.train(4, |_, _| {}).report();
    assert_verdict(&report, "Mismatch: rank 2 issued something else as allreduce #8", 40, &[]);
}

#[test]
fn a_skipped_collective_names_the_line_that_was_skipped_even_with_two_ranks() {
    let mut job = Job::new(2);
    let issue_loss = |job: &mut Job, rank| {
        job.rank(rank).at("train.py:40 main");
        (rank, job.issue(rank, WORLD, ("allreduce", 4), None))
    };
    for _ in 0..4 {
        let calls = [0, 1].map(|rank| issue_loss(&mut job, rank));
        job.finish(ALL_REDUCE, calls.into());
        job = job.train(1, |_, _| {});
    }
    job.issue_all_reduce(0, WORLD);
    issue_loss(&mut job, 1);
    job.wait(5 * SECOND);
    assert_verdict(&job.report(), "Hang: rank 0 skipped allreduce #8", 40, &["train.py:20"]);
}

#[test]
fn a_rank_that_waits_for_another_is_not_blamed_by_its_own_group() {
    let mut job = Job::new(3).train(8, |_, _| {});
    job.group("first", [0, 1]);
    job.group("second", [1, 2]);
    job.issue_all_reduce(0, "first");
    job.wait(SECOND);
    job.issue_all_reduce(1, "second");
    job.rank(2).at(SLEEP_LINE);
    job.wait(20 * SECOND);
    assert_verdict(&job.report(), "Hang: rank 2 never arrived at allreduce #0", 50, &[]);
}

#[test]
fn two_ranks_that_both_send_first_wait_for_each_other() {
    let mut job = Job::new(2).train(8, |_, _| {});
    for rank in [0, 1] {
        job.rank(rank).at("train.py:70 exchange");
        job.issue(rank, WORLD, ("send", 1 << 30), Some(1 - rank));
    }
    job.wait(20 * SECOND);
    let headline = "Hang: ranks wait for each other in different collectives";
    assert_verdict(&job.report(), headline, 70, &["send #0"]);
}

#[test]
fn calls_in_opposite_orders_are_a_deadlock_at_once_only_if_they_cannot_end() {
    let run = |first: &str, second: &str, wait_ns| {
        let mut job = Job::new(3).train(8, |_, _| {});
        for rank in [0, 1] {
            for (operation, line) in [(first, "train.py:70 swap"), (second, "train.py:71 swap")] {
                job.rank(rank).at(line);
                job.issue(rank, WORLD, (operation, BYTES), Some(1 - rank));
            }
        }
        (0..3).for_each(|rank| _ = job.issue_all_reduce(rank, WORLD));
        job.wait(wait_ns);
        job.report()
    };
    let headline = "Hang: ranks wait for each other in different collectives";
    assert_verdict(&run("recv", "send", 5 * SECOND), headline, 70, &["Ranks 0 and 1", "recv #0"]);
    assert_eq!(verdict(&run("send", "recv", 5 * SECOND)), None);
    assert_verdict(&run("send", "recv", 40 * SECOND), headline, 70, &["send #0"]);
}

#[test]
fn a_kernel_that_never_ends_is_named_by_a_forced_flush() {
    let run = |is_flushed: bool| {
        let mut job = Job::new(3).train(8, |_, _| {});
        let origin = job.rank(1).at("train.py:80 main").call("cudaLaunchKernel", 5000);
        (0..3).for_each(|rank| _ = job.issue_all_reduce(rank, WORLD));
        job.wait(40 * SECOND);
        let program = job.rank(1);
        let mut work = Unfinished::new(program.id, program.now_ns, Kind::Kernel);
        (work.name, work.origin) = (Some("spin".into()), origin);
        program.records.extend(is_flushed.then(|| work.into()));
        job.report()
    };
    let headline = "Hang: the GPU of rank 1 never got to allreduce #8";
    assert_verdict(&run(true), headline, 80, &["`spin`"]);
    let report = run(false);
    assert_verdict(&report, "Hang: every rank issued allreduce #8, and none finished it", 20, &[]);
    assert_eq!(report.findings[0].rank, None);
}

#[test]
fn nobody_is_blamed_for_a_rank_that_the_trace_lacks() {
    let mut job = waiting_for(4, 3);
    job.wait(40 * SECOND);
    job.ranks.pop();
    let headline = "Hang: allreduce #8 waits, and not for a rank of this trace";
    assert_verdict(&job.report(), headline, 20, &["The trace lacks 1 rank"]);
}

#[test]
fn without_nccl_calls_a_forced_flush_shows_the_hang_unless_the_job_continued() {
    let run = |goes_on: bool| {
        let mut job = Job::new(3).train(8, |_, _| {});
        let origins = [0, 2].map(|rank| (rank, job.issue_all_reduce(rank, WORLD).origin));
        job.rank(1).at(SLEEP_LINE);
        job.wait(15 * SECOND);
        for (rank, origin) in origins {
            let program = job.rank(rank);
            let mut work = Unfinished::new(program.id, program.now_ns, Kind::Kernel);
            (work.name, work.origin) = (Some(ALL_REDUCE.into()), origin);
            program.records.push(work.into());
        }
        // An abort of the communicator lets this return too.
        job.wait(SECOND);
        [0, 2].into_iter().for_each(|rank| job.rank(rank).sync());
        let mut job = job.train(goes_on.into(), |_, _| {});
        job.end_all(Ending::Signalled, SIGABRT);
        job.forget_calls().report()
    };
    assert_verdict(&run(false), "Hang: rank 1 never arrived at allreduce", 50, &["Ranks 0 and 2"]);
    assert!(run(true).hang.is_empty());
}

#[test]
fn a_report_on_a_part_has_the_hang_of_the_whole_job() {
    let mut job = waiting_for(3, 1);
    job.wait(20 * SECOND);
    let records = job.records();
    for part in [Selection::new().ranks([0]), Selection::new().from(Duration::from_millis(50))] {
        let report = run(Query::default().select(part), records.clone());
        assert_verdict(&report, "Hang: rank 1 never arrived at allreduce #8", 50, &["0 and 2"]);
    }
}

#[test]
fn a_victim_that_dies_first_is_not_blamed_for_a_rank_that_the_trace_lacks() {
    let mut job = waiting_for(3, 2);
    job.issue_all_reduce(0, WORLD);
    job.wait(100 * MS);
    job.end(1, Ending::Signalled, SIGABRT);
    job.wait(200 * MS);
    job.end_all(Ending::Signalled, SIGTERM);
    job.ranks.pop();
    assert_eq!(verdict(&job.report()), None);
}

#[test]
fn a_timeout_on_a_rank_that_the_trace_lacks_is_reported_as_such() {
    let run = |goes_on: bool| {
        let job = Job::new(3).train(8, |_, _| {});
        let late = job.train(1, |rank, it| it.sleep(if rank == 2 { 20 * SECOND } else { 0 }));
        let mut job = late.train(if goes_on { 200 } else { 0 }, |_, _| {});
        job.end_all(Ending::Signalled, SIGABRT);
        job.ranks.pop();
        job.report()
    };
    let headline = "Hang: allreduce #8 waits, and not for a rank of this trace";
    assert_verdict(&run(false), headline, 20, &["Ranks 0 and 1 waited 20.0 s"]);
    assert!(run(true).hang.is_empty());
}
