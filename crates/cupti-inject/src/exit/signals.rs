//! Catches the signals that would end the process anyway, and then lets them.

use std::ffi::c_int;
use std::{mem, ptr};

use super::{ABRUPT_PATIENCE, SIGNALLED, ask};

const FATAL: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGABRT, libc::SIGTERM];

/// Takes over the signals that the program has neither a handler for nor ignores.
pub(super) fn catch_fatal() {
    for signal in FATAL {
        if would_end_us(signal) {
            // SAFETY: the handler calls only what a handler may.
            unsafe { libc::signal(signal, handler()) };
        }
    }
}

fn would_end_us(signal: c_int) -> bool {
    // The first process of a container is immune to signals that it has no handler for.
    FATAL.contains(&signal) && disposition(signal) == libc::SIG_DFL && std::process::id() != 1
}

/// A program with its own handler ends by removing it and signalling itself, as Python does after
/// a `KeyboardInterrupt`.
pub(super) extern "C" fn kill(target: libc::pid_t, signal: c_int) -> c_int {
    if target as u32 == std::process::id() && would_end_us(signal) {
        ask(SIGNALLED + signal, ABRUPT_PATIENCE);
    }
    // SAFETY: it touches no memory.
    unsafe { libc::kill(target, signal) }
}

/// See [`kill`].
pub(super) extern "C" fn raise(signal: c_int) -> c_int {
    if would_end_us(signal) {
        ask(SIGNALLED + signal, ABRUPT_PATIENCE);
    }
    // SAFETY: it touches no memory.
    unsafe { libc::raise(signal) }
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
