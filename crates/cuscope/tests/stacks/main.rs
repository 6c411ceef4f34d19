//! Call stacks under `cuscope record`. The tests that need Python are run by `.ci/checks/stacks`.
#![allow(dead_code, unused_imports, reason = "the recording tests use the rest of their helpers")]

mod garbage;
#[path = "../recording/job.rs"]
mod job;
mod partitions;
mod python;
#[path = "../recording/trace.rs"]
mod trace;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use cupti_records::{Kind, LossCause, Owner};

use crate::job::{Job, Launch, send};
use crate::python::{Stacks, checked, interpreters, program, record};
use crate::trace::{Trace, all};

fn pythons() -> Vec<PathBuf> {
    interpreters("PYTHONS")
}

fn one_python() -> PathBuf {
    pythons().remove(0)
}

#[test]
#[ignore = "needs Python"]
fn captured_stacks_equal_pythons_own_in_every_interpreter() {
    for python in pythons() {
        let stacks = checked("", &python, "frames.py", &[]);
        assert!(stacks.trace.kernels() > 4000);
        stacks.trace.is_whole(stacks.trace.kernels());
    }
}

#[test]
#[ignore = "needs Python"]
fn a_program_may_fork_and_may_exit_while_its_threads_launch() {
    for python in pythons() {
        let stacks = checked("", &python, "endings.py", &[]);
        assert_eq!(stacks.trace.summary.count(Kind::Process), 2);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_killed_process_says_where_each_thread_was() {
    for python in pythons() {
        let job = Job::new();
        let mut live = record(&job, "", &python).arg(program(&job, "stuck.py")).start();
        let pid = live.paused();
        let places = |trace: Trace| {
            let stacks = Stacks::of(trace);
            let samples = all!(stacks.trace, HostSample);
            BTreeSet::from_iter(samples.iter().filter_map(|sample| {
                let frame = stacks.table.user_frame(sample.stack)?;
                let is_main = sample.thread.0 == i64::from(pid);
                Some((frame.function.to_string(), frame.source.as_ref()?.to_string(), is_main))
            }))
        };
        let wanted = [
            ("<module>", "gpu.pause()", true),
            ("load", "time.sleep(120)  # asleep", false),
            ("spin", "sum(range(100))", false),
        ];
        let wanted = BTreeSet::from(wanted.map(|(a, b, main)| (a.into(), b.into(), main)));
        job.trace_when(|trace| places(trace.clone()).is_superset(&wanted));
        send(-live.pid(), libc::SIGKILL);
        send(pid, libc::SIGKILL);
        live.finish();
        assert!(places(job.trace()).is_superset(&wanted));
    }
}

#[test]
#[ignore = "needs Python"]
fn a_graph_captured_during_a_pause_keeps_its_lines_and_its_replays() {
    let job = Job::new();
    let mut live = record(&job, "--paused", &one_python()).arg(program(&job, "graph.py")).start();
    live.paused();
    assert_eq!(job.trace().summary.count(Kind::HostSample), 0);
    job.ctl("start");
    let output = live.finish().ok().stdout;
    Stacks::of(job.trace()).check(&output).trace.is_whole(2);
}

#[test]
#[ignore = "needs Python"]
fn a_program_with_no_file_of_its_own_still_has_lines() {
    let run = |words: &[&str]| {
        let job = Job::new();
        fs::create_dir(job.path("bin")).unwrap();
        let script = "import sys\nfrom server import main\nif __name__ == '__main__':\n    sys.exit(main())\n";
        fs::write(job.path("bin/server"), script).unwrap();
        fs::write(job.path("bin/train"), "import gpu\ngpu.launch_here()\n").unwrap();
        let output = record(&job, "--no-source", &one_python()).args(words).run().ok().stdout;
        let stacks = Stacks::of(job.trace()).check(&output);
        let frames = all!(stacks.trace, Frame);
        let own = frames.iter().filter(|frame| frame.owner == Owner::User);
        let names =
            own.filter_map(|frame| frame.file.as_ref()?.rsplit('/').next().map(String::from));
        Vec::from_iter(BTreeSet::from_iter(names))
    };
    assert_eq!(run(&["bin/server"]), ["server.py"]);
    assert_eq!(run(&["bin/train"]), ["train"]);
    assert_eq!(run(&["-m", "server"]), ["server.py"]);
    assert_eq!(run(&["-c", "import gpu\n\ngpu.launch_here()"]), ["<string>"]);
}

#[test]
#[ignore = "needs Python"]
fn flags_leave_out_the_text_or_the_stacks() {
    let texts = |flags| {
        let stacks = checked(flags, &one_python(), "graph.py", &[]);
        Vec::from_iter(all!(stacks.trace, Frame).iter().filter_map(|frame| frame.source.clone()))
    };
    assert!(texts("").contains(&"first = gpu.capture()".into()));
    assert!(texts("--no-source").is_empty() && texts("--no-command-line").is_empty());

    let job = Job::new();
    record(&job, "--stacks none", &one_python()).arg(program(&job, "graph.py")).run().ok();
    let summary = job.trace().is_whole(2).summary.clone();
    assert_eq!([Kind::Frame, Kind::Stack, Kind::HostSample].map(|it| summary.count(it)), [0; 3]);
}

#[test]
#[ignore = "needs Python"]
fn a_file_that_was_edited_while_the_program_started_gives_lines_and_no_text() {
    let stacks = checked("", &one_python(), "edited.py", &[]);
    let frames = all!(stacks.trace, Frame);
    assert!(frames.iter().all(|frame| frame.owner != Owner::User || frame.source.is_none()));
    assert!(frames.iter().any(|frame| frame.source.is_some()));
}

#[test]
#[ignore = "needs Python"]
fn greenlets_and_a_second_interpreter_have_their_own_stacks() {
    checked("", &one_python(), "switching.py", &[]);
}

#[test]
#[ignore = "needs Python"]
fn a_thread_with_no_python_gets_a_line_only_while_xla_compiles() {
    let stacks = checked("", &one_python(), "threads_of_xla.py", &[]);
    let waits = all!(stacks.trace, Synchronization);
    let texts = waits.iter().map(|it| stacks.user_frame(it.origin.stack)?.source.as_deref());
    assert_eq!(Vec::from_iter(texts), [Some("compiler.backend_compile()"), None]);
}

#[test]
#[ignore = "needs Python"]
fn a_python_of_another_version_gets_no_stacks_and_one_message() {
    for python in interpreters("UNKNOWN_PYTHONS") {
        let job = Job::new();
        let ended = record(&job, "", &python).arg(program(&job, "graph.py")).run().ok();
        assert_eq!(ended.stderr.matches("call stacks").count(), 1, "{}", ended.stderr);
        ended.says("Python 3.");
        assert_eq!((job.trace().kernels(), job.trace().summary.count(Kind::Stack)), (2, 0));
    }
}

#[test]
fn an_interpreter_with_other_structs_gets_no_stacks_and_one_message() {
    let program = job::build("unknown-python", "../stacks/programs/unknown.c", "-rdynamic");
    let layout = "this build of";
    for (version, why) in [("3.99.0", "Python 3.99.0"), ("3.9.1", layout), ("3.13.1", layout)] {
        let job = Job::new();
        let ended = job.cuscope("record -o trace --").arg(&program).arg(version).run().ok();
        assert_eq!(ended.stderr.matches("call stacks").count(), 1, "{}", ended.stderr);
        ended.says(why);
        let trace = job.trace();
        assert_eq!((trace.kernels(), trace.summary.count(Kind::Stack)), (3, 0));
        assert_eq!(trace.causes(), [LossCause::Unavailable]);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_backward_kernel_gets_the_line_of_its_forward_operator() {
    for python in interpreters("TORCHES") {
        checked("", &python, "backward.py", &[]);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn autograd_is_followed_when_pytorch_is_imported_after_cuda_has_started() {
    checked("", &interpreters("TORCHES")[0], "backward.py", &["late"]);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_compiled_kernel_gets_the_users_line_also_from_the_cache_after_an_edit() {
    for python in interpreters("TORCHES") {
        let cache = tempfile::tempdir().unwrap();
        let job = Job::new();
        let program = program(&job, "compiled.py");
        for flags in ["", "--no-source"] {
            let mut command = record(&job, flags, &python);
            let ended =
                command.arg(&program).env("TORCHINDUCTOR_CACHE_DIR", cache.path()).run().ok();
            Stacks::of(job.trace()).check(&ended.stdout);
            fs::remove_dir_all(job.path("trace")).unwrap();
            fs::write(&program, "\n\n\n".to_owned() + &fs::read_to_string(&program).unwrap())
                .unwrap();
        }
    }
}
