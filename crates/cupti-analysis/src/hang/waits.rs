//! Collects the collectives that never completed, with the ranks that wait in each and the ranks
//! that are absent.

use cupti_records::{Catalog, Name, ProcessId, Span};

use super::HangDetector;
use super::issued::{Call, Series, SeriesKey};
use super::rank::{Rank, UnfinishedOp};
use crate::call_tree::Node;

/// A shorter wait is no hang, unless a rank has died.
pub(super) const MIN_WAIT_NS: i64 = 3_000_000_000;
/// An upper bound on the time between a process's last flush and its death.
pub(super) const FLUSH_NS: i64 = 1_000_000_000;

/// One rank's call in a collective that did not complete.
#[derive(Clone, Debug)]
pub(super) struct Waiter {
    pub process: ProcessId,
    pub operation: Name,
    pub bytes: Option<u64>,
    pub root: Option<u32>,
    pub node: Node,
    pub wait: Span,
    /// The batch and the time of its call, if the call has a sequence number.
    pub issued: Option<(u64, i64)>,
    /// Whether its kernel ended, as it does when the communicator is aborted.
    pub has_finished: bool,
}

/// A collective that did not complete.
#[derive(Clone, Debug, Default)]
pub(super) struct Blocked {
    pub group: Option<Name>,
    pub sequence: Option<u64>,
    /// Never empty.
    pub waiters: Vec<Waiter>,
    /// The ranks that are known not to have issued it.
    pub absent: Vec<ProcessId>,
    /// How many more ranks the communicator has than the trace.
    pub untraced: usize,
    /// Whether a kernel of it was launched on every waiter.
    pub is_launched: bool,
    /// Whether the ranks wait in the creation of a communicator.
    pub is_set_up: bool,
    /// Whether its kernels ended after an unusually long wait, and their GPUs then ran nothing
    /// more.
    pub was_timed_out: bool,
}

impl Blocked {
    /// The wait of the rank that waited longest.
    pub fn wait(&self) -> Span {
        let waits = self.waiters.iter().map(|it| it.wait);
        waits.max_by_key(|wait| wait.duration_ns()).unwrap_or(Span::between(1, 1))
    }
}

impl HangDetector {
    /// The blocked collective of each series. Those without sequence numbers, and the creation of a
    /// communicator, follow.
    pub(super) fn blocked(&self, catalog: &Catalog) -> Vec<Blocked> {
        let numbered = self.issued.series.iter().filter_map(|(key, it)| self.blocked_in(key, it));
        let mut blocked = Vec::from_iter(numbered);
        if blocked.iter().all(|it| it.waiters.iter().all(|waiter| waiter.has_finished)) {
            blocked.extend(self.blocked_unnumbered());
        }
        blocked.extend(self.blocked_in_set_up(catalog));
        blocked
    }

    pub(super) fn waiter(&self, call: &Call, has_finished: bool) -> Waiter {
        let Call { process, node, root, time_ns, batch, .. } = *call;
        let wait = match self.ranks.get(&process).filter(|_| !has_finished) {
            Some(rank) => self.time_without_progress(rank, time_ns),
            None => call.ran.unwrap_or(Span::between(time_ns, time_ns)),
        };
        let (operation, bytes) = (call.operation.clone(), Some(call.bytes));
        let issued = Some((batch, time_ns));
        Waiter { process, operation, bytes, root, node, wait, issued, has_finished }
    }

    /// The span after `time_ns` in which the rank was running and its GPU finished no work.
    fn time_without_progress(&self, rank: &Rank, time_ns: i64) -> Span {
        Span::between(time_ns.max(rank.last_work_ns), self.last_seen_ns(rank))
    }

