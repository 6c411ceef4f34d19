//! The processes that crashed, failed or were stopped.

use cupti_records::{Catalog, Ending, Name, Process, ProcessEnd, ProcessId};
use foldhash::HashSet;
use indexmap::IndexMap;

use crate::table::row;

row! {
    /// A process that a signal ended, or that exited with a status other than 0.
    pub struct FailedEnd {
        /// Its rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// The operating system's id of it.
        pid: Option<i64> => Id "pid",
        /// The program's name.
        name: Option<Name> => Text "program",
        /// Its exit status, if it exited.
        status: Option<i64> => Id "status",
        /// The number of the signal that ended it, if that is known.
        signal: Option<i64> => Id "signal",
        /// Whether it was asked to stop, by SIGINT, SIGTERM or SIGHUP. That does not count as a
        /// crash.
        stopped: bool => Text "stopped",
        /// When it ended, since the Unix epoch.
        end_ns: i64 => Id,
        /// The process, as the dataset identifies it.
        process_id: i64 => Id,
    }
}

const MAX_ENDS: usize = 1 << 16;
/// Linux's signals, from 1.
const SIGNALS: [&str; 15] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM",
];
pub(crate) const SIGHUP: i32 = 1;
pub(crate) const SIGINT: i32 = 2;
pub(crate) const SIGKILL: i32 = 9;
pub(crate) const SIGTERM: i32 = 15;
/// A program that handles a signal and then ends exits with this plus the signal's number.
const STATUS_OF_SIGNALS: i32 = 128;

/// The signal that ended a process, or after which it exited.
pub(crate) fn signal_of(end: &ProcessEnd) -> Option<i32> {
    match end.ending {
        Ending::Exited => end.code?.checked_sub(STATUS_OF_SIGNALS).filter(|signal| *signal > 0),
        Ending::Signalled => end.code,
        _ => None,
    }
}

/// Whether a process was asked to stop, by SIGINT, SIGTERM or SIGHUP.
pub(crate) fn is_stopped(end: &ProcessEnd) -> bool {
    matches!(signal_of(end), Some(SIGHUP | SIGINT | SIGTERM))
}

/// Such as `exited with status 1`.
pub(crate) fn how_it_ended(end: &ProcessEnd) -> String {
    match (end.ending, end.code.map(i64::from)) {
        (Ending::Exited, None) => "exited".into(),
        (Ending::Exited, status) => in_a_clause(status, None),
        (Ending::Signalled, signal) => in_a_clause(None, signal),
        (Ending::Stopped, _) => "stopped being traced".into(),
        _ => "vanished, as after SIGKILL".into(),
    }
}

fn in_a_clause(status: Option<i64>, signal: Option<i64>) -> String {
    match (status, signal) {
        (Some(status), _) => format!("exited with status {status}"),
        (_, Some(signal @ 1..=15)) => {
            format!("ended on signal {signal} (SIG{})", SIGNALS[signal as usize - 1])
        }
        (_, Some(signal)) => format!("ended on signal {signal}"),
        (None, None) => "ended on a signal".into(),
    }
}

/// Whether a process exited with 0, or only its tracing ended.
pub(crate) fn is_clean(end: &ProcessEnd) -> bool {
    match end.ending {
        Ending::Exited => end.code.is_none_or(|status| status == 0),
        ending => ending == Ending::Stopped,
    }
}

/// The process that started first. It is the recorded command, or the launcher of the others.
pub(crate) fn command<'a>(processes: impl Iterator<Item = &'a Process>) -> Option<ProcessId> {
    processes
        .min_by_key(|it| (it.created_ns.unwrap_or(it.start_ns), it.start_ns, it.id))
        .map(|it| it.id)
}

/// The ends that were not clean.
#[derive(Debug, Default)]
pub(crate) struct Ends {
    unclean: Vec<ProcessEnd>,
    /// The processes that outlived their tracing, as the recorder itself does.
    stopped: HashSet<ProcessId>,
}

