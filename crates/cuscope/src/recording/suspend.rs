//! Stops the recorder while its command is stopped.
//!
//! A shell gives its prompt back when its own child stops. Ctrl-Z stops the whole group, but a program
//! that stops itself, as an editor does, stops alone.

use std::ffi::c_int;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{io, thread};

use super::locked_spool::LockedSpool;
use super::os;

/// How long a signal to a whole group may take to reach all of it.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(20);

pub(super) struct Suspension {
    was_continued: Arc<AtomicBool>,
}

impl Suspension {
    pub fn new() -> io::Result<Self> {
        let was_continued = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(libc::SIGCONT, was_continued.clone())?;
        Ok(Self { was_continued })
    }

    /// If `child` has stopped, stops in the same way until either process is continued.
    pub fn follow(&self, child: u32, locked: &LockedSpool) {
        // Without a terminal, `SIGSTOP` comes from a tool that means to stop only that one process.
        let is_job_control =
            |signal: &c_int| *signal != libc::SIGSTOP || File::open("/dev/tty").is_ok();
        if os::child_event(child, libc::WSTOPPED | libc::WNOWAIT).filter(is_job_control).is_none() {
            return;
        }
        thread::sleep(GROUP_SIGNAL_DELAY);
        let has_stopped = locked.while_suspended(|| {
            let signal = os::child_event(child, libc::WSTOPPED)?;
            self.was_continued.store(false, SeqCst);
            os::stop_along_with(child, signal);
            Some(())
        });
        if has_stopped.is_none() {
            return;
        }
        thread::sleep(GROUP_SIGNAL_DELAY);
        let any_change = libc::WCONTINUED | libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
        if self.was_continued.load(SeqCst) && os::child_event(child, any_change).is_none() {
            os::send(child, libc::SIGCONT);
        }
    }
}