    /// The collective of `series` that the ranks are stuck in, if any. Several slots may be
    /// unfinished, because the host runs ahead of the GPU. The first of these is chosen:
    ///
    /// 1. A collective that timed out on a rank which the trace lacks, if no GPU work followed.
    /// 2. The earliest slot that lacks a rank, and whose kernel ended only after a long wait.
    /// 3. The earliest slot that lacks a rank and is unfinished.
    /// 4. Any other slot that lacks a rank.
    /// 5. The earliest unfinished slot that all ranks issued.
    fn blocked_in(&self, (group, ends): &SeriesKey, series: &Series) -> Option<Blocked> {
        let communicators = &self.issued.communicators;
        let (members, size) = match *ends {
            Some(ends) => {
                let ends =
                    <[u32; 2]>::from(ends).map(|it| communicators.known_process_at(group, it));
                (Vec::from_iter(ends.into_iter().flatten()), Some(2))
            }
            None => (communicators.processes(group).collect(), communicators.stated_size(group)),
        };
        let untraced = (size.unwrap_or(0) as usize).saturating_sub(members.len());
        let blocked = |sequence: u64, calls: &[Call]| {
            let waiter = |call| self.waiter(call, series.has_finished(sequence, call));
            Blocked {
                group: Some(group.clone()),
                sequence: Some(sequence),
                waiters: calls.iter().map(waiter).collect(),
                untraced,
                is_launched: calls.iter().all(|call| call.is_launched),
                ..Blocked::default()
            }
        };
        let was_last_work = |call: &Call| {
            let last_ns = self.ranks.get(&call.process).map(|rank| rank.last_work_ns - FLUSH_NS);
            last_ns < call.ran.map(Span::end_ns)
        };
        if let Some((sequence, calls)) = &series.overdue
            && calls.iter().all(was_last_work)
        {
            return Some(Blocked { was_timed_out: true, ..blocked(*sequence, calls) });
        }
        // Ranks issue calls in order, so every slot after the slowest rank's last call lacks a
        // rank.
        let issued = |id: &ProcessId| series.progress.get(id).map(|(issued, _)| *issued);
        let issued_by_all = members.iter().map(issued).min().unwrap_or(Some(u64::MAX));
        // A rank that is behind, but is itself in an unfinished collective, may be waiting for a
        // rank that the trace lacks. It is then not the cause.
        let ended_without_record =
            |id: &ProcessId| self.ranks.get(id).is_some_and(Rank::ended_without_record);
        let is_waiting = |id: &ProcessId| {
            series.progress.get(id).is_some_and(|(issued, finished)| Some(*issued) > *finished)
                && !ended_without_record(id)
        };
        let behind = members.iter().filter(|id| issued(id) == issued_by_all);
        let waits_for_untraced_rank = untraced > 0 && behind.clone().all(is_waiting);
        let incomplete = series
            .slots
            .iter()
            .filter(|it| Some(*it.0) > issued_by_all && !waits_for_untraced_rank);
        let is_unfinished = |(sequence, calls): &(&u64, &Vec<Call>)| {
            calls.iter().any(|call| !series.has_finished(**sequence, call))
        };
        let was_aborted = |(_, calls): &(&u64, &Vec<Call>)| {
            calls.iter().any(|call| call.ran.is_some_and(|it| it.duration_ns() >= MIN_WAIT_NS))
        };
        // A killed rank may have issued calls that never reached its trace. If the other ranks have
        // completed a synchronization since such a collective, it did finish. So slots issued after
        // their last synchronization are preferred.
        let may_lack_calls = behind.clone().any(ended_without_record);
        let is_since_last_sync = |(_, calls): &(&u64, &Vec<Call>)| {
            let sync_ns = |call: &Call| self.ranks.get(&call.process).map(|it| it.last_sync_ns);
            calls.iter().any(|call| Some(call.time_ns) >= sync_ns(call))
        };
        let (&sequence, calls) = (incomplete.clone().find(was_aborted))
            .or_else(|| {
                let mut unfinished = incomplete.clone().filter(is_unfinished);
                unfinished.find(|it| !may_lack_calls || is_since_last_sync(it))
            })
            .or_else(|| incomplete.clone().find(is_unfinished))
            .or_else(|| {
                if may_lack_calls {
                    incomplete.clone().next_back()
                } else {
                    incomplete.clone().next()
                }
            })
            .or_else(|| series.slots.iter().filter(is_unfinished).find(is_since_last_sync))
            .or_else(|| series.slots.iter().find(is_unfinished))?;

        let first_ns = calls.iter().map(|call| call.time_ns).min()?;
        let is_recorded = |id: &ProcessId| {
            self.ranks.get(id).is_none_or(|rank| rank.unrecorded_until_ns < first_ns - FLUSH_NS)
        };
        let absent =
            members.iter().filter(|id| !series.has_issued(sequence, **id) && is_recorded(id));
        Some(Blocked { absent: absent.copied().collect(), ..blocked(sequence, calls) })
    }

