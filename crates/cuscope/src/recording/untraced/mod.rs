//! Names the job's processes that use CUDA and are not traced, so that no trace passes for whole
//! without them.
//!
//! A process that has the tracer but cannot write to the spool says so itself. One that never loaded
//! the tracer is found in `/proc`.

mod descendants;
mod evidence;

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
use self::evidence::Evidence;
use super::run::Run;

const POLL: Duration = Duration::from_millis(25);
/// On a host with many processes, the rest between two searches is this many times as long as one.
const REST_PER_SEARCH: u32 = 100;
/// Starting CUDA takes a few times as long, so a longer rest could miss a whole process.
const LONGEST_REST: Duration = Duration::from_millis(100);
/// A job that starts such processes without end must not fill the trace with them.
const MAX_NAMED: usize = 256;

#[derive(Debug)]
pub(super) struct Watch {
    spool: Spool,
    listener: Option<UntracedListener>,
    named: HashSet<i64>,
    /// The streams that have not been put in the spool yet, as on a full disk.
    unspooled: Vec<Batch>,
}

impl Watch {
    /// Starts to listen, which must be before the command starts.
    pub fn new(run: &Run) -> Self {
        let listener = UntracedListener::bind(run.name()).ok();
        Self { spool: run.spool().clone(), listener, named: HashSet::new(), unspooled: Vec::new() }
    }

    /// Watches `command` and its descendants until `stop` is set. They should all load `library`.
    ///
    /// Returns the streams of the processes that could not be put in the spool.
    pub fn run(mut self, command: u32, library: PathBuf, stop: &AtomicBool) -> Vec<Batch> {
        let (mut job, mut next_search) = (Descendants::<Evidence>::of(command), Instant::now());
        loop {
            let is_last = stop.load(SeqCst);
            let mut found = self.listener.as_ref().map(UntracedListener::take).unwrap_or_default();
            if is_last || Instant::now() >= next_search {
                let began = Instant::now();
                job.visit(|status, evidence| found.extend(evidence.untraced(status, &library)));
                next_search = began + (began.elapsed() * REST_PER_SEARCH).min(LONGEST_REST);
            }
            found.into_iter().for_each(|process| self.name(process));
            self.unspooled.retain(|stream| write(&self.spool, stream).is_err());
            if is_last {
                return self.unspooled;
            }
            thread::park_timeout(POLL);
        }
    }

    fn name(&mut self, untraced: Untraced) {
        if self.named.len() >= MAX_NAMED || !self.named.insert(untraced.pid) {
            return;
        }
        let Untraced { pid, program, reason, .. } = &untraced;
        let mut sentence = format!("process {pid} ({program}) was not traced: {reason}");
        if self.named.len() == MAX_NAMED {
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
