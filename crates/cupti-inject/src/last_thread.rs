//! Ends a process whose own threads have all ended.
//!
//! After `main` has called `pthread_exit`, libc calls `exit` when the last thread ends. Our threads
//! never end, so the process would run for ever.

use std::{fs, mem, ptr, thread};

use crate::thread_names;

/// Whether the main thread has ended, and only our threads are left.
pub(crate) fn program_has_ended() -> bool {
    // A listing of `/proc/self/task` can miss threads that start or end meanwhile. So the total
    // comes from the kernel's own count, and the listing is used only for our threads, which stay.
    threads_after_main().is_some_and(|left| left == our_threads())
}

/// How many threads there are, if the main thread has ended.
fn threads_after_main() -> Option<usize> {
    let stat = fs::read("/proc/self/stat").ok()?;
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    fields.next().filter(|state| *state == "Z")?;
    // The main thread is still counted.
    fields.nth(16)?.parse::<usize>().ok()?.checked_sub(1)
}

fn our_threads() -> usize {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| thread_names::ALL.contains(&name.trim_end())).count()
}

/// Calls `exit(0)` as libc would have, and says whether that has begun.
///
/// The call is made on a new thread, because the control thread must be free to end the trace.
pub(crate) fn exit() -> bool {
    let exit = || {
        // SAFETY: all zeros is a valid set, and no thread of the program is left to race `exit`.
        unsafe {
            // The signals that are pending were blocked by the program, and stay so.
            let mut pending = mem::zeroed();
            libc::sigpending(&mut pending);
            libc::pthread_sigmask(libc::SIG_SETMASK, &pending, ptr::null_mut());
            libc::exit(0)
        }
    };
    // The program's exit handlers run on it, so it gets the stack of an ordinary thread.
    thread::Builder::new().name("exit".into()).stack_size(8 << 20).spawn(exit).is_ok()
}
