//! A process of the job is traced, or the trace names it.

use cupti_records::LossCause;

use crate::job::{Ended, Job, Launch, Live};
use crate::trace::{Trace, all};

fn record_shell(job: &Job, script: &str) -> Live {
    job.cuscope("record -o trace -- sh -c").arg(script).start()
}

/// Asserts that the summary and the trace name `pid`, and nothing else, for `reason`.
#[track_caller]
fn names(job: &Job, ended: Ended, pid: i32, reason: &str) -> Trace {
    assert!(!ended.stderr.contains("Nothing was lost"), "{}", ended.stderr);
    ended.ok().says("(program)");
    let trace = job.trace();
    let [loss] = all!(trace, Loss)[..] else { panic!("{:?}", all!(trace, Loss)) };
    let detail = loss.detail.as_deref().unwrap();
    assert!(detail.starts_with(&format!("process {pid} (program) was not traced")), "{detail}");
    assert!(detail.contains(reason), "{detail}");
    trace
}

/// Keeps the script waiting until its process has been reported as untraced, and then lets it finish.
#[track_caller]
fn is_found(script: &str, reason: &str) -> Trace {
    let job = Job::new();
    let mut live = record_shell(&job, script);
    let pid = live.paused();
    job.trace_when(|trace| !trace.causes().is_empty());
    names(&job, live.finish(), pid, reason)
}

#[test]
fn a_traced_process_passes_tracing_on_to_a_child_with_a_clean_environment() {
    for how in ["execve", "posix_spawn", "clearenv", "cuda-only"] {
        let trace = Job::new().recorded("", &format!("launch 100 start-clean {how} launch 100"));
        assert_eq!(trace.kernels(), 200, "{how}");
        assert!(!trace.causes().contains(&LossCause::Untraced));
    }
}

#[test]
fn a_process_whose_launcher_dropped_the_variables_is_named() {
    let script = r#""$PROGRAM" launch 3; env -i "$PROGRAM" launch 100 pause"#;
    assert_eq!(is_found(script, "environment").kernels(), 3);
}

#[test]
fn an_untraced_process_left_in_the_background_is_named() {
    is_found(r#"exec 3<&0; (env -i "$PROGRAM" launch 1 pause <&3 &) | cat"#, "environment");
}

#[test]
fn a_process_that_has_the_driver_s_thread_and_not_ours_is_named() {
    is_found(r#""$PROGRAM" idle-thread cuda-EvtHandlr pause"#, "tracer did not start");
}

#[test]
fn a_process_in_which_only_nvtx_has_loaded_the_library_is_named() {
    is_found(r#""$PROGRAM" push a idle-thread cuda-EvtHandlr pause"#, "tracer did not start");
}

#[test]
fn a_process_that_got_only_cuda_s_variables_is_named() {
    is_found(r#"env -u CUSCOPE_OUTPUT -u CUSCOPE_RUN "$PROGRAM" launch 1 pause"#, "environment");
}

#[test]
fn a_process_that_starts_cuda_with_no_variables_is_named_before_it_has_a_context() {
    // The double's libcuda is not loaded here, so only the thread's name shows that CUDA has started.
    let script = r#"cp "$(command -v sh)" cuda00001400006
                    env -i ./cuda00001400006 -c 'echo $$; read line; true'"#;
    let job = Job::new();
    let mut live = record_shell(&job, script);
    live.paused();
    assert_eq!(job.trace_when(|trace| !trace.causes().is_empty()).causes(), [LossCause::Untraced]);
    live.finish().ok();
}

#[test]
fn a_process_that_is_ending_or_has_set_its_title_is_not_named() {
    let job = Job::new();
    // Without its main thread a process shows no memory, as one does while the driver cleans up.
    let script = r#""$PROGRAM" end-thread idle-thread cuda-EvtHandlr sleep 400 exit 0 &
                    "$PROGRAM" set-title idle-thread cuda00001400006 sleep 400 launch 3; wait"#;
    record_shell(&job, script).finish().ok();
    job.trace().is_whole(3);
}

#[test]
fn processes_that_use_no_gpu_or_belong_to_no_job_are_not_named() {
    let job = Job::new();
    let script = r#""$PROGRAM" sleep 300; env -i sleep 0.3
                    "$PROGRAM" launch 3 idle-thread cuda-EvtHandlr fork{ sleep 300 } pause wait"#;
    let live = record_shell(&job, script);
    let stranger =
        job.shell(r#"exec "$PROGRAM" launch 1 idle-thread cuda-EvtHandlr pause"#).start();
    live.finish().ok().says("Nothing was lost");
    stranger.finish().ok();
    job.trace().is_whole(3);
}

#[test]
fn an_unrelated_process_in_the_recorder_s_process_group_is_not_named() {
    // The group's leader starts in the same clock tick as the recorder, and its parent is outside.
    let script = r#""$PROGRAM" idle-thread cuda-EvtHandlr sleep 500 &
                    "$CUSCOPE" record -o trace -- "$PROGRAM" launch 3 sleep 300; wait"#;
    for _ in 0..3 {
        let job = Job::new();
        job.command("timeout").args(["120", "sh", "-c", script]).run().ok();
        job.trace().is_whole(3);
    }
}

#[test]
fn a_process_that_cannot_write_to_the_spool_is_named_however_short_its_life() {
    let job = Job::new();
    let mut live = record_shell(&job, r#"CUSCOPE_OUTPUT=/dev/null "$PROGRAM" pause launch 100"#);
    let pid = live.paused();
    names(&job, live.finish(), pid, "cannot write");
}

#[test]
fn a_process_that_starts_on_a_full_disk_is_traced_once_there_is_room() {
    let job = Job::new();
    let script = "limit-files 0 launch 50 sleep 600 limit-files -1 launch 7";
    job.record("--disable calls", script).run().ok().says("File too large");
    let trace = job.trace();
    assert_eq!(trace.kernels() + trace.summary.lost(), 57);
    assert!(trace.kernels() >= 7);
}

#[test]
fn a_process_that_never_finds_room_is_named_even_with_no_recorder() {
    let script = r#"eval "$("$CUSCOPE" record -o trace --print-env)"
                    "$PROGRAM" limit-files 0 pause launch 50; "$CUSCOPE" report trace >&2"#;
    let job = Job::new();
    let mut live = job.shell(script).start();
    let pid = live.paused();
    names(&job, live.finish(), pid, "no room");
}
