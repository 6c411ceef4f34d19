//! `cuscope record` on a program that replays a graph: whole, sampled, and made before tracing is on.
#![allow(dead_code, unused_imports, reason = "the recording tests use the rest of their helpers")]

#[path = "../recording/job.rs"]
mod job;
#[path = "../recording/trace.rs"]
mod trace;

use std::path::Path;

use cupti_records::{Kind, LossCause, Record};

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

fn kernel_row(job: &Job) -> serde_json::Value {
    let report = job.cuscope("report trace --view kernels --format json").run();
    serde_json::from_str::<serde_json::Value>(&report.stdout).unwrap()[0].clone()
}

#[test]
fn sampled_nodes_are_scaled_to_the_launches_in_the_summary_and_the_report() {
    let (job, live) = start("--graph-nodes 2%", "replay 2000");
    live.finish().ok().says("10,000 kernels").says("of 2,000 graph");
    let (trace, row) = (job.trace(), kernel_row(&job));
    assert_eq!(trace.kernels() / 5 + trace.summary.count(Kind::GraphRun), 2000);
    assert!((40..70).contains(&(trace.kernels() / 5)) && trace.causes().is_empty());
    assert_eq!([&row["count"], &row["total_ns"]], [10_000, 10_000_000]);
    let weights = trace.records.iter().filter_map(Record::work).filter(|work| work.graph.is_some());
    assert_eq!(weights.map(|work| work.weight).sum::<f32>(), 10_000.0);
    assert!(row["error_ns"].is_i64());
}

#[test]
fn ctl_changes_the_share_of_a_job_that_began_with_every_node() {
    let (job, mut live) =
        start("--graph-nodes 100%", "replay 100 pause replay 1000 pause replay 100");
    live.paused();
    job.ctl("set --graph-nodes 1%");
    live.resume();
    live.paused();
    job.ctl("start --graph-nodes 100%");
    live.finish().ok();
    assert!((970..1000).contains(&job.trace().summary.count(Kind::GraphRun)));
    assert_eq!(kernel_row(&job)["count"], 6000);
}

#[test]
fn ctl_says_that_a_job_that_began_without_a_share_keeps_every_node() {
    let (job, mut live) = start("", "replay 100 pause replay 100");
    live.paused();
    for action in ["set", "start"] {
        let command = format!("ctl {action} --graph-nodes 1% trace");
        job.cuscope(&command).run().exits(1).says("began without a share");
    }
    job.ctl("set --graph-nodes 100%");
    live.finish().ok();
    assert_eq!(kernel_row(&job)["count"], 1000);
}

#[test]
fn a_graph_nodes_share_without_a_percent_sign_is_refused() {
    let job = Job::new();
    job.cuscope("record --graph-nodes 0.02 -- true").run().says("such as 2%");
    job.cuscope("ctl set trace").run().says("--graph-nodes");
}
