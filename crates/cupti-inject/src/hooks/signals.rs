//! Catches the signals that would end the process anyway, and then lets them.
//!
//! The program never sees our handler. It is told that the action is the default one, and when it
//! sets the default, it gets our handler. So a library that passes a signal on to the handler before
//! its own knows that there was none, and one that puts back what it found, as NVRTC does after each
//! compilation, puts back ours.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{mem, ptr};

use libc::{SIG_DFL, sighandler_t};

use super::{Action, original};
use crate::exit;

const FATAL: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGABRT, libc::SIGTERM];

static CATCHING: AtomicBool = AtomicBool::new(false);
/// The process that is about to die by a signal. A `vfork` child shares this with its parent.
static ENDING: AtomicU32 = AtomicU32::new(0);

/// Takes over the signals that the program has neither a handler for nor ignores.
pub(super) fn catch_fatal() {
    CATCHING.store(true, SeqCst);
    FATAL.into_iter().for_each(catch_if_default);
}

fn catch_if_default(signal: c_int) {
    if is_caught(signal) && current_handler(signal) == SIG_DFL {
        let displaced = swap(signal, Some(&action(our_handler())));
        // Another thread has set its own in between.
        if without_ours(displaced.sa_sigaction) != SIG_DFL {
            swap(signal, Some(&displaced));
        }
    }
}

fn is_caught(signal: c_int) -> bool {
    // The first process of a container is immune to signals that it has no handler for.
    FATAL.contains(&signal)
        && CATCHING.load(SeqCst)
        && ![1, ENDING.load(SeqCst)].contains(&std::process::id())
}

/// Ends the trace if `signal`, sent to `target` as by `kill`, is about to end this process.
///
/// A program with its own handler ends by removing it and signalling itself, as Python does after a
/// `KeyboardInterrupt`.
pub(super) fn before_sending(target: libc::pid_t, signal: c_int) {
    // SAFETY: neither has preconditions.
    let (process, group) = unsafe { (libc::getpid(), libc::getpgrp()) };
    let reaches_us = target == process || target == 0 || (target == -group && group > 1);
    if !reaches_us || !is_caught(signal) || without_ours(current_handler(signal)) != SIG_DFL {
        return;
    }
    if is_blocked(signal) {
        // It may be waited for, and then the process goes on.
        exit::flush();
    } else {
        end_trace_and_restore_default(signal);
    }
}

/// Calls `sigaction` with our handler in place of the default, and reports the default for it.
///
/// # Safety
/// The pointers must be as `sigaction` requires.
pub(super) unsafe fn set_action(
    sigaction: unsafe fn(c_int, *const Action, *mut Action) -> c_int,
    signal: c_int,
    mut new: *const Action,
    old: *mut Action,
) -> c_int {
    let ours = action(our_handler());
    // SAFETY: the caller vouches for the pointers, and a call that succeeds fills in `old`.
    unsafe {
        if is_caught(signal) && new.as_ref().is_some_and(|new| new.sa_sigaction == SIG_DFL) {
            new = &ours;
        }
        let status = sigaction(signal, new, old);
        if status == 0 && !old.is_null() && (*old).sa_sigaction == our_handler() {
            ((*old).sa_sigaction, (*old).sa_flags) = (SIG_DFL, 0);
        }
        status
    }
}

/// Like [`set_action`], for `signal` and its relatives.
///
/// # Safety
/// `new` must be as `set` requires.
pub(super) unsafe fn set_handler(
    set: unsafe fn(c_int, sighandler_t) -> sighandler_t,
    signal: c_int,
    new: sighandler_t,
) -> sighandler_t {
    // SAFETY: passed on as given.
    let old = unsafe { set(signal, new) };
    // Ours is not given to `set`, which may install a handler for one use only.
    catch_if_default(signal);
    without_ours(old)
}

fn without_ours(handler: sighandler_t) -> sighandler_t {
    if handler == our_handler() { SIG_DFL } else { handler }
}

fn our_handler() -> sighandler_t {
    on_fatal_signal as extern "C" fn(c_int) as sighandler_t
}

extern "C" fn on_fatal_signal(signal: c_int) {
    // Code that makes its own system calls sees this handler, and may pass the signal on to it.
    // Without us it would have found none, so there is nothing to do.
    if without_ours(current_handler(signal)) != SIG_DFL {
        return;
    }
    exit::hold_other_exits();
    end_trace_and_restore_default(signal);
    // SAFETY: it may be called in a handler. The signal arrives as this one returns.
    unsafe { original::raise(signal) };
}

fn end_trace_and_restore_default(signal: c_int) {
    exit::before_death_by(signal);
    // Another tool's hook may pass this call on to one of ours, which must then leave it as it is.
    ENDING.store(std::process::id(), SeqCst);
    swap(signal, Some(&action(SIG_DFL)));
}

fn action(handler: sighandler_t) -> Action {
    // SAFETY: all zeros is a valid `sigaction`.
    Action { sa_sigaction: handler, sa_flags: libc::SA_RESTART, ..unsafe { mem::zeroed() } }
}

fn current_handler(signal: c_int) -> sighandler_t {
    swap(signal, None).sa_sigaction
}

/// Returns the action of `signal`, and sets a new one if that is given.
fn swap(signal: c_int, new: Option<&Action>) -> Action {
    let mut old = action(SIG_DFL);
    // SAFETY: both are valid, and a new handler is the default, ours, or the program's own.
    unsafe { original::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}

fn is_blocked(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid set, and with no new mask the call only fills it in.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        libc::sigismember(&blocked, signal) == 1
    }
}
