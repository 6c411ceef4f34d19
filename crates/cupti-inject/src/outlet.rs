//! The way from the session to the spool.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;
use std::{io, mem, ptr};

use cupti_records::{Batch, ProcessId, Sink, StreamError};
use cupti_spool::{Spool, SpoolWriter};

use crate::Settings;
use crate::file_thread::FileThread;
use crate::hang::HangWatch;
use crate::host::locked;

/// The session's sink. The tracer keeps a clone.
#[derive(Clone)]
pub(crate) struct Outlet {
    writer: Arc<FileThread<SpoolWriter>>,
    pub hangs: Arc<Mutex<HangWatch>>,
    wrote: SyncSender<()>,
}

impl Outlet {
    /// Starts the stream of `process`. The receiver hears of the first write.
    pub fn open(
        settings: &'static Settings,
        process: ProcessId,
    ) -> io::Result<(Self, Receiver<()>)> {
        let writer = FileThread::spawn(move |is_private| {
            let spool = settings.spool();
            // A recorder gives an epoch, and has a spool for one job. Any other may serve job after job.
            if settings.epoch_ns.is_none() && has_only_dead_writers(&spool) {
                _ = spool.order(|control| control.tracing = None);
            }
            let writer = spool.writer(process, settings.spool_limit_bytes)?;
            if !is_private {
                guard_lock(writer.presence().as_fd().as_raw_fd());
            }
            Ok(writer)
        })?;
        let hangs = Arc::new(HangWatch::new(Instant::now()).into());
        let (wrote, first_write) = mpsc::sync_channel(1);
        Ok((Self { writer: writer.into(), hangs, wrote }, first_write))
    }

    /// What the system said, if the disk was full from the start.
    pub fn lack_of_room(&self) -> Option<String> {
        self.writer.run(|writer| writer.lack_of_room().map(ToString::to_string))?
    }

    /// Says that this generation of orders has been obeyed.
    pub fn acknowledge(&self, generation: u64) {
        // Whoever waits for it in vain says so.
        self.writer.run(|writer| _ = writer.presence().acknowledge(generation));
    }
}

impl Sink for Outlet {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        locked(&self.hangs).observe(&batch.records, Instant::now());
        let written = self.writer.run(|writer| writer.write(batch));
        _ = self.wrote.try_send(());
        written.unwrap_or_else(|| Err(StreamError::new("the spool's writer panicked")))
    }
}

fn has_only_dead_writers(spool: &Spool) -> bool {
    spool.processes().is_ok_and(|all| !all.is_empty())
        && spool.acknowledgements().is_ok_and(|live| live.is_empty())
}

/// Makes the lock that shows this process to be alive last as long as the process, and no longer,
/// although its descriptor is in the program's table.
fn guard_lock(descriptor: RawFd) {
    static LOCK: OnceLock<(RawFd, Option<(u64, u64)>)> = OnceLock::new();

    fn identity(descriptor: RawFd) -> Option<(u64, u64)> {
        // SAFETY: all zeros is a valid `stat`, and any number may be asked about.
        unsafe {
            let mut about: libc::stat = mem::zeroed();
            (libc::fstat(descriptor, &mut about) == 0).then_some((about.st_dev, about.st_ino))
        }
    }

    extern "C" fn close_in_child() {
        if let Some(&(descriptor, ours)) = LOCK.get()
            && identity(descriptor) == ours
        {
            // SAFETY: it is still ours, and its owner lives on a thread that the child does not have.
            unsafe { libc::close(descriptor) };
        }
    }

    _ = LOCK.set((descriptor, identity(descriptor)));
    // SAFETY: the new mapping is never touched. The handler does only what a forked child may, and
    // this library is never unmapped.
    unsafe {
        // A mapping keeps the file open, and so locked, after the program has closed the descriptor.
        let page =
            libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, descriptor, 0);
        if page != libc::MAP_FAILED {
            libc::madvise(page, 1, libc::MADV_DONTFORK);
        }
        libc::pthread_atfork(None, None, Some(close_in_child));
    }
}
