//! Brings a trace's dataset up to date with its spools, from outside the recorder.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use cupti_export_parquet::Keep;
use cupti_spool::Spool;

use super::RecordError;
use super::collector::{self, Job};
use super::live_sinks::LiveSinks;
use super::locked_spool::{ANSWER_TIMEOUT, LockedSpool, wait_until};
use super::problems::ProblemReporter;

/// Brings the dataset in `trace` up to date with its spools, before it is read.
///
/// If a spool's recorder is alive, it is asked to commit. A spool without a recorder is collected
/// here: its recorder may have died, or the job may have been set up with environment variables
/// alone. If one spool fails, the others are still collected.
pub fn settle(trace: &Path) -> Result<(), RecordError> {
    collect(trace, None, &AtomicBool::new(true))
}

/// Like [`settle`], but goes on collecting, from spools that appear later too, until `stop` is set.
pub fn collect(trace: &Path, keep: Option<Keep>, stop: &AtomicBool) -> Result<(), RecordError> {
    collect_and_tell(trace, keep, stop, |_| ())
}

/// Like [`collect`], and calls `tell` once for each failure that is being retried, as it happens.
pub fn collect_and_tell(
    trace: &Path,
    keep: Option<Keep>,
    stop: &AtomicBool,
    tell: impl Fn(&RecordError) + Send + Sync + 'static,
) -> Result<(), RecordError> {
    let job = Job { keep, command: None, problems: ProblemReporter::new(tell) };
    let follow = |locked: LockedSpool| {
        collector::collect_until(&locked, &job, &mut LiveSinks::default(), stop)
    };
    thread::scope(|scope| {
        while !stop.load(SeqCst) {
            // Errors are only reported here. One that lasts is returned by the last pass, below.
            let report = |problem: &RecordError| job.problems.report(problem);
            for spool in LockedSpool::spools(trace).inspect_err(report).unwrap_or_default() {
                if let Ok(Some(locked)) = LockedSpool::try_lock(trace, spool).inspect_err(report) {
                    scope.spawn(|| follow(locked));
                }
            }
            wait_until(Duration::from_millis(500), || stop.load(SeqCst));
        }
    });

    // Ask all recorders before waiting for any, so that those of a large job commit in parallel.
    let mut waiting = Vec::new();
    let mut outcome = Ok(());
    for spool in LockedSpool::spools(trace)? {
        match LockedSpool::request_commit(&spool) {
            Ok(is_done) => waiting.push((spool, is_done)),
            Err(_) if spool.processes().is_ok_and(|all| all.is_empty()) => {}
            Err(error) => outcome = Err(RecordError::in_folder(spool.path())(error)),
        }
    }
    // A spool's collector may exit at any time, and then this process must collect the spool.
    let mut is_settled = |spool: &Spool, is_done: bool| {
        let settled = match LockedSpool::try_lock(trace, spool.clone()).transpose() {
            Some(taken) => taken.and_then(follow),
            None if is_done => LockedSpool::problem(spool).map_or(Ok(()), Err),
            None => return false,
        };
        settled.unwrap_or_else(|error| outcome = Err(error));
        true
    };
    let answered = wait_until(ANSWER_TIMEOUT, || {
        waiting.retain(|(spool, is_done)| !is_settled(spool, is_done()));
        waiting.is_empty()
    });
    outcome?;
    answered
        .then_some(())
        .ok_or_else(|| RecordError::NoAnswer(format!("the recorder of {trace:?}")))
}
