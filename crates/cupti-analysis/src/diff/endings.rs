//! Finds the processes of a run that failed, as opposed to those that were stopped in an ordinary
//! way.

use cupti_records::{Ending, Process, ProcessEnd};
use serde::Serialize;

use super::first_pass::FirstPass;
use super::profile::{Worker, title};
use crate::views::ends::{SIGHUP, SIGINT, SIGKILL, SIGTERM, command, is_clean, signal_of};

/// A process with less than this share of the run's GPU time is a helper.
const HELPER_SHARE: f64 = 0.1;

/// A process that aborted, was killed or exited with a status other than 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// Its rank, in a distributed job.
    pub rank: Option<u32>,
    /// The operating system's process id.
    pub pid: i64,
    /// The status that it exited with.
    pub status: Option<i32>,
    /// The signal that ended it. If there is neither a status nor a signal, the trace does not
    /// record how it ended.
    pub signal: Option<i32>,
    /// A description, such as `rank 1 exited with status 1`.
    pub text: String,
}

/// The failures in order of time, so that the first is the most likely cause of the others.
///
/// Whether an end is a failure depends on the process. The *command* is the process that the user
/// started. A *main* process has too much GPU time to be a [helper](HELPER_SHARE), or is a rank
/// that ran no GPU work at all.
///
/// | How it ended | It is a failure for |
/// | --- | --- |
/// | exit status 0, or SIGINT | no process |
/// | not recorded | a main process |
/// | SIGTERM or SIGHUP | a main process, or a command without GPU work; but not if the command then exits normally |
/// | SIGKILL | a main process, or the command |
/// | any other status or signal | those, and any process with GPU work |
pub(super) fn failures(first_pass: &FirstPass, workers: &[Worker]) -> Vec<Failure> {
    let gpu_ns = |it: &Worker| it.steps.totals.work.ns;
    let all_ns: f64 = workers.iter().map(gpu_ns).sum();
    let mut ended = Vec::from_iter(
        first_pass
            .ends
            .values()
            .filter_map(|end| Some((first_pass.processes.get(&end.process)?, end))),
    );
    ended.sort_by_key(|(_, end)| end.time_ns);
    let traced = ended.iter().filter(|(_, end)| end.ending != Ending::Stopped);
    let command = command(traced.map(|(process, _)| *process));

    let has_failed = |&&(process, end): &&(&Process, &ProcessEnd)| {
        let own_ns = workers.iter().find(|it| it.process.id == process.id).map(gpu_ns);
        // A rank that failed before its first kernel is still part of the job.
        let is_rank_without_work =
            process.rank.is_some() && workers.iter().all(|it| it.process.rank != process.rank);
        let is_main = is_rank_without_work
            || own_ns.is_some_and(|ns| ns >= all_ns * HELPER_SHARE.min(0.5 / workers.len() as f64));
        // An inference server terminates its engine process with a signal, and then exits normally.
        let is_ended_by_parent = || {
            ended.iter().any(|(other, its)| {
                (its.ending, its.code.unwrap_or(0)) == (Ending::Exited, 0)
                    && Some(other.id) == command
                    && its.time_ns >= end.time_ns
            })
        };
        let is_command = Some(process.id) == command;
        match signal_of(end) {
            _ if is_clean(end) => false,
            _ if end.ending == Ending::Unknown => is_main,
            Some(SIGINT) => false,
            Some(SIGTERM | SIGHUP) => {
                (is_main || (is_command && own_ns.is_none())) && !is_ended_by_parent()
            }
            Some(SIGKILL) => is_main || is_command,
            _ => own_ns.is_some() || is_main || is_command,
        }
    };
    ended.iter().filter(has_failed).map(|(process, end)| failure(process, end)).collect()
}

fn failure(process: &Process, end: &ProcessEnd) -> Failure {
    let code = |ending| end.code.filter(|_| end.ending == ending);
    let (status, signal) = (code(Ending::Exited), code(Ending::Signalled));
    let how = match (status, signal) {
        (Some(status), _) => format!("exited with status {status}"),
        (_, Some(6)) => "aborted (signal 6)".into(),
        (_, Some(signal @ (4 | 7 | 8 | 11))) => format!("crashed (signal {signal})"),
        (_, Some(signal)) => format!("was killed (signal {signal})"),
        (None, None) => "was killed or crashed".into(),
    };
    let text = format!("{} {how}", title(process));
    Failure { rank: process.rank, pid: process.pid, status, signal, text }
}
