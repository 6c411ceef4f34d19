//! `cuscope record --stacks native`, with a C++ program on the test double of CUDA.
#![cfg(feature = "record")]
#![allow(dead_code, reason = "the recording tests use the rest of their helpers")]

#[path = "../recording/job.rs"]
mod job;
#[path = "../recording/trace.rs"]
mod trace;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use cupti_records::{CallStacks, Frame, Kernel, Owner};

use crate::job::{Job, Launch, send};
use crate::trace::{Trace, all};

const SOURCE: &str = include_str!("program.cpp");
const KERNELS: u64 = 9;

/// A job whose folder has the program and its plugin, compiled with these flags.
fn compiled(flags: &str, program_flags: &str) -> Job {
    let job = Job::new();
    fs::write(job.path("program.cpp"), SOURCE).unwrap();
    let headers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cupti-double/c");
    let program = format!("{program_flags} -o program");
    for output in [&program, "-DPLUGIN -shared -fPIC -o plugin.so"] {
        let mut compiler = job.command("c++");
        compiler
            .args(format!("program.cpp -fomit-frame-pointer {flags} {output}").split_whitespace());
        compiler.arg("-I").arg(&headers).arg(cupti_double::libcuda()).args(["-pthread", "-ldl"]);
        compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(cupti_double::directory()).run().ok();
    }
    job
}

fn record(job: &Job, flags: &str) -> Command {
    job.cuscope(&format!("record -o trace --stacks native {flags} -- ./program"))
}

/// Each kernel, with its frames from the innermost on.
fn stacks(trace: &Trace) -> Vec<(&Kernel, Vec<Frame>)> {
    let mut table = CallStacks::new();
    trace.records.iter().for_each(|record| table.observe(record));
    let kernels = all!(trace.is_whole(KERNELS), Kernel).into_iter().map(|kernel| {
        let stack = kernel.work.origin.stack.unwrap();
        let frames = Vec::from_iter(table.frames(stack).cloned());
        assert_eq!(table.user_frame(stack), frames.iter().find(|it| it.owner == Owner::User));
        (kernel, frames)
    });
    kernels.collect()
}

fn users(frames: &[Frame]) -> Vec<&Frame> {
    frames.iter().filter(|frame| frame.owner == Owner::User).collect()
}

fn assert_every_kernel_has_its_line(job: &Job) {
    for (kernel, frames) in stacks(&job.trace()) {
        let own = users(&frames);
        let line = own[0].line.unwrap();
        assert_eq!(format!("{}:{line}", own[0].function), *kernel.name, "{frames:#?}");
        assert_eq!(own[0].file.as_deref(), job.path("program.cpp").to_str());
        assert_eq!(own[0].source.as_deref(), SOURCE.lines().nth(line as usize - 1).map(str::trim));

        let callers = Vec::from_iter(own[1..].iter().map(|frame| frame.function.as_str()));
        let expected = match own[0].function.as_str() {
            "inlined" => vec!["outer", "main"],
            "deep" => [vec!["deep"; 20], vec!["main"]].concat(),
            "outer" | "in_plugin" => vec!["main"],
            _ => vec![],
        };
        assert_eq!(callers, expected);
        // Nothing of the profiler's or the driver's is left.
        assert!(frames[0].binary.as_ref().unwrap().starts_with(job.path("").to_str().unwrap()));
    }
}

#[test]
fn every_kernel_gets_the_line_of_its_launch() {
    for (flags, program_flags) in [("-O2 -g", "-fPIE -pie"), ("-O2 -g", "-no-pie"), ("-g", "")] {
        let job = compiled(flags, program_flags);
        record(&job, "").run().ok();
        assert_every_kernel_has_its_line(&job);
    }
}

#[test]
fn without_dwarf_a_kernel_gets_the_function_that_launched_it() {
    let job = compiled("-O2", "");
    record(&job, "").run().ok();
    for (kernel, frames) in stacks(&job.trace()) {
        let (own, name) = (users(&frames)[0], kernel.name.replace("inlined", "outer"));
        assert_eq!((Some(own.function.as_str()), own.line), (name.split(':').next(), None));
    }
}

#[test]
fn no_source_leaves_out_the_text_and_keeps_the_lines() {
    let job = compiled("-O2 -g", "");
    record(&job, "--no-source").run().ok();
    let trace = job.trace();
    assert!(stacks(&trace).iter().all(|(_, frames)| users(frames)[0].line.is_some()));
    assert!(all!(trace, Frame).iter().all(|frame| frame.source.is_none()));
}

#[test]
fn collect_goes_on_naming_frames_after_the_recorder_was_killed() {
    let job = compiled("-O2 -g", "");
    let mut live = record(&job, "").arg("pause").start();
    live.paused();
    job.trace_when(|trace| trace.kernels() == 3);
    send(live.pid(), libc::SIGKILL);
    live.finish();
    job.cuscope("collect trace").run().ok();
    assert_every_kernel_has_its_line(&job);

    let trace = job.trace();
    let frames = all!(trace, Frame);
    assert_eq!(BTreeSet::from_iter(frames.iter().map(|frame| frame.id)).len(), frames.len());
}
