//! The sink that writes the session's records to the spool.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;
use std::{io, mem, ptr};

use cupti_records::{Batch, ProcessId, Sink, StreamError};
use cupti_spool::{Spool, SpoolWriter};

use crate::file_thread::FileThread;
use crate::hang::HangDetector;
use crate::panics::locked;
use crate::settings::Settings;

/// Writes each batch on a file thread, and shows it to the hang detector. The session and the
/// tracer each have a clone.
#[derive(Clone)]
pub(crate) struct SpoolSink {
    writer: Arc<FileThread<SpoolWriter>>,
    pub hang_detector: Arc<Mutex<HangDetector>>,
    wrote: SyncSender<()>,
}

impl SpoolSink {
    /// Creates the stream of `process` in the spool. The receiver gets a message after the first
    /// write.
    pub fn open(
        settings: &'static Settings,
        process: ProcessId,
    ) -> io::Result<(Self, Receiver<()>)> {
        let writer = FileThread::spawn(move |is_private| {
            let spool = settings.spool();
            // `cuscope record` sets an epoch, and makes a new spool for each job. A spool with no
            // epoch may be reused, so clear a `ctl start` or `ctl stop` that was meant for an
            // earlier job.
            if settings.epoch_ns.is_none() && has_only_dead_writers(&spool) {
                _ = spool.order(|control| control.tracing = None);
            }
            let writer = spool.writer(process, settings.spool_limit_bytes)?;
            if !is_private {
                protect_presence_lock(writer.presence().as_fd().as_raw_fd());
            }
            Ok(writer)
        })?;
        let hang_detector = Arc::new(HangDetector::new(Instant::now()).into());
        let (wrote, first_write) = mpsc::sync_channel(1);
        Ok((Self { writer: writer.into(), hang_detector, wrote }, first_write))
    }

    /// The operating system's error, if the disk was already full when the stream was created.
    pub fn lack_of_room(&self) -> Option<String> {
        self.writer.run(|writer| writer.lack_of_room().map(ToString::to_string))?
    }

    /// Lets `cuscope ctl` know that this generation of the control file has been acted on.
    pub fn acknowledge(&self, generation: u64) {
        // If this fails, `cuscope ctl` times out and reports that.
        self.writer.run(|writer| _ = writer.presence().acknowledge(generation));
    }
}

impl Sink for SpoolSink {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        locked(&self.hang_detector).observe(&batch.records, Instant::now());
        let written = self.writer.run(|writer| writer.write(batch));
        _ = self.wrote.try_send(());
        written.unwrap_or_else(|| Err(StreamError::new("the spool's writer panicked")))
    }
}

fn has_only_dead_writers(spool: &Spool) -> bool {
    spool.processes().is_ok_and(|all| !all.is_empty())
        && spool.acknowledgements().is_ok_and(|live| live.is_empty())
}

/// Protects the lock on the presence file, for when its descriptor is in the program's table.
///
/// The collector takes that lock as proof that this process is alive. So the lock must survive if
/// the program closes the descriptor, and must not be inherited by a forked child.
fn protect_presence_lock(descriptor: RawFd) {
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
            // SAFETY: the descriptor is still our file. Its owner is on a thread that the child
            // does not have, so it is not closed twice.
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
