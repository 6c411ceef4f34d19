//! However a process ends, its work is in the trace, and the caller sees that ending.

use std::os::unix::process::ExitStatusExt;

use cupti_records::{Ending, Kind, LossCause};
use libc::{SIGABRT, SIGINT, SIGKILL, SIGTERM, SIGUSR1};

use crate::job::{Job, Launch, send};
use crate::trace::{Trace, all};

#[test]
fn an_immediate_exit_loses_nothing() {
    let job = Job::new();
    job.record("", "launch 700 _exit 5").run().exits(5);
    assert_eq!(job.trace().is_whole(700).endings(), [(Ending::Exited, Some(5))]);
}

#[test]
fn a_fatal_signal_loses_nothing_and_ends_the_recorder_too() {
    let unhandled = [("abort", SIGABRT), ("raise 15", SIGTERM), ("kill 2", SIGINT)];
    let handled_first = [("uncatch 2 kill 2", SIGINT), ("uncatch 15 raise 15", SIGTERM)];
    for (last, signal) in unhandled.into_iter().chain(handled_first) {
        let job = Job::new();
        assert_eq!(
            job.record("", &format!("launch 700 {last}")).run().status.signal(),
            Some(signal)
        );
        assert_eq!(job.trace().is_whole(700).endings(), [(Ending::Signalled, Some(signal))]);
    }
}

#[test]
fn our_signal_handler_survives_being_replaced_and_restored_as_nvrtc_does() {
    for signal in [SIGTERM, libc::SIGHUP] {
        let job = Job::new();
        let mut live = job.record("", "launch 700 borrow-signals pause").start();
        send(live.paused(), signal);
        assert_eq!(live.wait().signal(), Some(signal));
        job.trace().is_whole(700);
    }
}

#[test]
fn after_sigkill_the_trace_has_what_was_flushed_and_says_that_its_end_is_missing() {
    let job = Job::new();
    let mut live = job.record("", "push epoch launch 700 pause").start();
    let program = live.paused();
    job.trace_when(|trace| trace.kernels() == 700);
    send(program, SIGKILL);
    assert_eq!(live.finish().status.signal(), Some(SIGKILL));

    let trace = job.trace();
    assert_eq!((trace.kernels(), trace.causes()), (700, vec![LossCause::MissingEnd]));
    assert_eq!(trace.endings(), [(Ending::Signalled, Some(SIGKILL))]);
    assert!(matches!(all!(trace, Range)[..], [epoch] if !epoch.closed));
}

#[test]
fn the_exit_status_is_recorded_without_the_exit_hooks() {
    let job = Job::new();
    job.record("--no-exit-hooks", "launch 1 sleep 1000 _exit 5").run().exits(5);
    assert_eq!(job.trace().causes(), [LossCause::MissingEnd]);
    assert_eq!(job.trace().endings(), [(Ending::Exited, Some(5))]);
}

