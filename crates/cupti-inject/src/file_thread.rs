//! Threads for file I/O whose descriptors the program cannot see.
//!
//! A program may close every descriptor, rely on the number that its next file gets, run out of
//! descriptors, or fork and so pass our file locks to a child. A thread with its own descriptor
//! table is unaffected by all of that, and does not affect the program. Such a thread cannot call
//! CUDA or CUPTI, whose descriptors are in the program's table.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use cupti_safe::with_signals_blocked;

use crate::panics::catch_panic;
use crate::thread_names;

type Job<'a, S> = Box<dyn FnOnce(&mut S) + Send + 'a>;

/// A thread with all signals blocked. It owns a state `S`, whose files no other thread may use.
#[derive(Debug)]
pub(crate) struct FileThread<S> {
    /// `None` only while it is being dropped.
    running: Option<(Sender<Job<'static, S>>, JoinHandle<()>)>,
}

impl<S: 'static> FileThread<S> {
    /// Starts the thread, which makes its state with `open`.
    ///
    /// The argument of `open` says whether the thread got its own descriptor table. Before Linux
    /// 5.9, a container's seccomp filter can forbid that.
    pub fn spawn(open: impl FnOnce(bool) -> io::Result<S> + Send + 'static) -> io::Result<Self> {
        let ((jobs, inbox), (opened, outcome)) = (mpsc::channel::<Job<'_, S>>(), mpsc::channel());
        let serve = move || match open(make_descriptors_private()) {
            Ok(mut state) => {
                _ = opened.send(Ok(()));
                inbox.into_iter().for_each(|job| _ = catch_panic(|| job(&mut state)));
            }
            Err(error) => _ = opened.send(Err(error)),
        };
        let builder = thread::Builder::new().name(thread_names::FILES.into());
        let this = Self { running: Some((jobs, with_signals_blocked(|| builder.spawn(serve))?)) };
        outcome.recv().map_err(io::Error::other)?.map(|()| this)
    }

    /// Runs `job` on the thread and waits for it. `None` means that it panicked.
    pub fn run<R: Send>(&self, job: impl FnOnce(&mut S) -> R + Send) -> Option<R> {
        let (jobs, _) = self.running.as_ref()?;
        let (answer, outcome) = mpsc::sync_channel(1);
        // A tuple is dropped in order, so `answer` outlives `job` even if that never runs.
        let parts = (job, answer);
        let job: Job<'_, S> = Box::new(move |state| {
            let (job, answer) = { parts };
            _ = answer.send(job(state));
        });
        // SAFETY: only the lifetime changes. What the job borrows is not used after it has sent or
        // dropped `answer`, and this function waits for that.
        let job = unsafe { mem::transmute::<Job<'_, S>, Job<'static, S>>(job) };
        jobs.send(job).ok()?;
        outcome.recv().ok()
    }
}

impl<S> Drop for FileThread<S> {
    fn drop(&mut self) {
        // Join it: if it were the last thread to end, it would run the program's exit handlers with
        // the wrong descriptor table.
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}

/// Gives this thread an empty descriptor table of its own, and says whether that was allowed.
fn make_descriptors_private() -> bool {
    // SAFETY: with this flag, only copies in this thread's new table are closed. Nothing on this
    // thread has used a descriptor yet.
    let is_private = unsafe {
        libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0
    } || unshare_and_close();
    if is_private {
        // Occupy descriptors 0 to 2. A panic's message goes to 2, which must not be a spool file.
        (0..3).for_each(|_| _ = File::open("/").map(File::into_raw_fd));
    }
    is_private
}

/// What `close_range` does, for older kernels.
fn unshare_and_close() -> bool {
    const OPEN: &str = "/proc/thread-self/fd";
    // SAFETY: `unshare` gives this thread a copy of the table, and leaves other threads' as it is.
    if fs::read_dir(OPEN).is_err() || unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
        return false;
    }
    let entries = fs::read_dir(OPEN).into_iter().flatten().flatten();
    for copy in Vec::from_iter(entries.filter_map(|it| it.file_name().to_str()?.parse().ok())) {
        // SAFETY: it is this thread's copy, and nothing here owns it.
        unsafe { libc::close(copy) };
    }
    true
}
