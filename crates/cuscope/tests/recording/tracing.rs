//! What an ordinary recording holds and says.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cupti_records::{Ending, Kind};

use crate::job::{Job, Launch, PROGRAM};
use crate::trace::all;

#[test]
fn a_program_runs_as_it_would_and_leaves_a_whole_trace_and_a_summary() {
    let job = Job::new();
    let script = "name _Z4gemmPf launch 300 copy 4096 sync say hello exit 3";
    let ended = job
        .record("", script)
        .run()
        .exits(3)
        .says("gemm")
        .says("the trace is in trace; next: cuscope report trace");
    assert_eq!(ended.stdout, "hello\n");

    let trace = job.trace();
    assert_eq!(trace.is_whole(300).kernels_named("gemm(float*)"), 300);
    assert_eq!(all!(trace, Memcpy)[0].bytes, 4096);
    assert_eq!(trace.summary.count(Kind::Synchronization), 1);
    assert_eq!(all!(trace, Device)[0].name, "Double GPU");
    assert!(all!(trace, Kernel)[0].occupancy.is_some());
    assert_eq!(trace.endings(), [(Ending::Exited, Some(3))]);
    assert!(!job.has_spool());
}

#[test]
fn quiet_says_only_what_went_wrong() {
    assert_eq!(Job::new().record("-q", "launch 1").run().ok().stderr, "");
    Job::new().record("-q", "init drop 41 launch 50").run().ok().says("41");
}

#[test]
fn with_no_folder_named_each_run_gets_its_own() {
    let job = Job::new();
    for folder in ["cuscope-trace", "cuscope-trace-2"] {
        job.cuscope("record").arg(&*PROGRAM).args(["launch", "1"]).run().ok();
        assert!(job.path(folder).join("kernels").is_dir());
    }
}

#[test]
fn the_workers_of_a_launcher_are_traced_with_their_ranks() {
    let job = Job::new();
    let launcher =
        r#"cd /; for rank in 0 1 2; do RANK=$rank "$PROGRAM" launch 1$rank & done; wait"#;
    job.cuscope("record -o trace -- sh -c").arg(launcher).run().ok();

    let trace = job.trace();
    assert_eq!(all!(trace.is_whole(33), Process).len(), 3);
    for process in all!(trace, Process) {
        let own = all!(trace, Kernel).iter().filter(|it| it.work.process == process.id).count();
        assert_eq!(own as u32, 10 + process.rank.unwrap());
    }
}

#[test]
fn several_recorders_share_a_folder() {
    let job = Job::new();
    let ranks = Vec::from_iter((0..4).map(|_| job.record("--shared", "launch 500").start()));
    ranks.into_iter().for_each(|rank| drop(rank.finish().ok()));
    assert_eq!(job.trace().is_whole(2000).endings().len(), 4);
    assert!(!job.has_spool());
}

#[test]
fn work_from_another_thread_belongs_to_the_range_that_waits_for_it() {
    let trace = Job::new().recorded("", "push backward launch-elsewhere 2 pop launch 1");
    assert_eq!(trace.kernel_ranges(), [Some("backward"), Some("backward"), None]);
}

#[test]
fn flags_choose_what_is_traced() {
    let script = "launch 2 copy 8 sync device 1 launch 3 copy 8";
    let trace = Job::new().recorded("--devices 1 --disable copies,syncs", script);
    let counts =
        [Kind::Kernel, Kind::Memcpy, Kind::Synchronization].map(|it| trace.summary.count(it));
    assert_eq!(counts, [3, 0, 0]);
}

#[test]
fn the_environment_is_never_recorded_and_the_command_line_need_not_be() {
    for (flags, has_arguments) in [("", true), ("--no-command-line", false)] {
        let job = Job::new();
        job.record(flags, "say password launch 1").env("TOKEN", "hunter2").run().ok();
        let text = format!("{:?}", job.trace().records);
        assert_eq!((text.contains("password"), text.contains("hunter2")), (has_arguments, false));
    }
}

#[test]
fn a_hostile_name_stays_text_in_the_trace_and_on_the_terminal() {
    let job = Job::new();
    let name = OsStr::from_bytes(b"a\"b\n\x1b[2J\xff");
    let ended = job.record("", "name").arg(name).args(["launch", "1"]).run().ok();
    assert!(!ended.stderr.contains('\x1b'));
    assert_eq!(job.trace().kernels_named("a\"b\n\x1b[2J\\xff"), 1);
}

#[test]
fn correlation_ids_that_wrap_stay_apart() {
    let trace = Job::new().recorded("", "init correlation 4294967200 launch 200");
    let ids = all!(trace.is_whole(200), Kernel).into_iter().map(|it| it.work.origin.correlation);
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn a_step_of_the_wall_clock_loses_nothing() {
    let script = "push step launch 10 sleep 300 step-clock -3600 launch 10 sleep 300 pop \
                  step-clock 7200 launch 10";
    Job::new().recorded("", script).is_whole(30);
}

#[test]
fn doctor_finds_all_that_recording_needs() {
    let findings = Job::new().cuscope("doctor sh").run().ok().stdout;
    for expected in
        ["ok    driver    CUDA 13.0", "ok    CUPTI     13.0", "ok    tracer", "counters"]
    {
        assert!(findings.contains(expected), "{findings}");
    }
}

#[cfg(feature = "otlp")]
#[test]
fn kernels_reach_a_collector_as_well_as_the_dataset() {
    use cupti_export_otlp::Protocol;
    use cupti_export_otlp::test_collector::TestCollector;

    let collector = TestCollector::start(Protocol::HttpProtobuf).unwrap();
    let flags = format!("--otlp {} --trace-all --otlp-wait 60s", collector.url());
    Job::new().recorded(&flags, "push request launch 3 pop").is_whole(3);
    let spans = collector.spans();
    let request = spans.iter().find(|span| span.name == "request").unwrap();
    assert_eq!(spans.iter().filter(|span| span.parent_id == request.id).count(), 3);
}

/// Stands in for the few things of PyTorch that `--torch` touches.
const TORCH: &str = "
from types import SimpleNamespace as Names
events = []
class Emitter:
    def __init__(self, record_shapes): events.append(f'shapes={record_shapes}')
    def __enter__(self): cuda.synchronize(); profiler._enable_profiler()
cuda = Names(synchronize=lambda: events.append('CUDA started'))
profiler = Names(emit_nvtx=Emitter, _enable_profiler=lambda: events.append('on'),
                 _prepare_profiler=lambda: events.append('theirs'))
autograd = Names(profiler=profiler, _disable_profiler=lambda: events.append('off'))
_C = Names(_profiler=Names(ActiveProfilerType=Names(NVTX='on')),
           _autograd=Names(_profiler_type=lambda: events[-1]))
";

#[test]
#[ignore = "needs Python; .ci/checks/recording runs it"]
fn torch_emits_its_operators_until_the_program_wants_the_profiler() {
    let job = Job::new();
    std::fs::create_dir(job.path("site")).unwrap();
    std::fs::write(job.path("site/torch.py"), TORCH).unwrap();
    std::fs::write(job.path("site/sitecustomize.py"), "print('their hook')").unwrap();
    let program = "import torch; torch.profiler._prepare_profiler(); print(*torch.events)";
    let mut command = job.cuscope("record -o trace --torch -- python3 -c");
    let ended = command.arg(program).env("PYTHONPATH", job.path("site")).run().ok();
    assert_eq!(ended.stdout, "their hook\nshapes=True on off theirs\n");
}
