//! Choosing when to trace, and working on a job while it runs.

use std::os::unix::fs::PermissionsExt;

use cupti_records::{Kind, LossCause, Overhead};
use cuscope::recording::{Order, order};

use crate::job::{Job, Launch, send};
use crate::trace::all;

#[test]
fn a_paused_job_is_traced_between_start_and_stop() {
    let job = Job::new();
    let script = "push early launch 1 pop pause push kept launch 20 pop pause launch 300";
    let mut live = job.record("--paused", script).start();
    live.paused();
    job.ctl("start");
    live.resume();
    live.paused();
    job.ctl("stop");
    live.finish().ok();
    let trace = job.trace();
    assert_eq!(trace.is_whole(20).summary.count(Kind::Range), 1);
    assert_eq!(all!(trace, Device).len(), 2);
}

#[test]
fn an_order_holds_for_a_process_that_starts_cuda_later() {
    let job = Job::new();
    let mut live = job.record("--paused", "pause launch 20").start();
    live.paused();
    job.ctl("start");
    live.finish().ok();
    job.trace().is_whole(20);
}

#[test]
fn a_sampled_job_has_samples_and_takes_orders_too() {
    let job = Job::new();
    let mut live = job.record("--sample --sample-interval 10ms", "launch 20 pause").start();
    live.paused();
    job.trace_when(|trace| trace.summary.count(Kind::CounterSample) > 0);
    job.cuscope("ctl stop trace").run().ok().says("paused 1 process");
    live.finish().ok();
    assert_eq!((job.trace().kernels(), job.trace().endings().len()), (20, 2));
}

#[test]
fn a_delay_and_a_duration_bound_the_trace() {
    Job::new().recorded("--delay 1h", "launch 5").is_whole(0);
    Job::new().recorded("--delay 100ms --duration 1h", "sleep 200 launch 5").is_whole(5);
    Job::new().recorded("--duration 100ms", "sleep 200 launch 5").is_whole(0);
}

#[test]
fn a_delay_ends_while_the_program_runs() {
    let job = Job::new();
    let live = job.record("--delay 1s", "storm 1 pause calm").start();
    let trace = job.trace_when(|trace| trace.kernels() > 0);
    live.finish().ok();
    assert_eq!(trace.causes(), []);
}

#[test]
fn the_program_marks_what_to_capture() {
    let calls =
        "launch 100 profiler-start launch 3 profiler-stop launch 100 profiler-start launch 4";
    Job::new().recorded("--capture-profiler", calls).is_whole(7);

    let ranges = "push step launch 1 push step pop launch 2 pop push other launch 100 pop \
                  push step launch 4 pop launch 100";
    let trace = Job::new().recorded("--capture-range step", ranges);
    assert_eq!(trace.is_whole(7).kernel_ranges(), [Some("step"); 7]);
}

#[test]
fn each_stretch_with_tracing_off_is_one_record() {
    let script = "launch 9 profiler-start launch 1 profiler-stop launch 9 profiler-start launch 1 \
                  profiler-stop launch 9";
    let trace = Job::new().recorded("--capture-profiler", script);
    let (off, kernels) = (all!(trace.is_whole(2), Overhead), all!(trace, Kernel));
    assert_eq!(Vec::from_iter(off.iter().map(|it| &*it.name)), [Overhead::TRACING_OFF; 3]);
    assert!(off[0].span.start_ns() >= all!(trace, Process)[0].start_ns);
    for (around, kernel) in off.windows(2).zip(kernels) {
        let traced = around[0].span.end_ns()..=around[1].span.start_ns();
        assert!(traced.contains(&kernel.work.origin.launch.unwrap().time_ns));
    }
    assert_eq!(Job::new().recorded("", "launch 1").summary.count(Kind::Overhead), 0);
}

#[test]
fn stopping_while_eight_threads_launch_stops_them_all() {
    let job = Job::new();
    let mut live = job.record("", "storm 8 pause name late sleep 100 calm").start();
    live.paused();
    job.trace_when(|trace| trace.kernels() > 0);
    job.ctl("stop");
    live.finish().ok();
    assert_eq!((job.trace().kernels_named("late"), job.trace().causes()), (0, vec![]));
}

#[test]
fn a_hundred_starts_and_stops_with_a_graph_replaying_lose_nothing_that_was_traced() {
    let job = Job::new();
    let mut live = job.record("", "init graph-storm pause calm say-launched").start();
    live.paused();
    for order_now in [Order::Stop, Order::Start].repeat(100) {
        assert_eq!(order(&job.path("trace"), order_now).unwrap(), 1);
    }
    let (launched, trace) = (live.finish().ok().number(), job.trace());
    assert!((1..launched).contains(&trace.kernels()));
    assert_eq!(trace.causes(), []);
}