    /// A waiter for each rank for which `unfinished_op` returns something, or `None` if there are
    /// none.
    fn waiters<'a>(
        &'a self,
        unfinished_op: impl Fn(&'a Rank) -> Option<&'a UnfinishedOp>,
    ) -> Option<Vec<Waiter>> {
        let waiters = self.ranks.iter().filter_map(|(&process, rank)| {
            let &UnfinishedOp { ref name, bytes, node, time_ns, .. } = unfinished_op(rank)?;
            let (operation, wait) = (name.clone(), self.time_without_progress(rank, time_ns));
            let (root, issued, has_finished) = Default::default();
            Some(Waiter { process, operation, bytes, root, node, wait, issued, has_finished })
        });
        Some(Vec::from_iter(waiters)).filter(|waiters| !waiters.is_empty())
    }

    /// Without sequence numbers, all ranks that communicate are treated as one group, provided that
    /// all waiters are in the same operation.
    fn blocked_unnumbered(&self) -> Option<Blocked> {
        let is_same_operation =
            |all: &Vec<Waiter>| all.iter().all(|it| it.operation == all[0].operation);
        let waiters = self.waiters(Rank::unnumbered).filter(is_same_operation)?;
        let waiting = || self.ranks.values().filter(|rank| rank.unnumbered().is_some());
        let flushed_ns = waiting().filter_map(|rank| Some(rank.flush.as_ref()?.time_ns)).min();
        let all_were_flushed = waiting().all(Rank::ended_without_record);
        // If a rank's calls were not recorded, only a forced flush can show that it was not waiting
        // too.
        let is_absent = |rank: &Rank| {
            let died_before = Some(rank.last_seen_ns + FLUSH_NS) < flushed_ns;
            let is_known =
                rank.has_calls || !rank.ended_without_record() || died_before || all_were_flushed;
            rank.communicates && rank.unnumbered().is_none() && is_known
        };
        let absent = self.ranks.iter().filter(|(_, rank)| is_absent(rank)).map(|(id, _)| *id);
        Some(Blocked { waiters, absent: absent.collect(), is_launched: true, ..Blocked::default() })
    }

    /// The ranks that are stuck in creating a communicator. NCCL reports nothing about a
    /// communicator until it exists, so every rank of the job is assumed to belong to it.
    fn blocked_in_set_up(&self, catalog: &Catalog) -> Option<Blocked> {
        // Without NVTX's payload extension, this range never closes even in a healthy job. So it
        // counts only if no GPU work followed it.
        let set_up = |rank: &'_ Rank| {
            rank.set_up.as_ref().is_some_and(|it| rank.last_work_ns < it.time_ns + MIN_WAIT_NS)
        };
        let waiters = self.waiters(|rank| rank.set_up.as_ref().filter(|_| set_up(rank)))?;
        let first = catalog.process(waiters[0].process)?;
        let is_absent = |(id, rank): &(&ProcessId, &Rank)| {
            let is_of_job = catalog.process(**id).is_some_and(|it| {
                (it.rank.is_some(), it.world_size) == (first.rank.is_some(), first.world_size)
                    && it.command == first.command
                    || it.rank.is_none() && first.rank.is_none() && rank.last_work_ns > 0
            });
            let has_ended_before = rank.end.as_ref().is_some_and(|it| it.time_ns < first.start_ns);
            is_of_job && rank.set_up.is_none() && !has_ended_before
        };
        let absent = self.ranks.iter().filter(is_absent).map(|(id, _)| *id).collect();
        Some(Blocked { waiters, absent, is_set_up: true, ..Blocked::default() })
    }
}
