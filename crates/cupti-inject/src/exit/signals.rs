//! Catches the signals that would end the process anyway, and then lets them.

use std::ffi::c_int;
use std::{mem, ptr};

use super::{ABRUPT_PATIENCE, FLUSH, SIGNALLED, ask};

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
    is_fatal(signal) && without_ours(disposition(signal)) == libc::SIG_DFL
}

fn is_fatal(signal: c_int) -> bool {
    // The first process of a container is immune to signals that it has no handler for.
    FATAL.contains(&signal) && std::process::id() != 1
}

/// A program with its own handler ends by removing it and signalling itself, as Python does after
/// a `KeyboardInterrupt`.
pub(super) extern "C" fn kill(target: libc::pid_t, signal: c_int) -> c_int {
    if target as u32 == std::process::id() {
        before_sending(signal);
    }
    // SAFETY: it touches no memory.
    unsafe { libc::kill(target, signal) }
}

/// See [`kill`].
pub(super) extern "C" fn raise(signal: c_int) -> c_int {
    before_sending(signal);
    // SAFETY: it touches no memory.
    unsafe { libc::raise(signal) }
}

fn before_sending(signal: c_int) {
    if would_end_us(signal) {
        // A blocked signal may be waited for, and then the process goes on.
        ask(if is_blocked(signal) { FLUSH } else { SIGNALLED + signal }, ABRUPT_PATIENCE);
    }
}

/// Has our handler stand for the default action, both ways.
///
/// A program that passes a signal on to the handler before its own must know that there was none.
/// One that puts back what it found, as NVRTC does after each compilation, must put back ours.
pub(super) unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: these are the program's arguments to this very function, which fills in `old`.
    unsafe {
        let mut new = new.as_ref().copied();
        if let Some(new) = new.as_mut().filter(|new| is_default(signal, new.sa_sigaction)) {
            (new.sa_sigaction, new.sa_flags) = (handler(), libc::SA_RESTART);
        }
        let status = libc::sigaction(signal, new.as_ref().map_or(ptr::null(), ptr::from_ref), old);
        if status == 0 && !old.is_null() {
            (*old).sa_sigaction = without_ours((*old).sa_sigaction);
        }
        status
    }
}

/// See [`sigaction`].
pub(super) unsafe extern "C" fn signal(
    signal: c_int,
    new: libc::sighandler_t,
) -> libc::sighandler_t {
    let new = if is_default(signal, new) { handler() } else { new };
    // SAFETY: these are the program's arguments to this very function, or our handler.
    without_ours(unsafe { libc::signal(signal, new) })
}

fn is_default(signal: c_int, action: libc::sighandler_t) -> bool {
    action == libc::SIG_DFL && is_fatal(signal)
}

fn without_ours(action: libc::sighandler_t) -> libc::sighandler_t {
    if action == handler() { libc::SIG_DFL } else { action }
}

fn handler() -> libc::sighandler_t {
    dying as extern "C" fn(c_int) as libc::sighandler_t
}

extern "C" fn dying(signal: c_int) {
    // A library that was loaded after us sees this handler, and may pass the signal on to it.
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

fn is_blocked(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid set, and with no new mask the call only fills it in.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        libc::sigismember(&blocked, signal) == 1
    }
}
