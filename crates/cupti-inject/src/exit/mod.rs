//! Holds up the end of the process until its last records are in the spool.
//!
//! The hooks may run in a signal handler or in a `vfork` child, so they take no lock and allocate
//! nothing. They post a request for the tracer's thread, and wait for it with a time limit.

mod imports;
mod signals;

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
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

unsafe extern "C" {
    /// glibc's `atexit` that also passes the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Has `tracer` woken when the process exits and, with `hooks`, when it ends in other ways.
pub(crate) fn watch(tracer: Thread, hooks: bool) {
    _ = TRACER.set((tracer, std::process::id()));
    // Handlers run last in, first out, so this one runs while CUPTI is still whole.
    // SAFETY: the handler ignores its argument, and this library is never unmapped.
    unsafe { on_exit(exiting, std::ptr::null_mut()) };
    if hooks {
        signals::catch_fatal();
        let replacements = [
            (c"_exit", exit_at_once as *const ()),
            (c"_Exit", exit_at_once as *const ()),
            (c"kill", signals::kill as *const ()),
            (c"raise", signals::raise as *const ()),
            (c"sigaction", signals::sigaction as *const ()),
            (c"signal", signals::signal as *const ()),
            (c"execv", execv as *const ()),
            (c"execvp", execvp as *const ()),
            (c"execve", execve as *const ()),
            (c"execvpe", execvpe as *const ()),
            (c"fexecve", fexecve as *const ()),
        ];
        // SAFETY: each replacement has the signature of the function that it stands in for.
        unsafe { imports::redirect(&replacements) };
    }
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
        thread::sleep(Duration::from_micros(500));
    }
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    ask(status & 0xff, EXIT_PATIENCE);
}

/// Python's forked workers leave this way, straight after their last kernel.
extern "C" fn exit_at_once(status: c_int) -> ! {
    ask(status & 0xff, 3 * ABRUPT_PATIENCE);
    // SAFETY: it may be called at any time. This library's own imports are not redirected.
    unsafe { libc::_exit(status) }
}

macro_rules! flush_before {
    ($($function:ident($file:ty, $($list:ident),+);)+) => {$(
        unsafe extern "C" fn $function(file: $file, $($list: *const *const c_char),+) -> c_int {
            ask(FLUSH, ABRUPT_PATIENCE);
            // SAFETY: these are the arguments that the program gave to this very function.
            unsafe { libc::$function(file, $($list),+) }
        }
    )+};
}

flush_before! {
    execv(*const c_char, arguments);
    execvp(*const c_char, arguments);
    execve(*const c_char, arguments, environment);
    execvpe(*const c_char, arguments, environment);
    fexecve(c_int, arguments, environment);
}
