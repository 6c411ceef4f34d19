//! Bad input gets one message with the cause, and harms nothing.

use std::fs;

use cupti_records::LossCause;

use crate::job::{Job, Launch};

#[test]
fn a_command_that_cannot_run_ends_as_in_a_shell_and_leaves_no_folder() {
    let job = Job::new();
    fs::write(job.path("notes.txt"), "").unwrap();
    job.cuscope("record -o trace -- ./missing").run().exits(127).says("cannot run \"./missing\"");
    job.cuscope("record -o trace -- ./notes.txt").run().exits(126).says("Permission denied");
    assert!(!job.path("trace").exists());
}

#[test]
fn a_command_that_never_uses_cuda_is_told_so_and_keeps_its_status() {
    let job = Job::new();
    job.record("", "push only-nvtx pop exit 4").run().exits(4).says("never started CUDA");
    assert!(!job.path("trace").exists());
}

#[test]
fn with_no_driver_the_command_runs_and_the_cause_is_named() {
    let job = Job::new();
    let without = ("CUSCOPE_LIBCUDA", job.path("libcuda.so.1"));
    job.record("", "").envs([without.clone()]).run().ok().says("no NVIDIA driver");
    let findings = job.cuscope("doctor sh").envs([without]).run().exits(1).stdout;
    assert!(findings.starts_with("FAIL  driver    no NVIDIA driver"), "{findings}");
}

#[test]
fn when_cupti_cannot_be_had_the_program_runs_and_the_trace_says_why() {
    let cases = [
        (("CUSCOPE_CUPTI", "/nowhere"), "", "no usable CUPTI"),
        (("DOUBLE_FAIL", "cuptiSubscribe=15"), "", "CUPTI_ERROR_NOT_INITIALIZED"),
        (("DOUBLE_FAIL", "cuptiActivityEnable=2"), "", "may be too old"),
        (("DOUBLE_FAIL", ""), "rival kineto", "kineto"),
    ];
    for (variable, first, cause) in cases {
        let job = Job::new();
        let script = format!("{first} push step launch 5 pop say done");
        assert_eq!(
            job.record("", &script).envs([variable]).run().ok().says(cause).stdout,
            "done\n"
        );
        assert_eq!(
            (job.trace().kernels(), job.trace().causes()),
            (0, vec![LossCause::Unavailable])
        );
    }
}

#[test]
fn a_folder_that_cannot_be_written_stops_the_command_from_starting() {
    let job = Job::new();
    fs::write(job.path("trace"), "mine").unwrap();
    assert_eq!(job.record("", "say ran").run().exits(1).says("cannot use \"trace\"").stdout, "");
    assert_eq!(fs::read(job.path("trace")).unwrap(), b"mine");
}

#[test]
fn a_folder_that_holds_a_run_live_or_finished_is_left_alone() {
    let job = Job::new();
    let mut first = job.record("", "pause launch 7").start();
    first.paused();
    job.record("", "launch 1").run().exits(1).says("--shared");
    first.finish().ok();
    job.record("", "launch 1").run().exits(1).says("holds another recording");
    job.trace().is_whole(7);
    job.recorded("--shared", "launch 1").is_whole(8);
}

#[test]
fn another_injected_tool_is_named_and_left_out() {
    let job = Job::new();
    let mut command = job.record("", "launch 2");
    command.env("CUDA_INJECTION64_PATH", "/opt/tool.so").run().ok().says("\"/opt/tool.so\"");
    job.trace().is_whole(2);
}

#[test]
fn without_counters_the_trace_is_still_recorded() {
    let job = Job::new();
    let mut command = job.record("--sample", "launch 2");
    command.env("DOUBLE_FAIL", "cuptiProfilerInitialize=35").run().ok().says("without samples");
    job.trace().is_whole(2);
}

#[test]
fn a_job_with_bad_variables_runs_untraced_and_says_which() {
    let job = Job::new();
    let set_up = r#"eval "$("$CUSCOPE" record -o trace --print-env)""#;
    let script = format!(r#"{set_up}; ulimit -f 1; "$PROGRAM" launch 1"#);
    job.shell(&script).run().ok().says("File too large");
    for (variable, cause) in
        [("CUSCOPE_DELAY=soon", "\"soon\""), ("CUSCOPE_OUTPUT=", "no trace folder")]
    {
        job.shell(&format!(r#"{set_up}; {variable} "$PROGRAM" launch 1"#)).run().ok().says(cause);
    }
}

#[test]
fn bad_flags_are_usage_errors() {
    let job = Job::new();
    for flags in [
        "--keep 60",
        "--enable everything",
        "--delay soon",
        "--paused --duration 1s",
        "--buffer-size 1KiB",
        "--flush-interval 100us",
        "--sample --sample-interval 5us",
        "--disable 10",
    ] {
        assert_eq!(job.record(flags, "say ran").run().exits(2).stdout, "");
    }
}

#[test]
fn there_is_nothing_to_control_or_collect_without_a_job() {
    let job = Job::new();
    job.cuscope("collect trace").run().exits(1).says("nothing has been spooled");
    job.recorded("", "launch 1");
    job.cuscope("ctl stop trace").run().exits(1).says("no job is being recorded");
}

#[test]
fn an_import_into_a_live_recording_is_refused_with_no_advice_to_remove_it() {
    let job = Job::new();
    let live = job.record("", "launch 5 pause").start();
    job.trace_when(|trace| trace.kernels() == 5);
    fs::write(job.path("other.json"), "[]").unwrap();
    job.cuscope("import other.json -o trace").run().exits(1).says("add to it with --shared");
    live.finish().ok();
}
