//! Controls a running job through its spools, as `cuscope ctl` does.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use cupti_export_parquet::Dataset;
use cupti_records::{Kind, Kinds, Name, Needs, Record, Source};
use cupti_safe::GraphNodes;
use cupti_spool::{Control, Spool};

use super::RecordError;
use super::collect::settle;
use super::locked_spool::{ANSWER_TIMEOUT, LockedSpool, wait_until};

/// How long to wait for a recorder that a script has only just started in the background.
const RECORDER_START_TIMEOUT: Duration = Duration::from_secs(2);
/// The generation acknowledged by a spool writer that is not a traced process, such as a sampler.
/// It is above every real generation, so nobody waits for that writer.
pub(super) const TAKES_NO_ORDERS: u64 = u64::MAX;

/// What can be asked of a live job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Trace from now on.
    Start,
    /// Trace nothing from now on.
    Stop,
    /// Put everything so far into the dataset, and record the kernels that have not finished as
    /// unfinished work. If such a kernel finishes later, its times are not recorded.
    Snapshot,
}

/// Sends `order` to every job that is recorded into `trace`, and waits until it has taken effect.
///
/// Returns how many processes are being traced. The order also applies to those that start CUDA later.
pub fn order(trace: &Path, order: Order) -> Result<usize, RecordError> {
    change_control(trace, order == Order::Snapshot, |control| match order {
        Order::Start | Order::Stop => control.tracing = Some(order == Order::Start),
        Order::Snapshot => control.snapshots += 1,
    })
}

/// Puts all finished work into the dataset. Unlike a snapshot, it leaves running kernels alone.
pub(super) fn flush(trace: &Path) -> Result<(), RecordError> {
    change_control(trace, true, |_| ()).map(drop)
}

/// Like [`order`], but sets the share of each graph's launches whose nodes are traced from now on.
///
/// It fails with [`RecordError::CannotSample`] if a process must go on tracing every node.
pub fn set_graph_nodes(trace: &Path, share: GraphNodes) -> Result<usize, RecordError> {
    let per_million = Some(share.per_million());
    let told = change_control(trace, false, |it| it.graph_nodes_per_million = per_million)?;
    let refusal = (told > 0 && share != GraphNodes::ALL).then(|| why_not_sampled(trace)).flatten();
    refusal.map_or(Ok(told), |reason| Err(RecordError::CannotSample(reason.to_string())))
}

/// Why a live process must go on tracing every node, if one must. The process writes the reason as a
/// loss record before it acknowledges. The order stands either way, so an unreadable trace is no error.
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
    wait_until(RECORDER_START_TIMEOUT, || {
        LockedSpool::spools(trace).is_ok_and(|all| all.iter().any(LockedSpool::is_claimed))
    });
    let mut waiting = Vec::new();
    for spool in LockedSpool::spools(trace)? {
        let unattended = LockedSpool::try_lock(trace, spool.clone())?;
        if unattended.is_some_and(|locked| locked.live_writers() == 0) {
            continue;
        }
        let generation = spool.order(&change).map_err(RecordError::in_folder(spool.path()))?;
        waiting.push((spool, generation));
    }
    if waiting.is_empty() {
        return Err(RecordError::NotLive(trace.into()));
    }

    let answers = |spool: &Spool| spool.acknowledgements().unwrap_or_default();
    let has_acknowledged =
        |(spool, wanted): &(Spool, u64)| answers(spool).iter().all(|done| done >= wanted);
    if !wait_until(ANSWER_TIMEOUT, || waiting.iter().all(has_acknowledged)) {
        return Err(RecordError::NoAnswer("a traced process".into()));
    }
    if then_settle {
        settle(trace)?;
    }
    let answers = waiting.iter().flat_map(|(spool, _)| answers(spool));
    Ok(answers.filter(|answer| *answer != TAKES_NO_ORDERS).count())
}
