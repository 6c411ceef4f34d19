//! Holds up the end of the process until its last records are in the spool.
//!
//! These functions may run in a signal handler or in a `vfork` child, so they take no lock and
//! allocate nothing. They post a request for the tracer's thread, and wait for it with a time limit.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::thread::Thread;
use std::time::{Duration, Instant};

use cupti_records::Ending;

/// What the tracer's thread is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// The process may be replaced, or may go on.
    Flush,
    /// The process is ending, with this status or signal.
    End(Ending, i32),
}

/// Enough for a slow disk, and short of leaving a job stuck on a dead one.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// An interrupted thread may hold a lock that the flush needs, and then waiting is of no use.
const ABRUPT_PATIENCE: Duration = Duration::from_secs(1);

// The mailbox holds an exit status, `SIGNALLED` plus a signal, or one of these.
const IDLE: i32 = -1;
const FLUSH: i32 = -2;
const ENDED: i32 = -3;
const SIGNALLED: i32 = 256;

static MAILBOX: AtomicI32 = AtomicI32::new(IDLE);
/// The tracer's thread, and the process that has it.
static TRACER: OnceLock<(Thread, u32)> = OnceLock::new();
/// The process in which a fatal signal has been caught, and is about to be raised again.
static DYING: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    /// glibc's `atexit` that also passes the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Has `tracer` woken when the process exits.
pub(crate) fn watch(tracer: Thread) {
    _ = TRACER.set((tracer, std::process::id()));
    // Handlers run last in, first out, so this one runs while CUPTI is still whole.
    // SAFETY: the handler ignores its argument, and this library is never unmapped.
    unsafe { on_exit(exiting, std::ptr::null_mut()) };
}

/// What is being waited for, if anything.
pub(crate) fn request() -> Option<Request> {
    match MAILBOX.load(SeqCst) {
        IDLE | ENDED => None,
        FLUSH => Some(Request::Flush),
        signal @ SIGNALLED.. => Some(Request::End(Ending::Signalled, signal - SIGNALLED)),
        status => Some(Request::End(Ending::Exited, status)),
    }
}

/// Lets the threads that wait for the current request go on.
pub(crate) fn answer() {
    MAILBOX.store(if MAILBOX.load(SeqCst) == FLUSH { IDLE } else { ENDED }, SeqCst);
}

fn ask(message: i32, patience: Duration) {
    // A forked child inherits the hooks, but not the thread.
    let Some((tracer, _)) = TRACER.get().filter(|(_, pid)| *pid == std::process::id()) else {
        return;
    };
    let (deadline, mut posted) = (Instant::now() + patience, false);
    while Instant::now() < deadline {
        match MAILBOX.load(SeqCst) {
            ENDED => return,
            IDLE if posted => return,
            IDLE => posted = MAILBOX.compare_exchange(IDLE, message, SeqCst, SeqCst).is_ok(),
            _ => {}
        }
        tracer.unpark();
        nap();
    }
}

/// Not `thread::sleep`, in which a thread can be cancelled.
fn nap() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 500_000 };
    // SAFETY: the call reads `time`, and is given nothing to write to.
    unsafe { libc::syscall(libc::SYS_nanosleep, &time, std::ptr::null_mut::<libc::timespec>()) };
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    ask(status & 0xff, EXIT_PATIENCE);
    let_fatal_signal_win();
}

pub(crate) fn before_abrupt_exit(status: c_int) {
    ask(status & 0xff, 3 * ABRUPT_PATIENCE);
    let_fatal_signal_win();
}

pub(crate) fn before_death_by(signal: c_int) {
    ask(SIGNALLED + signal, ABRUPT_PATIENCE);
}

/// Saves all finished work, for a process that may be replaced or may go on.
pub(crate) fn flush() {
    ask(FLUSH, ABRUPT_PATIENCE);
    let_fatal_signal_win();
}

/// Keeps other threads from exiting while a fatal signal waits for the last flush. Without us it
/// would have ended them already.
pub(crate) fn hold_other_exits() {
    DYING.store(std::process::id(), SeqCst);
}

fn let_fatal_signal_win() {
    let deadline = Instant::now() + 2 * ABRUPT_PATIENCE;
    while DYING.load(SeqCst) == std::process::id() && Instant::now() < deadline {
        nap();
    }
}
