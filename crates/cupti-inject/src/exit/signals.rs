//! Catches the signals that would end the process anyway, and then lets them.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr};

use super::{ABRUPT_PATIENCE, FLUSH, SIGNALLED, ask};

const FATAL: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGABRT, libc::SIGTERM];
/// How long a signal's handler waits at a time, and how often.
const TURN: Duration = Duration::from_millis(100);
const MAX_TURNS: u32 = 20;
/// How long the program runs on between those turns.
const MOMENT_NS: i64 = 200_000;

static TURNS: AtomicU32 = AtomicU32::new(0);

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

/// Reports our handler as the default action. A program that passes a signal on to the handler
/// before its own must know that there was none, and end the process itself.
pub(super) unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: these are the program's arguments to this very function, which fills in `old`.
    unsafe {
        let status = libc::sigaction(signal, new, old);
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
    // SAFETY: these are the program's arguments to this very function.
    without_ours(unsafe { libc::signal(signal, new) })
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
    if signal == libc::SIGABRT {
        ask(SIGNALLED + signal, ABRUPT_PATIENCE);
    } else if !ask(SIGNALLED + signal, TURN)
        && TURNS.fetch_add(1, SeqCst) < MAX_TURNS
        && send_soon(signal)
    {
        // This thread may be in the driver, with a lock that the flush needs. It gets a moment to
        // come out.
        return;
    }
    // SAFETY: both may be called in a handler. The signal arrives as this one returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Has the kernel send us `signal` in a moment, and says whether it will.
fn send_soon(signal: c_int) -> bool {
    // SAFETY: all zeros is valid for each of these, and for a timer that sends a signal both calls
    // are plain system calls, which a handler may make.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, _) = (mem::zeroed(), mem::zeroed());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        let mut once: libc::itimerspec = mem::zeroed();
        once.it_value.tv_nsec = MOMENT_NS;
        libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, 0, &once, ptr::null_mut()) == 0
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
