//! Helpers for running safely inside another program's process: forks, signals and panics.

use std::ffi::{CStr, OsStr};
use std::mem::{self, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use cupti_records::Name;

static FORKED: AtomicBool = AtomicBool::new(false);

/// Makes [`is_forked`] true in every child forked from now on.
pub(crate) fn watch_for_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler only stores to an atomic, which is allowed between `fork` and `exec`.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// A forked child has our locks, perhaps held, and none of our threads or CUPTI's. It must not
/// touch any of them.
#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Runs the body of a callback from C: not at all in a forked child, and with no panic escaping.
#[inline]
pub(crate) fn run_callback(body: impl FnOnce()) {
    if !is_forked() {
        let _ = catch_unwind(AssertUnwindSafe(body));
    }
}

/// Locks state that stays usable after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `body` with all signals blocked. Threads that it starts inherit that, so they never take a
/// signal that the program waits for.
pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(MaybeUninit<libc::sigset_t>);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set was filled in by the call below.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, self.0.as_ptr(), ptr::null_mut()) };
        }
    }

    let (mut all, mut before) = (MaybeUninit::zeroed(), Restore(MaybeUninit::zeroed()));
    // SAFETY: both pointers are to live sets.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.0.as_mut_ptr());
    }
    body()
}

pub(crate) fn host_name() -> Name {
    let mut name = [0u8; 257];
    // SAFETY: the length leaves the buffer's last byte zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    Name::from_bytes(CStr::from_bytes_until_nul(&name).map_or(b"", CStr::to_bytes))
}

/// The executable or shared library that this crate is linked into.
pub(crate) fn own_file() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data. On success its file name is null or a C string that lives as
    // long as this code.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found = libc::dladdr(own_file as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
