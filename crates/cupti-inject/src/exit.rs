//! Delays the end of the process until its last records are in the spool.
//!
//! These functions may run in a signal handler or in a `vfork` child, so they take no lock and
//! allocate nothing. The control thread does the real work. The two sides share one atomic,
//! `REQUEST`:
//!
//! ```text
//! program's thread                      control thread
//! IDLE -> FLUSH, and polls              flushes,          FLUSH  -> IDLE
//! IDLE -> status or signal, and polls   ends the trace,   status -> ENDED (final)
//! ```
//!
//! The program's thread stops polling after a timeout, so a stuck tracer cannot hang the program.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::thread::Thread;
use std::time::{Duration, Instant};

use cupti_records::Ending;

/// What the control thread is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// Save all finished work and keep tracing. The process may be about to `exec`, or may go on.
    Flush,
    /// The process is ending, with this status or signal.
    End(Ending, i32),
}

/// The wait at `exit`. It is long enough for a slow disk, and keeps a dead disk from hanging the
/// job.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait in a signal handler or before `exec`. It is short because the interrupted thread may
/// hold a lock that the flush needs, and then the flush cannot finish.
const ABRUPT_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

// `REQUEST` holds an exit status, `SIGNALLED` plus a signal number, or one of the negative values.
const IDLE: i32 = -1;
const FLUSH: i32 = -2;
const ENDED: i32 = -3;
const SIGNALLED: i32 = 256;

static REQUEST: AtomicI32 = AtomicI32::new(IDLE);
/// The control thread, and the id of the process that it runs in.
static CONTROL_THREAD: OnceLock<(Thread, u32)> = OnceLock::new();
/// The process in which a fatal signal has been caught, and is about to be raised again.
static SIGNALLED_PID: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    /// glibc's `atexit` that also passes the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Registers an exit handler that asks `control_thread` to end the trace.
pub(crate) fn install_exit_handler(control_thread: Thread) {
    _ = CONTROL_THREAD.set((control_thread, std::process::id()));
    // Exit handlers run in reverse order of registration, so ours runs before CUPTI is torn down.
    // SAFETY: the handler ignores its argument, and this library is never unmapped.
    unsafe { on_exit(exit_handler, std::ptr::null_mut()) };
}

/// The request that a thread of the program is waiting on, if there is one.
pub(crate) fn request() -> Option<Request> {
    match REQUEST.load(SeqCst) {
        IDLE | ENDED => None,
        FLUSH => Some(Request::Flush),
        signal @ SIGNALLED.. => Some(Request::End(Ending::Signalled, signal - SIGNALLED)),
        status => Some(Request::End(Ending::Exited, status)),
    }
}

/// Lets the threads that wait for the current request go on.
pub(crate) fn complete_request() {
    REQUEST.store(if REQUEST.load(SeqCst) == FLUSH { IDLE } else { ENDED }, SeqCst);
}

fn send_request_and_wait(message: i32, timeout: Duration) {
    // A forked child inherits the hooks, but not the thread.
    let Some((control_thread, _)) =
        CONTROL_THREAD.get().filter(|(_, pid)| *pid == std::process::id())
    else {
        return;
    };
    let (deadline, mut posted) = (Instant::now() + timeout, false);
    while Instant::now() < deadline {
        match REQUEST.load(SeqCst) {
            ENDED => return,
            IDLE if posted => return,
            IDLE => posted = REQUEST.compare_exchange(IDLE, message, SeqCst, SeqCst).is_ok(),
            _ => {}
        }
        control_thread.unpark();
        sleep_briefly();
    }
}

/// Makes the system call directly, because `thread::sleep` is a pthread cancellation point.
fn sleep_briefly() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 500_000 };
    // SAFETY: the call reads `time`, and is given nothing to write to.
    unsafe { libc::syscall(libc::SYS_nanosleep, &time, std::ptr::null_mut::<libc::timespec>()) };
}

extern "C" fn exit_handler(status: c_int, _: *mut c_void) {
    send_request_and_wait(status & 0xff, EXIT_TIMEOUT);
    wait_for_fatal_signal();
}

pub(crate) fn before_abrupt_exit(status: c_int) {
    send_request_and_wait(status & 0xff, 3 * ABRUPT_EXIT_TIMEOUT);
    wait_for_fatal_signal();
}

pub(crate) fn before_fatal_signal(signal: c_int) {
    send_request_and_wait(SIGNALLED + signal, ABRUPT_EXIT_TIMEOUT);
}

/// Saves all finished work, for a process that may be replaced or may go on.
pub(crate) fn flush() {
    send_request_and_wait(FLUSH, ABRUPT_EXIT_TIMEOUT);
    wait_for_fatal_signal();
}

/// Makes other threads wait before they exit, while a fatal signal waits for the last flush.
/// Without our handler the signal would have killed them already, so they must not set the exit
/// status.
pub(crate) fn delay_other_exits() {
    SIGNALLED_PID.store(std::process::id(), SeqCst);
}

fn wait_for_fatal_signal() {
    let deadline = Instant::now() + 2 * ABRUPT_EXIT_TIMEOUT;
    while SIGNALLED_PID.load(SeqCst) == std::process::id() && Instant::now() < deadline {
        sleep_briefly();
    }
}