#[test]
fn report_reads_a_live_trace_and_only_the_owner_reaches_its_spool() {
    let job = Job::new();
    let mut live = job.record("", "push epoch launch 30 pause launch 1 pop").start();
    live.paused();
    job.trace_when(|trace| trace.kernels() == 30);
    assert!(job.cuscope("report trace --view ranges").run().ok().stdout.contains("epoch"));
    for run in job.path("trace/.spool").read_dir().unwrap() {
        assert_eq!(run.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    live.finish().ok();
    assert_eq!(job.trace().is_whole(31).summary.count(Kind::Range), 1);
}

#[test]
fn a_flight_recorder_keeps_the_newest_and_counts_the_rest() {
    for limit in ["10s", "1B"] {
        let job = Job::new();
        let script = "name old launch 100 pause step-clock 60 name new launch 7";
        let mut live = job.record(&format!("--disable calls --keep {limit}"), script).start();
        live.paused();
        job.ctl("snapshot");
        live.finish().ok().says("only its newest part");
        let trace = job.trace();
        assert_eq!((trace.kernels_named("old"), trace.kernels_named("new")), (0, 7), "{limit}");
        assert_eq!(Vec::from_iter(trace.summary.losses()), [(LossCause::Expired, 100)]);
    }
}

#[test]
fn a_flight_recorder_keeps_the_work_before_a_hang() {
    let job = Job::new();
    let mut live = job.record("--keep 10s", "push step launch 100 pause step-clock 60").start();
    live.paused();
    job.ctl("snapshot");
    live.finish().ok();
    job.trace().is_whole(100);
}

#[test]
fn a_later_collector_applies_the_flight_recorder_limit() {
    let job = Job::new();
    let script = "launch 100 pause step-clock 60 launch 7";
    let mut live = job.record("--disable calls --keep 10s", script).start();
    live.paused();
    job.ctl("snapshot");
    send(live.pid(), libc::SIGKILL);
    live.finish();
    assert_eq!(job.trace().kernels(), 7);
}

#[test]
fn an_order_waits_for_a_recorder_that_is_starting() {
    let script = r#"exec 3<&0; { sleep 0.2; "$CUSCOPE" record -o trace --paused -- "$PROGRAM" pause launch 5 <&3; } &
                    "$CUSCOPE" ctl start trace && echo 0; wait"#;
    let job = Job::new();
    let mut live = job.shell(script).start();
    _ = (live.paused(), live.paused());
    live.finish().ok();
    job.trace().is_whole(5);
}

#[test]
fn a_trace_that_the_flags_left_empty_says_so() {
    for (flags, why) in [("--paused", "while tracing was on"), ("--devices 5", "--devices")] {
        Job::new().record(flags, "launch 1").run().ok().says(why);
    }
}

const UNWRAPPED: &str = r#"eval "$("$CUSCOPE" record -o trace --print-env --capture-range "it's")"
                           exec "$PROGRAM" launch 99 push "it's" launch 10 pause launch 5 pop"#;

#[test]
fn a_job_with_only_variables_is_controlled_and_collected_from_outside() {
    let job = Job::new();
    let mut live = job.shell(UNWRAPPED).start();
    live.paused();
    job.ctl("snapshot");
    job.trace().is_whole(10);
    live.finish().ok();
    job.cuscope("collect trace").run().ok();
    assert!(!job.has_spool());
    assert_eq!(job.trace().is_whole(15).kernel_ranges(), [Some("it's"); 15]);
}

#[test]
fn a_later_job_with_the_same_variables_adds_to_the_folder() {
    let job = Job::new();
    for kernels in [15, 30, 45] {
        job.shell(UNWRAPPED).run().ok();
        job.trace().is_whole(kernels);
    }
}

#[test]
fn ctl_on_one_job_does_not_affect_the_next_job_in_the_spool() {
    let job = Job::new();
    let mut live = job.shell(UNWRAPPED).start();
    live.paused();
    job.ctl("stop");
    live.finish().ok();
    job.shell(UNWRAPPED).run().ok();
    job.trace().is_whole(10 + 15);
}

#[test]
fn new_variables_replace_earlier_ones() {
    let job = Job::new();
    let script = r#"eval "$("$CUSCOPE" record -o trace --print-env --paused)"
                    eval "$("$CUSCOPE" record -o trace --print-env)"; "$PROGRAM" launch 3"#;
    job.shell(script).run().ok();
    job.trace().is_whole(3);
}

#[test]
fn a_sidecar_follows_a_job_until_it_is_told_to_end() {
    let job = Job::new();
    let sidecar = job.cuscope("collect --follow trace").start();
    job.shell(UNWRAPPED).run().ok();
    while !job.path("trace/.writers").exists() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    send(sidecar.pid(), libc::SIGTERM);
    sidecar.finish().ok();
    assert!(!job.has_spool());
    job.trace().is_whole(15);
}
