//! Keeps the NCCL calls that some rank has not yet issued or not yet finished.
//!
//! Calls are matched across ranks by sequence number within a [`Series`]. All calls with one number
//! form a *slot*, which is dropped once every rank has finished its call. A *batch* is the calls of
//! one process that run as one kernel.
//!
//! ```text
//! slot   rank 0     rank 1     rank 2
//! #23    finished   finished   finished    dropped
//! #24    issued     issued     -           kept: rank 2 is absent
//! #25    issued     issued     -           kept
//! ```

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use cupti_records::{CollectiveCall, Name, ProcessId, Span};
use foldhash::fast::{FixedState, RandomState};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::waits::MIN_WAIT_NS;
use crate::call_tree::{Line, Node};
use crate::ranks::Communicators;

/// Memory limits: the calls of all series, the slots of one series, and the batches of one process.
/// Beyond them, the oldest are dropped.
const MAX_CALLS: usize = 1 << 21;
const MAX_SLOTS: usize = 1 << 13;
const MAX_BATCHES: usize = 1 << 13;
const MAX_SERIES: usize = 1 << 18;
const MAX_REMEMBERED: usize = 1 << 16;

/// One rank's call.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub process: ProcessId,
    pub operation: Name,
    pub bytes: u64,
    pub root: Option<u32>,
    pub node: Node,
    pub time_ns: i64,
    pub batch: u64,
    /// A hash of its operation, size and line, which identifies the same call in other steps.
    pub signature: u64,
    /// Whether its kernel's launch was seen.
    pub is_launched: bool,
    /// When that kernel ran, if it has ended. NCCL also ends a kernel when its communicator is
    /// aborted.
    pub ran: Option<Span>,
}

/// The collectives of one communicator, or the transfers from one of its ranks to another.
#[derive(Debug, Default)]
pub(super) struct Series {
    /// The ranks' calls, by sequence number.
    pub slots: BTreeMap<u64, Vec<Call>>,
    /// How many calls of each slot have finished.
    finished: HashMap<u64, usize>,
    /// The last number that each process issued, and the last that it finished.
    pub progress: HashMap<ProcessId, (u64, Option<u64>)>,
    /// The first sequence number at which ranks issued different operations, sizes or roots. Later
    /// numbers cannot be matched reliably.
    pub mismatch: Option<u64>,
    /// The last collective that ended only after an unusually long time, and that involves a rank
    /// which the trace lacks. It may have been aborted at a timeout.
    pub overdue: Option<(u64, Vec<Call>)>,
    /// The signature of the last collective that all ranks finished.
    pub last_signature: u64,
}

/// A communicator and, for transfers, the sender's and the receiver's rank within it.
pub(super) type SeriesKey = (Name, Option<(u32, u32)>);

/// A call's series index, sequence number, position in its slot, and correlation id.
type Pending = (usize, u64, usize, u64);

#[derive(Debug, Default)]
pub(super) struct IssuedCalls {
    pub communicators: Communicators,
    pub series: IndexMap<SeriesKey, Series, RandomState>,
    /// The unfinished calls by process and batch.
    pending: HashMap<ProcessId, BTreeMap<u64, Vec<Pending>>>,
    /// The batch and span of each process's last kernel that arrived before its calls. That happens
    /// because the GPU's clock can be slightly early.
    early_kernels: HashMap<ProcessId, (u64, Span)>,
    calls: usize,
    /// The pairs of signatures that have been seen in consecutive collectives. They show which call
    /// normally comes next.
    pub seen_sequences: HashSet<(u64, u64)>,
    /// How long the first collective of each stack took, and the longest of its later ones.
    durations: HashMap<Node, (i64, Option<i64>)>,
    /// Whether all ranks are described before the first call. That is false for a live stream,
    /// which describes ranks as they appear.
    pub has_all_ranks: bool,
}

