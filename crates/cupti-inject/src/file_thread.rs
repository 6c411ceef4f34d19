//! Threads for file I/O whose descriptors the program cannot see.
//!
//! A program may close every descriptor, count on the number that its next file gets, run out of
//! them, or fork and so hand our locks to a child. A thread with a descriptor table of its own is
//! safe from all of that, and the program from it. Such a thread cannot call CUDA or CUPTI, whose
//! descriptors are in the program's table.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use cupti_safe::with_signals_blocked;

pub(crate) const THREAD_NAME: &str = "cuscope-files";

type Job<'a, S> = Box<dyn FnOnce(&mut S) + Send + 'a>;

/// A thread that takes no signal, and keeps a state `S` whose files only it may use.
#[derive(Debug)]
pub(crate) struct FileThread<S> {
    /// `None` only while it is being dropped.
    running: Option<(Sender<Job<'static, S>>, JoinHandle<()>)>,
}

impl<S: 'static> FileThread<S> {
    /// Starts the thread, which makes its state with `open`.
    ///
    /// `open` is told whether the descriptors are private. Before Linux 5.9, a container's seccomp
    /// filter can forbid that.
    pub fn spawn(open: impl FnOnce(bool) -> io::Result<S> + Send + 'static) -> io::Result<Self> {
        let ((jobs, inbox), (opened, outcome)) = (mpsc::channel::<Job<'_, S>>(), mpsc::channel());
        let serve = move || match open(make_descriptors_private()) {
            Ok(mut state) => {
                _ = opened.send(Ok(()));
                inbox.into_iter().for_each(|job| _ = crate::contained(|| job(&mut state)));
            }
            Err(error) => _ = opened.send(Err(error)),
        };
        let builder = thread::Builder::new().name(THREAD_NAME.into());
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
        // Were it the last thread to end, it would run the program's exit handlers with its table.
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
        // A panic's message goes to descriptor 2, which must not be a file of the spool.
        (0..3).for_each(|_| _ = File::open("/").map(File::into_raw_fd));
    }
    is_private
}

/// What `close_range` does, for older kernels.
fn unshare_and_close() -> bool {
    const OPEN: &str = "/proc/thread-self/fd";
    // SAFETY: it changes nothing for the other threads.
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
