//! NCCL's calls, which reach the recorder through NVTX's payloads, and the verdicts on ranks that hang.

use std::time::{Duration, Instant};

use cupti_records::{Ending, RangeKind, Value};
use libc::{SIGINT, SIGKILL};
use serde_json::Value as Json;

use crate::job::{Job, Launch, Live, send};
use crate::trace::{Trace, all};

/// Each call as `operation bytes #sequence`.
fn calls(trace: &Trace) -> Vec<String> {
    let calls = all!(trace, CollectiveCall).into_iter();
    let number = |sequence: Option<u64>| sequence.map(|it| format!(" #{it}")).unwrap_or_default();
    calls.map(|it| format!("{} {}{}", it.operation, it.bytes, number(it.sequence))).collect()
}

/// Each kernel as `operation bytes`, and the number of calls that it ran.
fn kernels(trace: &Trace) -> Vec<(String, usize)> {
    let calls = all!(trace, CollectiveCall);
    let collectives = all!(trace, Kernel).into_iter().filter_map(|it| it.collective.as_deref());
    let described = collectives.map(|it| {
        let ran = calls.iter().filter(|call| Some(call.batch) == it.batch).count();
        (format!("{} {}", it.operation, it.bytes.unwrap()), ran)
    });
    described.collect()
}

