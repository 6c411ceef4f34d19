//! The system calls that the standard library lacks.

#![allow(unsafe_code, reason = "this module faces the operating system")]

use std::ffi::{CString, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{mem, ptr};

pub fn user() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}

/// Whether libraries in `folder` can be loaded, which a `noexec` mount forbids.
pub fn allows_code(folder: &Path) -> bool {
    let Ok(path) = CString::new(folder.as_os_str().as_bytes()) else { return false };
    // SAFETY: the path is a C string, and all zeros is a valid `statvfs`.
    unsafe {
        let mut mount: libc::statvfs = mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut mount) == 0 && mount.f_flag & libc::ST_NOEXEC == 0
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Signals a child that has not been waited for, and whose pid is therefore still its own.
pub fn send(child: u32, signal: c_int) {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(child as libc::pid_t, signal) };
}

pub fn shares_our_group(child: u32) -> bool {
    // SAFETY: `getpgid` and `getpgrp` take no pointer.
    unsafe { libc::getpgid(child as libc::pid_t) == libc::getpgrp() }
}

/// Whether this process's group is the one that its terminal sends Ctrl-C to.
pub fn is_in_foreground() -> bool {
    // SAFETY: `tcgetpgrp` and `getpgrp` take no pointer, and the descriptor is open.
    let leads =
        |terminal: File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() };
    File::open("/dev/tty").is_ok_and(leads)
}

/// While `SIGCHLD` is ignored, the kernel throws a child's status away. This restores the
/// default in our process, and keeps the signal ignored in `command`, as it would be without us.
pub fn keep_child_statuses(command: &mut Command) {
    if is_ignored(libc::SIGCHLD) {
        // SAFETY: `signal` installs no handler here, and is allowed between `fork` and `exec`.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            command.pre_exec(|| {
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                Ok(())
            });
        }
    }
}

/// Makes `command` start with every signal blocked.
pub fn block_signals(command: &mut Command) -> &mut Command {
    // SAFETY: both calls are allowed between `fork` and `exec`, and the set is the closure's own.
    unsafe {
        command.pre_exec(|| {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
            Ok(())
        })
    }
}

/// Ends this process by `signal`, with no core dump that could replace the command's.
pub fn die_by(signal: c_int) {
    // SAFETY: none of these calls takes a pointer, and `signal` installs no handler.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// The signal or the status of a child's change of state, if it has one of the kinds in `options`.
pub fn child_event(child: u32, options: c_int) -> Option<c_int> {
    // SAFETY: all zeros is a valid `siginfo_t`, and the call fills in the fields that are read.
    unsafe {
        let mut event: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_PID, child, &mut event, options | libc::WNOHANG);
        (event.si_pid() != 0).then(|| event.si_status())
    }
}

/// Stops this process by `signal`, until it is continued or `child` is no longer stopped.
///
/// A stopped process can watch nothing, so a forked process watches `child` meanwhile.
pub fn stop_along_with(child: u32, signal: c_int) {
    let stat = CString::new(format!("/proc/{child}/stat")).expect("a number has no zero byte");
    let recorder = std::process::id() as libc::pid_t;
    // SAFETY: the forked process allocates nothing, makes only system calls on its own buffer, and
    // never returns. It is waited for only here, so its pid is its own until then.
    unsafe {
        let watcher = cupti_safe::with_signals_blocked(|| {
            let watcher = libc::fork();
            while watcher == 0 && libc::getppid() == recorder {
                libc::usleep(100_000);
                let mut bytes = [0u8; 64];
                let file = libc::open(stat.as_ptr(), libc::O_RDONLY);
                libc::read(file, bytes.as_mut_ptr().cast(), bytes.len());
                libc::close(file);
                // The state follows the name, which is in brackets.
                let state =
                    bytes.iter().rposition(|it| *it == b')').and_then(|at| bytes.get(at + 2));
                if state.is_some_and(|state| !b"Tt".contains(state)) {
                    libc::kill(recorder, libc::SIGCONT);
                }
            }
            if watcher == 0 { libc::_exit(0) } else { watcher }
        });
        if watcher > 0 {
            libc::raise(signal);
            libc::kill(watcher, libc::SIGKILL);
            libc::waitpid(watcher, ptr::null_mut(), 0);
        }
    }
}

/// A file in memory that nobody can change.
pub fn sealed_file(name: &str, content: &[u8]) -> io::Result<File> {
    let (name, flags) = (CString::new(name)?, libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
    let checked = |status| if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) };
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    let mut file = unsafe { File::from_raw_fd(checked(libc::memfd_create(name.as_ptr(), flags))?) };
    file.write_all(content)?;
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL;
    // SAFETY: `F_ADD_SEALS` takes an integer, and the descriptor is open.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
    Ok(file)
}