#[test]
fn a_signal_reaches_the_command_once_whether_sent_to_the_recorder_or_to_the_group() {
    for (signal, sign) in [(SIGINT, -1), (SIGINT, 1), (SIGTERM, -1), (SIGTERM, 1), (SIGUSR1, 1)] {
        let job = Job::new();
        let script = format!("launch 1 catch {signal} pause await-signal sleep 500 say-signals");
        let mut live = job.record("", &script).start();
        live.paused();
        send(sign * live.pid(), signal);
        assert_eq!(live.finish().ok().number(), 1, "signal {signal} to {sign}");
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let script = r#"trap '' HUP; exec "$CUSCOPE" record -o trace -- "$PROGRAM" launch 1 raise 1"#;
    Job::new().shell(script).run().ok();
}

#[test]
fn a_handler_that_defers_to_the_one_before_it_still_ends_the_program() {
    let job = Job::new();
    let ended = job.record("", "launch 7 chain 15 kill 15 say survived").run();
    assert_eq!((ended.status.signal(), &*ended.stdout), (Some(SIGTERM), ""));
    assert_eq!(job.trace().kernels(), 7);
}

#[test]
fn a_blocked_signal_that_the_program_sends_itself_does_not_end_the_trace() {
    Job::new().recorded("", "launch 1 uncatch 15 sigwait 15 launch 2").is_whole(3);
}

#[test]
fn the_status_gets_through_where_child_statuses_are_ignored() {
    let script = r#"exec env --ignore-signal=CHLD "$CUSCOPE" record -- "$PROGRAM" exit 7"#;
    Job::new().shell(script).run().exits(7);
}

#[test]
fn a_death_as_cuda_starts_is_in_the_trace() {
    let job = Job::new();
    job.record("", "init raise 9").run();
    assert_eq!(job.trace().causes(), [LossCause::MissingEnd]);
}

#[test]
fn our_threads_take_no_signal_that_the_program_waits_for() {
    Job::new().recorded("", &format!("launch 1 sigwait {SIGUSR1}")).is_whole(1);
}

#[test]
fn forked_workers_lose_nothing() {
    let script = "push parent fork{ push child launch 700 pop pop } fork{ launch 700 } wait pop";
    let trace = Job::new().recorded("", script);
    assert_eq!(trace.is_whole(1400).endings(), [(Ending::Exited, Some(0)); 2]);
    assert_eq!(trace.kernel_ranges().iter().filter(|range| **range == Some("child")).count(), 700);
}

#[test]
fn a_child_forked_after_cuda_started_neither_hangs_nor_repeats_its_parent() {
    let script = "storm 4 sleep 20 fork{ push a pop exit 0 } fork{ } fork{ raise 15 } wait calm \
                  say-launched";
    let job = Job::new();
    let launched = job.record("", script).run().ok().number();
    assert_eq!(job.trace().is_whole(launched).endings(), [(Ending::Exited, Some(0))]);
}

#[test]
fn an_idle_child_does_not_keep_its_dead_parent_looking_alive() {
    let job = Job::new();
    let mut live = job.record("", "launch 1 sleep 1000 fork{ pause } sleep 200 raise 9").start();
    live.wait();
    assert_eq!(job.trace().endings(), [(Ending::Signalled, Some(SIGKILL))]);
    assert!(!job.has_spool());
}

#[test]
fn both_sides_of_an_exec_are_traced() {
    let trace = Job::new().recorded("", "name before launch 5 exec name after launch 6");
    assert_eq!((trace.kernels_named("before"), trace.kernels_named("after")), (5, 6));
}

#[test]
fn a_child_that_outlives_the_command_is_collected_later() {
    let job = Job::new();
    let script =
        r#"exec 3<&0; { "$PROGRAM" push job launch 5 pause launch 6 pop <&3 & } | head -n 1"#;
    let mut live = job.cuscope("record -o trace -- sh -c").arg(script).start();
    live.paused();
    assert!(live.wait().success());
    live.finish().says("outlive the command");

    let trace = job.trace_when(|trace| !trace.endings().is_empty());
    assert_eq!(trace.is_whole(11).kernel_ranges(), [Some("job"); 11]);
}

const HANG: &str = "launch 3 push allreduce hang stuck pause";

#[track_caller]
fn names_the_hung_kernel(trace: &Trace) {
    let [stuck] = all!(trace, Unfinished)[..] else { panic!("{:?}", trace.summary) };
    assert_eq!(stuck.name.as_deref(), Some("stuck"));
    assert_eq!((trace.range_name(stuck.origin.range), trace.kernels()), (Some("allreduce"), 3));
}

fn has_unfinished(trace: &Trace) -> bool {
    !all!(trace, Unfinished).is_empty()
}

#[test]
fn ctrl_c_names_a_hung_kernel_and_its_range() {
    let job = Job::new();
    let mut live = job.record("", HANG).start();
    live.paused();
    send(-live.pid(), SIGINT);
    assert_eq!(live.finish().says("stuck").says("allreduce").status.signal(), Some(SIGINT));
    names_the_hung_kernel(&job.trace());
}

#[test]
fn ctrl_c_names_a_hung_kernel_even_if_the_program_cannot_handle_the_signal() {
    let job = Job::new();
    let mut live = job.record("", &format!("catch {SIGINT} {HANG}")).start();
    live.paused();
    send(-live.pid(), SIGINT);
    names_the_hung_kernel(&job.trace_when(has_unfinished));
    live.finish().ok();
}

#[test]
fn a_snapshot_names_a_hung_kernel() {
    let job = Job::new();
    let mut live = job.record("", HANG).start();
    live.paused();
    job.ctl("snapshot");
    names_the_hung_kernel(&job.trace());
    live.finish().ok();
}

#[test]
fn a_hung_kernel_keeps_its_range_when_an_earlier_collector_committed_its_launch() {
    let job = Job::new();
    let script =
        format!(r#"eval "$("$CUSCOPE" record -o trace --print-env)"; exec "$PROGRAM" {HANG}"#);
    let mut live = job.shell(&script).start();
    live.paused();
    job.trace_when(|trace| trace.summary.count(Kind::ApiCall) == 4);
    job.ctl("snapshot");
    names_the_hung_kernel(&job.trace());
    assert_eq!(job.trace().summary.unlinked(), 0);
    live.finish().ok();
}

#[test]
fn a_hung_kernel_hides_at_most_one_buffer_from_sigkill() {
    let job = Job::new();
    let mut live = job.record("", "launch 25000 hang stuck pause").start();
    let program = live.paused();
    job.trace_when(|trace| trace.summary.count(Kind::ApiCall) == 25_001);
    send(program, SIGKILL);
    live.finish();
    assert!(job.trace().kernels() >= 25_000 - 9_700);
}

#[test]
fn a_time_out_names_a_hung_kernel() {
    let job = Job::new();
    let live = job.record("--hang-timeout 200ms", HANG).start();
    names_the_hung_kernel(&job.trace_when(has_unfinished));
    live.finish().ok();
}

#[test]
fn a_fatal_error_of_cupti_is_reported_with_the_work_before_it() {
    let job = Job::new();
    job.record("", "launch 9 fatal illegal-instruction exit 1")
        .run()
        .exits(1)
        .says("illegal-instr");
    assert_eq!(job.trace().kernels(), 9);
}