impl IssuedCalls {
    /// The longest that a collective from `node` is known to take in a healthy job.
    pub fn usual_ns(&self, node: Node) -> i64 {
        self.durations.get(&node).map_or(0, |(first_ns, later_ns)| later_ns.unwrap_or(*first_ns))
    }

    fn key(&mut self, call: &CollectiveCall) -> Option<SeriesKey> {
        let group = call.group.clone().filter(|_| call.group_size != Some(1))?;
        let Some(peer) = call.peer else { return Some((group, None)) };
        // The ranks in a split communicator can be worked out only once all of them have been
        // described.
        let derived =
            || self.communicators.rank_of(&group, call.process).filter(|_| self.has_all_ranks);
        let own = call.group_rank.or_else(derived)?;
        let ends = if call.operation == CollectiveCall::SEND { (own, peer) } else { (peer, own) };
        Some((group, Some(ends)))
    }

    /// Takes a call. Returns false if it cannot be matched with other ranks' calls by its sequence
    /// number.
    pub fn observe(&mut self, call: &CollectiveCall, node: Node, line: Line) -> bool {
        let Some((sequence, key)) = call.sequence.zip(self.key(call)) else { return false };
        let is_transfer = key.1.is_some();
        if key.1.is_some_and(|(sender, receiver)| sender == receiver) {
            return true;
        } else if self.series.len() >= MAX_SERIES && !self.series.contains_key(&key) {
            return false;
        }
        let entry = self.series.entry(key);
        let (index, series) = (entry.index(), entry.or_default());
        let &CollectiveCall { process, time_ns, bytes, root, batch, ref operation, .. } = call;
        let issued = &mut series.progress.entry(process).or_insert((sequence, None)).0;
        *issued = sequence.max(*issued);
        if series.mismatch.is_some_and(|first| sequence > first.saturating_add(1)) {
            return true;
        }
        let (slot, correlation) =
            (series.slots.entry(sequence).or_default(), call.origin.correlation);
        let differs = |other: &Call| {
            (other.bytes, other.root) != (bytes, root)
                || !is_transfer && other.operation != *operation
        };
        if slot.first().is_some_and(differs) {
            series.mismatch = Some(series.mismatch.map_or(sequence, |first| first.min(sequence)));
        }
        let batches = self.pending.entry(process).or_default();
        batches.entry(batch).or_default().push((index, sequence, slot.len(), correlation));
        if batches.len() > MAX_BATCHES {
            batches.pop_first();
        }
        slot.push(Call {
            process,
            operation: operation.clone(),
            bytes,
            root,
            node,
            time_ns,
            batch,
            signature: FixedState::default().hash_one((operation, bytes, line)),
            is_launched: correlation != 0,
            ran: None,
        });
        self.calls += 1;
        if series.slots.len() > MAX_SLOTS || self.calls > MAX_CALLS {
            let first = series.slots.keys().next().copied().unwrap_or(0);
            self.calls -= series.forget_through(first);
        }
        if let Some(&(_, span)) =
            self.early_kernels.get(&process).filter(|(early, _)| *early == batch)
        {
            self.finish(process, Some(batch), 0, span);
        }
        true
    }

    /// Marks calls as finished: those of `batch` or, if that is `None`, those whose launch has this
    /// `correlation` id. `span` is when their kernel or graph ran.
    pub fn finish(&mut self, process: ProcessId, batch: Option<u64>, correlation: u64, span: Span) {
        let batches = self.pending.get_mut(&process);
        let finished = match batch {
            Some(batch) => batches.and_then(|it| it.remove(&batch)).unwrap_or_else(|| {
                self.early_kernels.insert(process, (batch, span));
                Vec::new()
            }),
            None => {
                let Some(batches) = batches.filter(|_| correlation != 0) else { return };
                let is_its = |_: &u64, calls: &mut Vec<Pending>| calls[0].3 == correlation;
                batches.extract_if(.., is_its).flat_map(|(_, calls)| calls).collect()
            }
        };
        for (index, sequence, position_in_slot, _) in finished {
            self.finish_call(index, sequence, position_in_slot, process, span);
        }
    }

