//! `cuscope record --enable whole-graphs` on a program that makes its graph before tracing is on.
#![allow(dead_code, unused_imports, reason = "the recording tests use the rest of their helpers")]

#[path = "../recording/job.rs"]
mod job;
#[path = "../recording/trace.rs"]
mod trace;

use std::path::Path;

use cupti_records::{Kind, LossCause};

use crate::job::{Job, Launch, Live};

fn start(flags: &str, script: &str) -> (Job, Live) {
    let job = Job::new();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/graphs/program.c");
    cupti_double::compile(&source, &job.path("program"));
    let live = job.cuscope(&format!("record -o trace {flags} -- ./program {script}")).start();
    (job, live)
}

/// The runs in a trace that has no node, no loss and no run without its launch.
#[track_caller]
fn runs((job, live): (Job, Live)) -> u64 {
    live.finish().ok();
    job.trace().is_whole(0).summary.count(Kind::GraphRun)
}

#[test]
fn a_graph_made_during_the_delay_is_traced_after_it() {
    let (job, live) = start("--enable whole-graphs --delay 1s", "until-input-ends");
    job.trace_when(|trace| trace.summary.count(Kind::GraphRun) > 0);
    assert!(runs((job, live)) > 0);
    assert_eq!(runs(start("--enable whole-graphs --delay 1h", "replay 5")), 0);
}

#[test]
fn only_the_runs_between_start_and_stop_are_kept() {
    let script = "replay 1 pause replay 20 pause replay 300";
    let (job, mut live) = start("--enable whole-graphs --paused", script);
    live.paused();
    job.ctl("start");
    live.resume();
    live.paused();
    job.ctl("stop");
    assert_eq!(runs((job, live)), 20);
}

#[test]
fn only_the_runs_that_the_program_marks_are_kept() {
    let calls = "replay 100 start replay 3 stop replay 100 start replay 4";
    assert_eq!(runs(start("--enable whole-graphs --capture-profiler", calls)), 7);
    let ranges = "replay 100 push replay 3 pop replay 100";
    assert_eq!(runs(start("--enable 51 --capture-range step", ranges)), 3);
}

#[test]
fn a_graph_that_a_kernel_may_launch_is_reported() {
    let (job, live) = start("", "device-graph replay 1");
    live.finish().ok().says("graphs launched from the GPU");
    assert_eq!((job.trace().kernels(), job.trace().causes()), (5, vec![LossCause::Untraced]));
}
