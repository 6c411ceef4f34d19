//! Catches signals whose default action would kill the process, ends the trace, and raises them
//! again.
//!
//! Our handler is hidden from the program by the hooks on `sigaction` and `signal`:
//!
//! | the program | the hook |
//! | --- | --- |
//! | reads the action, while our handler is installed | returns `SIG_DFL` |
//! | sets `SIG_DFL` | installs our handler |
//! | sets its own handler, or `SIG_IGN` | passes the call on |
//!
//! So a library that chains to the previous handler finds none to call. A library that saves the
//! action and later restores it, as NVRTC does around each compilation, restores our handler.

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
static ENDING_PID: AtomicU32 = AtomicU32::new(0);

/// Installs our handler for each fatal signal whose action is the default.
pub(super) fn catch_fatal() {
    CATCHING.store(true, SeqCst);
    FATAL.into_iter().for_each(catch_if_default);
}

fn catch_if_default(signal: c_int) {
    if is_caught(signal) && current_handler(signal) == SIG_DFL {
        let displaced = swap_action(signal, Some(&action(our_handler())));
        // If another thread has installed a handler between the two calls, put that one back.
        if ours_as_default(displaced.sa_sigaction) != SIG_DFL {
            swap_action(signal, Some(&displaced));
        }
    }
}

fn is_caught(signal: c_int) -> bool {
    // The first process of a container is immune to signals that it has no handler for.
    FATAL.contains(&signal)
        && CATCHING.load(SeqCst)
        && ![1, ENDING_PID.load(SeqCst)].contains(&std::process::id())
}

/// Ends the trace if `signal`, sent to `target` as by `kill`, is about to end this process.
///
/// A program with its own handler ends by removing it and signalling itself, as Python does after a
/// `KeyboardInterrupt`.
pub(super) fn before_sending(target: libc::pid_t, signal: c_int) {
    // SAFETY: neither has preconditions.
    let (process, group) = unsafe { (libc::getpid(), libc::getpgrp()) };
    let reaches_us = target == process || target == 0 || (target == -group && group > 1);
    if !reaches_us || !is_caught(signal) || ours_as_default(current_handler(signal)) != SIG_DFL {
        return;
    }
    if is_blocked(signal) {
        // The program may take the signal with `sigwait` and go on, so only flush.
        exit::flush();
    } else {
        end_trace_and_restore_default(signal);
    }
}

/// Calls `sigaction`. If `new` is `SIG_DFL`, it installs our handler instead. If the previous
/// handler was ours, it returns `SIG_DFL` in `old`.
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
    // SAFETY: the caller guarantees that the arguments are valid.
    let old = unsafe { set(signal, new) };
    // Install our handler with `sigaction`, because `set` may reset a handler after its first use.
    catch_if_default(signal);
    ours_as_default(old)
}

fn ours_as_default(handler: sighandler_t) -> sighandler_t {
    if handler == our_handler() { SIG_DFL } else { handler }
}

fn our_handler() -> sighandler_t {
    on_fatal_signal as extern "C" fn(c_int) as sighandler_t
}

extern "C" fn on_fatal_signal(signal: c_int) {
    // Code that bypasses libc can see this handler, install its own, and chain to this one. Without
    // us it would have had no handler to call, so do nothing.
    if ours_as_default(current_handler(signal)) != SIG_DFL {
        return;
    }
    exit::delay_other_exits();
    end_trace_and_restore_default(signal);
    // SAFETY: `raise` is async-signal-safe. The signal is delivered when this handler returns.
    unsafe { original::raise(signal) };
}

fn end_trace_and_restore_default(signal: c_int) {
    exit::before_fatal_signal(signal);
    // Another tool's hook may route the next call back into our `sigaction` hook. This keeps that
    // hook from replacing `SIG_DFL` with our handler again.
    ENDING_PID.store(std::process::id(), SeqCst);
    swap_action(signal, Some(&action(SIG_DFL)));
}

fn action(handler: sighandler_t) -> Action {
    // SAFETY: all zeros is a valid `sigaction`.
    Action { sa_sigaction: handler, sa_flags: libc::SA_RESTART, ..unsafe { mem::zeroed() } }
}

fn current_handler(signal: c_int) -> sighandler_t {
    swap_action(signal, None).sa_sigaction
}

/// Returns the action of `signal`, and sets a new one if that is given.
fn swap_action(signal: c_int, new: Option<&Action>) -> Action {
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
