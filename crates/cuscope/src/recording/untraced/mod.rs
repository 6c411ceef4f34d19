//! Finds the job's processes that use CUDA but are not traced, and adds a loss record for each, so that
//! the trace does not look complete.
//!
//! A process that has the tracer but cannot write to the spool says so itself. One that never loaded
//! the tracer is found in `/proc`.

mod descendants;
mod detector;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use cupti_inject::{Untraced, UntracedListener};
use cupti_records::{
    Batch, Ending, Loss, LossCause, Process, ProcessEnd, ProcessId, Sink, StreamError, now_ns,
};
use cupti_spool::Spool;

use self::descendants::Descendants;
use self::detector::UntracedDetector;
use super::locked_spool::LockedSpool;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The interval between searches of `/proc` is this multiple of the time that one search takes.
/// That limits their cost on a machine with many processes.
const INTERVAL_PER_SEARCH_TIME: u32 = 100;
/// Starting CUDA takes only a few times as long as this, so a longer interval could miss a process.
const MAX_SEARCH_INTERVAL: Duration = Duration::from_millis(100);
/// A job that starts such processes without end must not fill the trace with them.
const MAX_REPORTED: usize = 256;

#[derive(Debug)]
pub(super) struct UntracedWatcher {
    spool: Spool,
    listener: Option<UntracedListener>,
    named: HashSet<i64>,
    /// The streams that have not been put in the spool yet, as on a full disk.
    unspooled: Vec<Batch>,
}

impl UntracedWatcher {
    /// Starts to listen, which must be before the command starts.
    pub fn new(locked: &LockedSpool) -> Self {
        let listener = UntracedListener::bind(locked.name()).ok();
        Self {
            spool: locked.spool().clone(),
            listener,
            named: HashSet::new(),
            unspooled: Vec::new(),
        }
    }

    /// Watches `command` and its descendants until `stop` is set. They should all load `library`.
    ///
    /// Returns the streams of the processes that could not be put in the spool.
    pub fn run(mut self, command: u32, library: PathBuf, stop: &AtomicBool) -> Vec<Batch> {
        let (mut job, mut next_search) =
            (Descendants::<UntracedDetector>::of(command), Instant::now());
        loop {
            let is_last = stop.load(SeqCst);
            let mut found = self.listener.as_ref().map(UntracedListener::take).unwrap_or_default();
            if is_last || Instant::now() >= next_search {
                let began = Instant::now();
                job.visit(|status, detector| found.extend(detector.untraced(status, &library)));
                next_search =
                    began + (began.elapsed() * INTERVAL_PER_SEARCH_TIME).min(MAX_SEARCH_INTERVAL);
            }
            found.into_iter().for_each(|process| self.report(process));
            self.unspooled.retain(|stream| write(&self.spool, stream).is_err());
            if is_last {
                return self.unspooled;
            }
            thread::park_timeout(POLL_INTERVAL);
        }
    }

    fn report(&mut self, untraced: Untraced) {
        if self.named.len() >= MAX_REPORTED || !self.named.insert(untraced.pid) {
            return;
        }
        let Untraced { pid, program, reason, .. } = &untraced;
        let mut sentence = format!("process {pid} ({program}) was not traced: {reason}");
        if self.named.len() == MAX_REPORTED {
            sentence += "; any further ones are not named";
        }
        let (id, time_ns) = (ProcessId::random(), now_ns());
        let mut process = Process::new(id, cupti_safe::this_process().host, *pid, time_ns);
        process.name = Some(program.as_str().into());
        let loss = Loss::new(id, time_ns, LossCause::Untraced, 0).with_detail(sentence);
        let end = ProcessEnd::new(id, time_ns, Ending::Unknown);
        self.unspooled.push(Batch::new(vec![process.into(), loss.into(), end.into()]));
    }
}

fn write(spool: &Spool, stream: &Batch) -> Result<(), StreamError> {
    spool.writer(stream.records[0].process(), u64::MAX)?.write(stream)
}
