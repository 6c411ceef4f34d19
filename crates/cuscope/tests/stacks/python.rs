//! Records the programs in programs/ under real interpreters. Each program prints the stacks that
//! its launches should get, and the trace is checked against those.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cupti_records::{CallStacks, Frame, Kernel, StackId};
use serde::Deserialize;

use crate::job::{Job, Launch};
use crate::trace::{Trace, all};

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stacks")
}

/// The interpreters that a variable lists. `.ci/checks/stacks` installs them.
pub fn interpreters(variable: &str) -> Vec<PathBuf> {
    let listed = env::var_os(variable).unwrap_or_else(|| panic!("{variable} lists no interpreter"));
    env::split_paths(&listed).inspect(|python| println!("with {}", python.display())).collect()
}

/// `cuscope record FLAGS -- python`, in a process that can import the libraries of the tests.
pub fn record(job: &Job, flags: &str, python: &Path) -> Command {
    let mut command = job.cuscope(&format!("record -o trace {flags} --"));
    command.arg(python).env("LIBCUDA", cupti_double::libcuda());
    command.env("PYTHONPATH", folder().join("site-packages")).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// Copies a program into the job's folder. There it counts as user code, wherever the tests are.
pub fn program(job: &Job, name: &str) -> PathBuf {
    let copy = job.path("größe 核").join(name);
    fs::create_dir_all(job.path("größe 核")).unwrap();
    fs::copy(folder().join("programs").join(name), &copy).unwrap();
    copy
}

/// Records a program that must succeed, and checks every launch of it.
#[track_caller]
pub fn checked(flags: &str, python: &Path, name: &str, words: &[&str]) -> Stacks {
    let job = Job::new();
    let ended = record(&job, flags, python).arg(program(&job, name)).args(words).run().ok();
    Stacks::of(job.trace()).check(&ended.stdout)
}

/// What a program says of the kernels on one stream.
#[derive(Debug, Deserialize)]
struct Expected {
    stream: u32,
    /// File, function and line, from the innermost frame on.
    frames: Option<Vec<(String, String, Option<u32>)>>,
    /// The user's line.
    line: Option<u32>,
    #[serde(default)]
    backward: bool,
    /// The user's lines of a graph's nodes, and of its replay.
    nodes: Option<Vec<u32>>,
    replay: Option<u32>,
}

/// A trace with its stacks.
pub struct Stacks {
    pub trace: Trace,
    pub table: CallStacks,
}

impl Stacks {
    /// Asserts that the trace has each frame and stack once, and that every reference to one resolves.
    pub fn of(trace: Trace) -> Self {
        let mut table = CallStacks::new();
        for frame in all!(trace, Frame) {
            assert_eq!(table.frame(frame.id), None);
            table.observe(&frame.clone().into());
        }
        for stack in all!(trace, Stack) {
            assert_eq!(table.stack(stack.id), None);
            assert!(table.frame(stack.frame).is_some());
            assert!(stack.parent.is_none_or(|parent| table.stack(parent).is_some()));
            table.observe(&(*stack).into());
        }
        Self { trace, table }
    }

    pub fn user_frame(&self, stack: Option<StackId>) -> Option<&Frame> {
        self.table.user_frame(stack?)
    }

    /// Checks the kernels against what the program printed.
    #[track_caller]
    pub fn check(self, output: &str) -> Self {
        let mut by_stream = HashMap::<u32, Vec<&Kernel>>::new();
        for kernel in all!(self.trace, Kernel) {
            by_stream.entry(kernel.work.stream).or_default().push(kernel);
        }
        assert!(output.contains('{'), "the program expects nothing");
        for line in output.lines().filter(|line| line.starts_with('{')) {
            let expected: Expected = serde_json::from_str(line).unwrap();
            let kernels = by_stream.get(&expected.stream).unwrap_or_else(|| panic!("no {line}"));
            self.check_stream(kernels, &expected);
        }
        self
    }

    fn check_stream(&self, kernels: &[&Kernel], expected: &Expected) {
        let line = |stack| self.user_frame(stack).and_then(|frame| frame.line);
        let origins = || kernels.iter().map(|kernel| &kernel.work.origin);
        for origin in origins() {
            let stack = origin.stack.unwrap_or_else(|| panic!("no stack for {expected:?}"));
            let frames = Vec::from_iter(self.table.frames(stack).map(|frame| {
                (frame.file.as_deref().unwrap_or("").into(), frame.function.to_string(), frame.line)
            }));
            assert_eq!(expected.frames.as_ref().unwrap_or(&frames), &frames);
            let found = (line(origin.stack), self.table.stack(stack).unwrap().backward);
            assert_eq!(found, (expected.line.or(found.0), expected.backward), "{frames:#?}");
            assert_eq!(line(origin.replay_stack), expected.replay);
        }
        if let Some(nodes) = &expected.nodes {
            assert_eq!(&Vec::from_iter(origins().filter_map(|origin| line(origin.stack))), nodes);
        }
    }
}