impl Ends {
    pub fn observe(&mut self, end: &ProcessEnd) {
        if end.ending == Ending::Stopped && self.stopped.len() < MAX_ENDS {
            self.stopped.insert(end.process);
        } else if !is_clean(end) && self.unclean.len() < MAX_ENDS {
            self.unclean.push(end.clone());
        }
    }

    /// Drops the ends of helper processes: those that never used a GPU while another process of
    /// their rank did. The workers of a data loader are helpers, and are often killed. The recorded
    /// command itself is always kept.
    pub fn drop_helpers(&mut self, gpu_users: &HashSet<ProcessId>, catalog: &Catalog) {
        let rank = |id: ProcessId| catalog.process(id).and_then(|process| process.rank);
        let ranks = HashSet::from_iter(gpu_users.iter().map(|id| rank(*id)));
        let command = command(catalog.processes().filter(|it| !self.stopped.contains(&it.id)));
        self.unclean.retain(|end| {
            let is_command = Some(end.process) == command && end.ending != Ending::Unknown;
            let is_only_sign_of_rank =
                rank(end.process).is_some_and(|it| !ranks.contains(&Some(it)));
            gpu_users.is_empty()
                || gpu_users.contains(&end.process)
                || is_only_sign_of_rank
                || is_command
        });
    }

    /// The time of the latest unclean end. For a process that vanished, that is when it was last
    /// seen.
    pub fn last_ns(&self) -> Option<i64> {
        self.unclean.iter().map(|end| end.time_ns).max()
    }

    /// The earliest end comes first, because it often caused the others. A process that vanished
    /// has no row, since it is reported as a loss.
    pub fn rows(&self, catalog: &Catalog) -> Vec<FailedEnd> {
        let rows = self.unclean.iter().filter(|end| end.ending != Ending::Unknown).map(|end| {
            let (process, code) = (catalog.process(end.process), end.code.map(i64::from));
            let (status, signal) =
                if end.ending == Ending::Exited { (code, None) } else { (None, code) };
            FailedEnd {
                rank: process.and_then(|it| it.rank),
                pid: process.map(|it| it.pid),
                name: process.and_then(|it| it.name.clone()),
                status,
                signal,
                stopped: is_stopped(end),
                end_ns: end.time_ns,
                process_id: end.process.0,
            }
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| (row.end_ns, row.rank, row.process_id));
        rows
    }
}

/// One sentence about the processes that were asked to stop or, if `stopped` is false, about those
/// that failed.
pub(crate) fn in_words(ends: &[FailedEnd], stopped: bool) -> Option<String> {
    const MAX_CLAUSES: usize = 4;
    let mut alike = IndexMap::<_, Vec<&FailedEnd>>::new();
    for end in ends.iter().filter(|end| end.stopped == stopped) {
        alike.entry((end.status, end.signal)).or_default().push(end);
    }
    alike.values_mut().for_each(|ends| ends.sort_by_key(|end| end.rank));
    let verb = match alike.first()? {
        _ if stopped => "was stopped",
        ((_, signal), _) if *signal == Some(SIGKILL.into()) => "was killed",
        _ => "crashed",
    };
    let clauses = alike.iter().take(MAX_CLAUSES).map(|(&(status, signal), ends)| {
        let how = in_a_clause(status, signal);
        format!("{} {how}", who(ends))
    });
    let more = (alike.len() > MAX_CLAUSES).then(|| "more ended in other ways".into());
    Some(format!("The program {verb}: {}.", Vec::from_iter(clauses.chain(more)).join("; ")))
}

fn who(ends: &[&FailedEnd]) -> String {
    const MAX_NAMED: usize = 4;
    let named = ends.iter().take(MAX_NAMED).map(|end| match (end.rank, end.pid, &end.name) {
        (Some(rank), ..) => format!("rank {rank}"),
        (None, Some(pid), Some(name)) => format!("{name} (pid {pid})"),
        (None, Some(pid), None) => format!("pid {pid}"),
        (None, None, _) => "a process".into(),
    });
    let named = Vec::from_iter(named).join(", ");
    match ends.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
