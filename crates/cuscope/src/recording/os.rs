//! The system calls that the standard library lacks.

#![allow(unsafe_code, reason = "this module faces the operating system")]

use std::ffi::{CString, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{mem, ptr};

pub fn user() -> u32 {
    // SAFETY: it has no preconditions.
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
    // SAFETY: it touches no memory.
    unsafe { libc::kill(child as libc::pid_t, signal) };
}

pub fn shares_our_group(child: u32) -> bool {
    // SAFETY: they touch no memory.
    unsafe { libc::getpgid(child as libc::pid_t) == libc::getpgrp() }
}

/// Whether this process's group is the one that its terminal sends Ctrl-C to.
pub fn is_in_foreground() -> bool {
    // SAFETY: they touch no memory.
    let leads =
        |terminal: File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() };
    File::open("/dev/tty").is_ok_and(leads)
}

/// While `SIGCHLD` is ignored, the kernel throws a child's status away. This ends that for our
/// process, and leaves it so for `command`.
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

/// Has `command` start with every signal blocked.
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
    // SAFETY: none of these touches memory.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
