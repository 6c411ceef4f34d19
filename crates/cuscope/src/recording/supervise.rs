//! Runs the command so that signals and the exit status are as they would be without us.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use signal_hook::iterator::Signals;

use super::locked_spool::LockedSpool;
use super::suspend::Suspension;
use super::{RecordError, os};

/// What users and schedulers send to a job. Slurm warns with `SIGUSR1`, for one.
const RELAYED: [c_int; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A command that is still running this long after `SIGINT` or `SIGTERM` may be waiting for a hung kernel.
const STUCK_AFTER: Duration = Duration::from_secs(1);

/// Ends this process by the signal that ended a command, or else returns the command's exit status.
///
/// Exiting with 130 would not do: a shell leaves a loop only if its child died of Ctrl-C.
pub fn end_as(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return (status.code().unwrap_or(1) as u8).into() };
    os::die_by(signal);
    // The first process of a container cannot kill itself.
    (128 + signal as u8).into()
}

/// Makes a write past `ulimit -f` fail with an error, instead of ending this process.
pub(super) fn survive_file_size_limit() {
    // Unlike an ignored signal, a handler is not passed on to the command.
    if !os::is_ignored(libc::SIGXFSZ) {
        _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::default());
    }
}

pub(super) struct Supervisor {
    child: Child,
    relay: Option<Relay>,
}

impl Supervisor {
    pub fn spawn(command: &mut Command, relay_signals: bool) -> Result<Self, RecordError> {
        let mut start = || {
            let relay = relay_signals.then(Relay::new).transpose()?;
            os::keep_child_statuses(command);
            Ok(Self { child: command.spawn()?, relay })
        };
        start().map_err(|source| RecordError::Command {
            program: command.get_program().into(),
            source,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn wait(&mut self, locked: &LockedSpool) -> ExitStatus {
        let mut interrupted = None;
        loop {
            match self.child.try_wait() {
                Ok(None) => thread::sleep(POLL_INTERVAL),
                Ok(Some(status)) => {
                    self.relay.iter().for_each(|relay| relay.is_over.store(true, SeqCst));
                    return status;
                }
                // Something else in this process has waited for it, and taken its status.
                Err(_) => return ExitStatus::from_raw(1 << 8),
            }
            self.relay.iter().for_each(|relay| relay.suspension.follow(self.child.id(), locked));
            let signals = self.relay.as_mut().map(|relay| relay.pass_on(self.child.id()));
            if signals.iter().flatten().any(|signal| [SIGINT, SIGTERM].contains(signal)) {
                interrupted.get_or_insert_with(Instant::now);
            }
            if interrupted.take_if(|since| since.elapsed() > STUCK_AFTER).is_some() {
                // `SIGKILL` is likely to follow, so record the kernels that hang while that is possible.
                _ = locked.spool().order(|control| control.snapshots += 1);
            }
        }
    }
}

/// Passes on the signals that were sent to us alone.
///
/// A terminal, `timeout` or Slurm signals the whole process group. The command then gets the signal
/// itself, and must not get it a second time from us. A signal does not say whether it was sent to
/// a group, so we keep an idle process in our group. If that process got the signal too, the whole
/// group got it.
struct Relay {
    signals: Signals,
    observer: Option<SignalObserver>,
    suspension: Suspension,
    /// Once the command has ended, Ctrl-C is meant for us.
    is_over: Arc<AtomicBool>,
}

impl Relay {
    fn new() -> std::io::Result<Self> {
        // A handler here would undo `nohup` for the command.
        let signals = Signals::new(RELAYED.into_iter().filter(|signal| !os::is_ignored(*signal)))?;
        let is_over = Arc::new(AtomicBool::new(false));
        if !os::is_ignored(SIGINT) {
            signal_hook::flag::register_conditional_default(SIGINT, is_over.clone())?;
        }
        Ok(Self {
            signals,
            observer: SignalObserver::spawn(),
            suspension: Suspension::new()?,
            is_over,
        })
    }

    /// Forwards each new signal that the command did not get itself, and returns all new signals.
    fn pass_on(&mut self, child: u32) -> Vec<c_int> {
        let mut signals = Vec::from_iter(self.signals.pending());
        if signals.is_empty() {
            return signals;
        }
        // A sender that goes through the processes one by one needs a moment to reach the observer.
        thread::sleep(POLL_INTERVAL);
        signals.extend(self.signals.pending());
        signals.sort_unstable();
        signals.dedup();

        let observer = std::mem::replace(&mut self.observer, SignalObserver::spawn());
        let guess = || if os::is_in_foreground() { mask(SIGINT) | mask(SIGQUIT) } else { 0 };
        let seen = observer.and_then(|observer| observer.pending()).unwrap_or_else(guess);
        for &signal in &signals {
            if seen & mask(signal) == 0 || !os::shares_our_group(child) {
                os::send(child, signal);
            }
        }
        signals
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.is_over.store(false, SeqCst);
    }
}

fn mask(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// An idle process that blocks all signals, so that `/proc` shows which ones it was sent. It exits
/// when we do. It runs `cat` and not our program, so that `pkill cuscope` does not signal it.
struct SignalObserver(Child);

impl SignalObserver {
    fn spawn() -> Option<Self> {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        os::block_signals(&mut command).spawn().ok().map(Self)
    }

    fn pending(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        let signals = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?;
        u64::from_str_radix(signals.trim(), 16).ok()
    }
}

impl Drop for SignalObserver {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
