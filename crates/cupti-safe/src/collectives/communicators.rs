//! A process's communicators, and the count of the calls on each.

use cupti_records::{CollectiveCall, Communicator, Name, Process, ProcessId, Record};
use foldhash::HashMap;

use super::rank::Rank;
use super::recent::Recent;
use crate::hub::nccl::Membership;

const MAX_COMMUNICATORS: usize = 1 << 14;

#[derive(Debug)]
struct Known {
    record: Communicator,
    /// False if calls cannot be numbered: some were lost, or several ranks in this process share
    /// the hash, which is all that a call has.
    is_counted: bool,
    /// Call counts. The key is `None` for collectives, and `(peer, is_send)` for sends and
    /// receives.
    counts: HashMap<Option<(u32, bool)>, u64>,
}

#[derive(Debug)]
pub(super) struct Communicators {
    process: ProcessId,
    rank: Rank,
    known: Recent<u64, Known, MAX_COMMUNICATORS>,
    /// Communicators that had no hash yet when they were reported, because they are non-blocking or
    /// were created inside a group.
    unnamed: Vec<Membership>,
    has_lost_calls: bool,
}

impl Communicators {
    pub fn new(process: Process) -> Self {
        let (known, unnamed, has_lost_calls) = Default::default();
        Self { process: process.id, rank: Rank::new(process), known, unnamed, has_lost_calls }
    }

    pub fn join(&mut self, mut joined: Membership, out: &mut Vec<Record>) {
        out.extend(self.rank.update(&joined).map(Record::from));
        let Some(hash) = joined.communicator else {
            self.unnamed.extend((self.unnamed.len() < MAX_COMMUNICATORS).then_some(joined));
            return;
        };
        if let Some((parent, _)) = joined.split {
            let parent = self.known.get(parent).map(|it| (it.record.size, it.record.rank));
            // After a split, NCCL may report the parent's size and rank. They are trusted only if
            // they differ from the parent's.
            if parent.is_none_or(|it| it.0.is_none() || it == (joined.size, joined.rank)) {
                (joined.size, joined.rank) = (None, None);
            }
        }
        let is_shared = joined.device.is_none()
            || self.known.get(hash).is_some_and(|it| it.record.device != joined.device);
        self.describe(hash, joined, !is_shared, out);
    }

    fn describe(&mut self, hash: u64, joined: Membership, is_counted: bool, out: &mut Vec<Record>) {
        let mut record = Communicator::new(self.process, name(hash));
        (record.size, record.rank, record.device) = (joined.size, joined.rank, joined.device);
        (record.parent, record.split_key) = joined.split.map(|it| (name(it.0), it.1)).unzip();
        out.push(record.clone().into());
        record.rank.take_if(|_| !is_counted);
        self.known.insert(hash, Known { record, is_counted, counts: HashMap::default() });
    }

    /// Fills in what the communicator `hash` tells of `call`, and counts the call.
    pub fn number(&mut self, hash: u64, call: &mut CollectiveCall, out: &mut Vec<Record>) {
        if self.known.get(hash).is_none() {
            // This is one of the communicators that had no hash. We cannot tell which, so their
            // size, rank and device are used only if all of them agree.
            let figures = |it: &Membership| (it.size, it.rank, it.device);
            let are_alike = self.unnamed.windows(2).all(|it| figures(&it[0]) == figures(&it[1]));
            let joined = self.unnamed.pop_if(|_| are_alike).unwrap_or_default();
            self.describe(hash, joined, !self.rank.has_several_devices(), out);
        }
        let Some(known) = self.known.get(hash) else { return };
        call.group = Some(known.record.name.clone());
        (call.group_size, call.group_rank) = (known.record.size, known.record.rank);
        // NCCL drops an empty call, which the other ranks therefore need not make.
        let is_counted = known.is_counted && !self.has_lost_calls && call.bytes > 0;
        call.sequence = is_counted.then(|| {
            let count = known.counts.entry(series(call)).or_default();
            std::mem::replace(count, *count + 1)
        });
    }

    /// Undoes the count of a call that was captured into a graph, and so did not run.
    pub fn uncount(&mut self, hash: u64, call: &CollectiveCall) {
        let known = self.known.get(hash).filter(|_| call.sequence.is_some());
        if let Some(count) = known.and_then(|it| it.counts.get_mut(&series(call))) {
            *count = count.saturating_sub(1);
        }
    }

    /// Stops assigning sequence numbers, because they would differ from those of the other ranks.
    pub fn stop_counting(&mut self) {
        self.has_lost_calls = true;
    }

    /// The same for one communicator.
    pub fn stop_counting_on(&mut self, hash: u64) {
        self.known.get(hash).into_iter().for_each(|known| known.is_counted = false);
    }
}

fn series(call: &CollectiveCall) -> Option<(u32, bool)> {
    call.peer.map(|peer| (peer, call.operation == CollectiveCall::SEND))
}

fn name(hash: u64) -> Name {
    format!("{hash:016x}").into()
}
