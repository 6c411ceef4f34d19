//! Works on a trace folder from outside its recorder: collects, recovers and gives orders.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use cupti_export_parquet::{Dataset, Keep};
use cupti_records::{Kind, Kinds, Name, Needs, Record, Source};
use cupti_safe::GraphNodes;
use cupti_spool::{Control, Spool};

use super::RecordError;
use super::harvest::{self, Audience, Job};
use super::problems::Problems;
use super::run::{Run, wait_until};

const PATIENCE: Duration = Duration::from_secs(15);
const HEAD_START: Duration = Duration::from_secs(2);
/// The acknowledgement of a writer that is no traced process, so that nobody waits for it.
pub(super) const TAKES_NO_ORDERS: u64 = u64::MAX;

/// What can be asked of a live job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Trace from now on.
    Start,
    /// Trace nothing from now on.
    Stop,
    /// Put everything so far into the dataset, and name the kernels that have not finished. Those
    /// lose their times for good.
    Snapshot,
}

/// Gives `order` to every job that is recorded into `trace`, and waits until it is obeyed.
///
/// Returns how many processes are being traced. Those that start CUDA later obey it too.
pub fn order(trace: &Path, order: Order) -> Result<usize, RecordError> {
    change_control(trace, order == Order::Snapshot, |control| match order {
        Order::Start | Order::Stop => control.tracing = Some(order == Order::Start),
        Order::Snapshot => control.snapshots += 1,
    })
}

/// Puts all the work that has finished into the dataset, and unlike a snapshot costs the rest nothing.
pub(super) fn flush(trace: &Path) -> Result<(), RecordError> {
    change_control(trace, true, |_| ()).map(drop)
}

/// Like [`order`], and has the nodes of this share of each graph's launches traced from now on.
///
/// It fails with [`RecordError::CannotSample`] if a process must go on tracing every node.
pub fn set_graph_nodes(trace: &Path, share: GraphNodes) -> Result<usize, RecordError> {
    let per_million = Some(share.per_million());
    let told = change_control(trace, false, |it| it.graph_nodes_per_million = per_million)?;
    let refusal = (told > 0 && share != GraphNodes::ALL).then(|| why_not_sampled(trace)).flatten();
    refusal.map_or(Ok(told), |reason| Err(RecordError::CannotSample(reason.to_string())))
}

/// What a live process has said if it must go on tracing every node. It says that before it obeys.
/// The order was given either way, so a trace that cannot be read now is no failure.
fn why_not_sampled(trace: &Path) -> Option<Name> {
    settle(trace).ok()?;
    let mut dataset = Dataset::open(trace).ok()?;
    dataset.narrow(&Needs::only(Kinds::of(&[Kind::Loss, Kind::ProcessEnd])));
    let mut reasons = HashMap::new();
    while let Some(batch) = dataset.next_batch().ok()? {
        for record in batch.records {
            match record {
                Record::Loss(loss) => {
                    let reason = loss.detail.filter(|it| it.starts_with(GraphNodes::REFUSED));
                    reasons.extend(reason.map(|reason| (loss.process, reason)));
                }
                Record::ProcessEnd(end) => _ = reasons.remove(&end.process),
                _ => {}
            }
        }
    }
    reasons.into_values().min()
}

fn change_control(
    trace: &Path,
    then_settle: bool,
    change: impl Fn(&mut Control),
) -> Result<usize, RecordError> {
    // A script may have started the recorder in the background just before.
    wait_until(HEAD_START, || Run::spools(trace).is_ok_and(|all| all.iter().any(Run::is_claimed)));
    let mut waiting = Vec::new();
    for spool in Run::spools(trace)? {
        let unattended = Run::take(trace, spool.clone())?;
        if unattended.is_some_and(|run| run.live_writers() == 0) {
            continue;
        }
        let generation = spool.order(&change).map_err(RecordError::in_folder(spool.path()))?;
        waiting.push((spool, generation));
    }
    if waiting.is_empty() {
        return Err(RecordError::NotLive(trace.into()));
    }

    let answers = |spool: &Spool| spool.acknowledgements().unwrap_or_default();
    let obeys = |(spool, wanted): &(Spool, u64)| answers(spool).iter().all(|done| done >= wanted);
    if !wait_until(PATIENCE, || waiting.iter().all(obeys)) {
        return Err(RecordError::NoAnswer("a traced process".into()));
    }
    if then_settle {
        settle(trace)?;
    }
    let answers = waiting.iter().flat_map(|(spool, _)| answers(spool));
    Ok(answers.filter(|answer| *answer != TAKES_NO_ORDERS).count())
}

/// Brings the dataset in `trace` up to date with its spools, before it is read.
///
/// A live recorder is asked to commit. A spool that has none, because it died or because the job
/// was set up with variables alone, is collected here. One failure does not keep the others back.
pub fn settle(trace: &Path) -> Result<(), RecordError> {
    collect(trace, None, &AtomicBool::new(true))
}

/// Like [`settle`], but goes on collecting, from spools that appear later too, until `stop` is set.
pub fn collect(trace: &Path, keep: Option<Keep>, stop: &AtomicBool) -> Result<(), RecordError> {
    collect_and_tell(trace, keep, stop, |_| ())
}

/// Like [`collect`], and gives `tell` each failure that is being retried, once, as it happens.
pub fn collect_and_tell(
    trace: &Path,
    keep: Option<Keep>,
    stop: &AtomicBool,
    tell: impl Fn(&RecordError) + Send + Sync + 'static,
) -> Result<(), RecordError> {
    let job = Job { keep, command: None, problems: Problems::new(tell) };
    let follow = |run: Run| harvest::follow(&run, &job, &mut Audience::default(), stop);
    thread::scope(|scope| {
        while !stop.load(SeqCst) {
            // Whatever is wrong is still wrong in the last pass, which returns it.
            let tell = |problem: &RecordError| job.problems.tell(problem);
            for spool in Run::spools(trace).inspect_err(tell).unwrap_or_default() {
                if let Ok(Some(run)) = Run::take(trace, spool).inspect_err(tell) {
                    scope.spawn(|| follow(run));
                }
            }
            wait_until(Duration::from_millis(500), || stop.load(SeqCst));
        }
    });

    // All are asked first, so that the recorders of a large job commit side by side.
    let mut waiting = Vec::new();
    let mut outcome = Ok(());
    for spool in Run::spools(trace)? {
        match Run::ask_to_commit(&spool) {
            Ok(is_done) => waiting.push((spool, is_done)),
            Err(_) if spool.processes().is_ok_and(|all| all.is_empty()) => {}
            Err(error) => outcome = Err(RecordError::in_folder(spool.path())(error)),
        }
    }
    // A spool's holder may die or leave at any time, and then the work falls to us.
    let mut is_settled = |spool: &Spool, is_done: bool| {
        let settled = match Run::take(trace, spool.clone()).transpose() {
            Some(taken) => taken.and_then(follow),
            None if is_done => Run::problem(spool).map_or(Ok(()), Err),
            None => return false,
        };
        settled.unwrap_or_else(|error| outcome = Err(error));
        true
    };
    let answered = wait_until(PATIENCE, || {
        waiting.retain(|(spool, is_done)| !is_settled(spool, is_done()));
        waiting.is_empty()
    });
    outcome?;
    answered
        .then_some(())
        .ok_or_else(|| RecordError::NoAnswer(format!("the recorder of {trace:?}")))
}