#[test]
fn nvtx_payloads_become_names_and_attributes() {
    let trace = Job::new().recorded("", "init all-payloads");
    let seen = Vec::from_iter(all!(trace, Range).into_iter().map(|it| {
        let fields = ["level", "residual", "rounds"].map(|name| it.attributes.get(name).cloned());
        (it.name.as_str(), it.kind, it.closed, fields)
    }));
    let [level, residual, rounds] = [Value::Int(-3), Value::Float(0.5), Value::Int(7)].map(Some);
    let whole = [level.clone(), residual.clone(), rounds];
    let expected = [
        ("cycle", RangeKind::Mark, true, [level.clone(), residual, None]),
        ("cycle", RangeKind::Nested, true, whole.clone()),
        ("cycle", RangeKind::Detached, true, whole),
        ("cycle", RangeKind::Mark, true, [level, None, None]),
        ("", RangeKind::Mark, true, [None, None, None]),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn each_call_has_its_communicator_number_arguments_stack_and_kernel() {
    let script = "comm 0xabc 4 2 allreduce 4000 launch 1 broadcast 800 1 allreduce 0 \
                  send 40 3 recv 50 1 send 60 3 allreduce 16";
    let trace = Job::new().recorded("--stacks native", script);
    let expected = [
        "allreduce 4000 #0",
        "broadcast 800 #1",
        "allreduce 0",
        "send 40 #0",
        "recv 50 #0",
        "send 60 #1",
        "allreduce 16 #2",
    ];
    assert_eq!(calls(trace.is_whole(7)), expected);
    let ran = ["allreduce 4000", "broadcast 800", "send 40", "recv 50", "send 60", "allreduce 16"];
    assert_eq!(kernels(&trace), ran.map(|it| (it.to_string(), 1)));

    let calls = all!(trace, CollectiveCall);
    for call in &calls {
        let place = (call.group.as_deref(), call.group_size, call.group_rank);
        assert_eq!(place, (Some("0000000000000abc"), Some(4), Some(2)));
        assert!(call.origin.stack.is_some());
    }
    assert_eq!(calls[0].reduction.as_deref(), Some("Max"));
    assert_eq!((calls[1].root, calls[3].peer, calls[4].peer), (Some(1), Some(3), Some(1)));
}

#[test]
fn the_range_that_makes_a_communicator_closes() {
    let trace = Job::new().recorded("", "comm 1 2 0 launch 1");
    assert!(matches!(all!(trace, Range)[..], [it] if it.closed));
    assert_eq!(trace.kernel_ranges(), [None]);
}

#[test]
fn the_calls_of_a_group_share_a_kernel() {
    let script = "comm 1 4 0 group( allreduce 10 group( allreduce 20 ) ) \
                  group( send 30 1 send 30 2 recv 40 3 ) allreduce 5";
    let trace = Job::new().recorded("", script);
    let ran = [("allreduce 30", 2), ("sendrecv 60", 3), ("allreduce 5", 1)];
    assert_eq!(kernels(&trace), ran.map(|(name, calls)| (name.to_string(), calls)));
    assert_eq!(calls(&trace).last().unwrap(), "allreduce 5 #2");
}

#[test]
fn a_captured_call_counts_once_for_each_replay() {
    let script = "comm 1 2 0 allreduce 1 capture allreduce 20 allreduce 30 instantiate \
                  replay allreduce 4 replay";
    let trace = Job::new().recorded("", script);
    let sizes = [1, 20, 30, 4, 20, 30];
    let numbered = sizes.iter().zip(0..).map(|(size, index)| format!("allreduce {size} #{index}"));
    assert_eq!(calls(&trace), Vec::from_iter(numbered));
    assert_eq!(kernels(&trace), sizes.map(|size| (format!("allreduce {size}"), 1)));
}

#[test]
fn a_graph_that_is_traced_whole_or_sampled_finishes_its_calls() {
    let script =
        format!("comm 1 2 0 capture allreduce 20 instantiate {}", ["replay"; 60].join(" "));
    for (share, samples) in [("0%", 0..1), ("2%", 4..9)] {
        let job = Job::new();
        let trace = job.recorded(&format!("--graph-nodes {share}"), &script);
        let numbered = (0..60).map(|index| format!("allreduce 20 #{index}"));
        assert_eq!(calls(&trace), Vec::from_iter(numbered));
        assert!(samples.contains(&kernels(&trace).len()));
        assert_eq!(all!(trace, GraphRun).len() + kernels(&trace).len(), 60);
        assert_eq!(report(&job)["hang"], serde_json::json!([]));
    }
}

#[test]
fn calls_and_replays_in_a_pause_keep_their_numbers() {
    let script = "comm 1 2 0 allreduce 1 capture allreduce 20 instantiate replay \
                  profiler-start allreduce 3 replay";
    let trace = Job::new().recorded("--capture-profiler", script);
    assert_eq!(calls(&trace), ["allreduce 3 #2", "allreduce 20 #3"]);
    assert_eq!(kernels(&trace), [3, 20].map(|size| (format!("allreduce {size}"), 1)));
}

#[test]
fn the_largest_communicator_corrects_a_missing_or_inherited_rank() {
    for variables in [&[][..], &[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "1")]] {
        let job = Job::new();
        let script = "comm 1 8 5 split 2 0 allreduce 4 comm 3 2 1";
        job.record("", script).envs(variables.iter().copied()).run().ok();
        let trace = job.trace();
        let process = *all!(trace, Process).last().unwrap();
        assert_eq!((process.rank, process.world_size), (Some(5), Some(8)));
        let split = all!(trace, Communicator).into_iter().find(|it| it.parent.is_some()).unwrap();
        assert_eq!((split.size, split.rank, split.split_key), (None, None, Some(0)));
    }
}

/// Starts three ranks, which run two all-reduces together. Rank 1 then runs `odd`, and the others
/// wait in a third.
fn start_ranks(job: &Job, odd: &str) -> Live {
    let rank = |rank: u32, rest: &str| {
        format!("\"$PROGRAM\" comm 7 3 {rank} allreduce 64 allreduce 64 {rest} sleep 200000 &")
    };
    let waits = "unanswered allreduce 64";
    let ranks = [rank(0, waits), rank(1, odd), rank(2, waits)].join(" ");
    // A shell would have its background jobs ignore Ctrl-C.
    let ranks = ranks.replace("comm", &format!("uncatch {SIGINT} comm"));
    job.cuscope("record -o trace -- sh -c").arg(format!("{ranks} wait")).start()
}

fn report(job: &Job) -> Json {
    let view = |name: &str| {
        let report = job.cuscope(&format!("report trace --view {name} --format json")).run();
        serde_json::from_str::<Json>(&report.stdout).unwrap_or_default()
    };
    serde_json::json!({"findings": view("findings"), "hang": view("hang")})
}

/// Reports on a live job until its first finding has this headline.
fn await_headline(job: &Job, headline: &str) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while report(job)["findings"][0]["headline"] != headline {
        assert!(Instant::now() < deadline, "{:#}", report(job));
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Signals the ranks and the recorder, and reports on what they leave.
fn report_after(job: &Job, live: Live, signal: i32) -> Json {
    send(-live.pid(), signal);
    live.finish();
    job.trace_when(|trace| trace.endings().len() == 3);
    report(job)
}

#[test]
fn a_rank_that_never_arrives_is_named_while_the_job_lives_and_after_any_signal() {
    for signal in [SIGKILL, SIGINT] {
        let (job, headline) = (Job::new(), "Hang: rank 1 never arrived at allreduce #2");
        let live = start_ranks(&job, "");
        await_headline(&job, headline);
        // The last flush before SIGKILL can be older than the last report, so let some time pass.
        std::thread::sleep(Duration::from_secs(1));
        let report = report_after(&job, live, signal);
        let (finding, rows) = (&report["findings"][0], &report["hang"]);
        assert_eq!((&finding["headline"], &finding["rank"]), (&headline.into(), &1.into()));
        assert_eq!([&rows[0]["ranks"], &rows[1]["ranks"]], ["rank 1", "ranks 0 and 2"]);
        assert_eq!([&rows[0]["role"], &rows[1]["role"]], ["absent", "waits"]);
        let was_seen = job.trace().endings()[0].0 != Ending::Unknown;
        assert_eq!(was_seen, signal == SIGINT);
    }
}

#[test]
fn a_rank_that_exits_is_named_with_its_status() {
    let job = Job::new();
    let live = start_ranks(&job, "_exit 3");
    await_headline(&job, "Hang: rank 1 ended and left the others in allreduce #2");
    let ending = report(&job)["hang"][0]["ending"].clone();
    report_after(&job, live, SIGKILL);
    assert_eq!(ending, "exited with status 3");
}

#[test]
fn a_wrong_size_is_named_after_everything_is_killed() {
    let job = Job::new();
    let live = start_ranks(&job, "unanswered allreduce 128");
    job.trace_when(|trace| all!(trace, CollectiveCall).len() == 9);
    let finding = &report_after(&job, live, SIGKILL)["findings"][0];
    assert_eq!(finding["headline"], "Hang: rank 1 issued something else as allreduce #2");
    let evidence = finding["evidence"].as_str().unwrap();
    assert!(evidence.contains("128 bytes") && evidence.contains("64 bytes"), "{evidence}");
}
