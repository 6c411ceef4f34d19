//! Catches the signals that would end the process anyway, and then lets them.

use std::ffi::c_int;
use std::{mem, ptr};

use super::{ABRUPT_PATIENCE, SIGNALLED, ask};

/// Takes over the signals that the program has neither a handler for nor ignores.
pub(super) fn catch_fatal() {
    // The first process of a container is immune to signals that it has no handler for.
    if std::process::id() == 1 {
        return;
    }
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGABRT, libc::SIGTERM] {
        if disposition(signal) == libc::SIG_DFL {
            // SAFETY: the handler calls only what a handler may.
            unsafe { libc::signal(signal, handler()) };
        }
    }
}

fn handler() -> libc::sighandler_t {
    dying as extern "C" fn(c_int) as libc::sighandler_t
}

extern "C" fn dying(signal: c_int) {
    // A handler that the program installed later may pass the signal on to its predecessor.
    // Without us it would have found none, so there is nothing to do.
    if disposition(signal) != handler() {
        return;
    }
    ask(SIGNALLED + signal, ABRUPT_PATIENCE);
    // SAFETY: both may be called in a handler. The signal arrives as this one returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn disposition(signal: c_int) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction
    }
}

/// Runs `spawn` so that the thread which it starts never takes a signal meant for the program.
pub(crate) fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are ours, and all zeros is a valid one.
    unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned
    }
}
