//! Runs `cuscope` and the scripted program of program.c, in a folder of their own.
//!
//! The script's word `pause` makes the program print its pid and wait for the test. It does not
//! switch recording off. [`Live::paused`] waits for the program to get there, and [`Live::resume`]
//! lets it continue.
#![allow(unsafe_code, reason = "tests send signals")]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::trace::Trace;

pub const CUSCOPE: &str = env!("CARGO_BIN_EXE_cuscope");

pub static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recording/program.c");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("program");
    // Build under another name and rename, because another test run may be executing the previous
    // build.
    let draft = program.with_extension(std::process::id().to_string());
    cupti_double::compile(&source, &draft);
    fs::rename(draft, &program).unwrap();
    program
});

/// The library of late.c, which the program finds in `$LATE_LIBRARY`.
pub static LATE_LIBRARY: LazyLock<PathBuf> =
    LazyLock::new(|| build("late", "late.c", "-shared -fPIC"));

/// Compiles one of the C files here with more `flags`.
pub fn build(name: &str, source: &str, flags: &str) -> PathBuf {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recording");
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let draft = built.with_extension(std::process::id().to_string());
    let mut compiler = Command::new("cc");
    compiler.arg(sources.join(source)).args(flags.split(' ')).args(["-w", "-pthread", "-ldl"]);
    compiler.arg("-I").arg(sources.join("../../../cupti-double/c")).arg(cupti_double::libcuda());
    compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(cupti_double::directory());
    assert!(compiler.arg("-o").arg(&draft).status().unwrap().success());
    fs::rename(draft, &built).unwrap();
    built
}

pub struct Job(tempfile::TempDir);

impl Job {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that finds the double, leads a process group, and ignores no signal.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).envs(cupti_double::environment()).process_group(0);
        command.env("XDG_CACHE_HOME", self.path("cache")).env("CUSCOPE", CUSCOPE);
        command.env("PROGRAM", &*PROGRAM).env("LATE_LIBRARY", &*LATE_LIBRARY);
        let reset = || {
            // SAFETY: it may be called between `fork` and `exec`.
            (1..32).for_each(|signal| _ = unsafe { libc::signal(signal, libc::SIG_DFL) });
            Ok(())
        };
        // SAFETY: as above.
        unsafe { command.pre_exec(reset) };
        command
    }

    pub fn cuscope(&self, words: &str) -> Command {
        let mut command = self.command(CUSCOPE);
        command.args(words.split_whitespace());
        command
    }

    /// A shell, in which `$CUSCOPE` and `$PROGRAM` are set.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script]);
        command
    }

    /// `cuscope record -o trace FLAGS -- program SCRIPT`.
    pub fn record(&self, flags: &str, script: &str) -> Command {
        let mut command = self.cuscope(&format!("record -o trace {flags} --"));
        command.arg(&*PROGRAM).args(script.split_whitespace());
        command
    }

    /// Records a script that must succeed.
    pub fn recorded(&self, flags: &str, script: &str) -> Trace {
        self.record(flags, script).run().ok();
        self.trace()
    }

    pub fn ctl(&self, action: &str) {
        self.cuscope(&format!("ctl {action} trace")).run().ok();
    }

    pub fn trace(&self) -> Trace {
        Trace::open(&self.path("trace")).unwrap()
    }

    /// Reads the trace of a live job until it has what `ready` wants.
    pub fn trace_when(&self, ready: impl Fn(&Trace) -> bool) -> Trace {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            match Trace::open(&self.path("trace")) {
                Ok(trace) if ready(&trace) => return trace,
                other => assert!(Instant::now() < deadline, "{:?}", other.map(|it| it.summary)),
            }
            thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn resident_kib(&self, pid: i32) -> u64 {
        self.shell(&format!("grep VmRSS /proc/{pid}/status | tr -cd 0-9")).run().number()
    }

    pub fn has_spool(&self) -> bool {
        self.path("trace/.spool").exists()
    }
}

pub trait Launch {
    fn start(&mut self) -> Live;

    fn run(&mut self) -> Ended {
        self.start().finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Live {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap();
        Live { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

pub struct Live {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Live {
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// Waits until the script reaches its next `pause`, where it waits for the test. Returns the
    /// pid of the waiting process.
    pub fn paused(&mut self) -> i32 {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    pub fn resume(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    /// Waits for a line of stderr that holds `text`.
    pub fn says(&mut self, text: &str) {
        // One byte at a time, so that the rest stays for `finish`.
        let stderr = BufReader::with_capacity(1, self.child.stderr.as_mut().unwrap());
        assert!(stderr.lines().any(|line| line.unwrap().contains(text)), "no {text:?}");
    }

    /// Waits for this process alone, and leaves the pipes to its descendants.
    pub fn wait(&mut self) -> ExitStatus {
        let stdin = self.child.stdin.take();
        let status = self.child.wait().unwrap();
        self.child.stdin = stdin;
        status
    }

    /// Lets the script pass every `pause`, and waits for all of its processes.
    pub fn finish(mut self) -> Ended {
        drop(self.child.stdin.take());
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Ended { status: self.child.wait().unwrap(), stdout, stderr }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if thread::panicking() {
            send(-self.pid(), libc::SIGKILL);
        }
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// The number on the script's last line.
    pub fn number(&self) -> u64 {
        self.stdout.lines().last().unwrap().parse().unwrap()
    }
}

/// Signals a process, or with a negative number a group.
pub fn send(target: i32, signal: i32) {
    // SAFETY: it touches no memory.
    unsafe { libc::kill(target, signal) };
}