    fn finish_call(
        &mut self,
        index: usize,
        sequence: u64,
        position_in_slot: usize,
        id: ProcessId,
        span: Span,
    ) {
        let Some(((group, ends), series)) = self.series.get_index_mut(index) else { return };
        series
            .progress
            .entry(id)
            .and_modify(|(_, finished)| *finished = Some(sequence).max(*finished));
        let Some(slot) = series.slots.get_mut(&sequence) else { return };
        let Some(call) = slot.get_mut(position_in_slot).filter(|call| call.process == id) else {
            return;
        };
        (call.ran, call.is_launched) = (Some(span), true);
        let finished = series.finished.entry(sequence).or_default();
        *finished += 1;
        let described = self.communicators.processes(group).len();
        let stated = self.communicators.stated_size(group).filter(|_| !self.has_all_ranks);
        let expected = match *ends {
            Some(_) if !self.has_all_ranks => 2,
            Some(ends) => {
                let ends =
                    <[u32; 2]>::from(ends).map(|rank| self.communicators.process_at(group, rank));
                ends.iter().flatten().count()
            }
            None => described.max(stated.unwrap_or(0) as usize).max(series.progress.len()),
        };
        if *finished < expected.max(slot.len()) || series.mismatch.is_some() {
            return;
        }
        let is_overdue = |call: &Call| {
            let usual_ns = self.durations.get(&call.node).and_then(|(_, later_ns)| *later_ns);
            let least_ns = MIN_WAIT_NS.max(usual_ns.unwrap_or(0).saturating_mul(2));
            call.ran.is_some_and(|it| it.duration_ns() >= least_ns)
        };
        let size = || self.communicators.stated_size(group).unwrap_or(0) as usize;
        if slot.iter().all(is_overdue) && slot.len() < if ends.is_some() { 2 } else { size() } {
            series.overdue = Some((sequence, slot.clone()));
        }
        if self.seen_sequences.len() < MAX_REMEMBERED && self.durations.len() < MAX_REMEMBERED {
            let signature = slot[0].signature;
            self.seen_sequences
                .insert((std::mem::replace(&mut series.last_signature, signature), signature));
            let longest = slot.iter().max_by_key(|call| call.ran.map(Span::duration_ns));
            let (node, longest_ns) =
                longest.map(|it| (it.node, it.ran.map(Span::duration_ns))).unzip();
            let (node, longest_ns) = (node.unwrap_or_default(), longest_ns.flatten());
            let entry = self.durations.entry(node).and_modify(|it| it.1 = it.1.max(longest_ns));
            entry.or_insert((longest_ns.unwrap_or(0), None));
        }
        self.calls -= series.forget_through(sequence);
    }
}

impl Series {
    /// Drops the slots up to and including `sequence`, and returns how many calls they had. Slots
    /// from a mismatch onwards are kept.
    fn forget_through(&mut self, sequence: u64) -> usize {
        let mut calls = 0;
        while let Some(first) = self.slots.first_entry().filter(|it| *it.key() <= sequence)
            && self.mismatch.is_none_or(|mismatch| *first.key() < mismatch)
        {
            self.finished.remove(first.key());
            calls += first.remove().len();
        }
        calls
    }

    /// Whether a call has finished. Its kernel's record may have been lost, so a finished later
    /// call also proves it.
    pub fn has_finished(&self, sequence: u64, call: &Call) -> bool {
        let finished = self.progress.get(&call.process).and_then(|(_, finished)| *finished);
        call.ran.is_some() || finished > Some(sequence)
    }

    pub fn has_issued(&self, sequence: u64, process: ProcessId) -> bool {
        self.progress.get(&process).is_some_and(|(issued, _)| *issued >= sequence)
    }
}
