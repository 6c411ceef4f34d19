//! Works out the members of each NCCL communicator from the records of the separate processes.

use cupti_records::{Communicator, Name, ProcessId};
use foldhash::HashMap;

use crate::groups::MAX_GROUPS;

/// The most memberships of processes in communicators that are kept. Later ones are ignored.
const MAX_MEMBERSHIPS: usize = 1 << 20;
const MAX_SPLITS: usize = 16;

#[derive(Debug, Default)]
struct Group {
    size: Option<u32>,
    stated_size: Option<u32>,
    parent: Option<Name>,
    /// Each process's rank, and the key that it passed to `ncclCommSplit`.
    memberships: HashMap<ProcessId, (Option<u32>, Option<i32>)>,
    by_rank: HashMap<u32, ProcessId>,
    /// The value of [`Communicators::memberships`] when its ranks were last worked out.
    resolved_at: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Communicators {
    groups: HashMap<Name, Group>,
    memberships: usize,
}

impl Communicators {
    pub fn observe(&mut self, it: &Communicator) {
        let has_room = self.groups.len() < MAX_GROUPS || self.groups.contains_key(&it.name);
        if has_room && self.memberships < MAX_MEMBERSHIPS {
            self.memberships += 1;
            let group = self.groups.entry(it.name.clone()).or_default();
            (group.stated_size, group.parent) = (it.size.or(group.stated_size), it.parent.clone());
            group.size = group.stated_size;
            group.memberships.insert(it.process, (it.rank, it.split_key));
            group.by_rank.extend(it.rank.map(|rank| (rank, it.process)));
        }
    }

    /// Returns a communicator, after working out its size and ranks if it was split from another.
    /// That needs every rank of the parent, because a rank that the trace lacks might belong to the
    /// child.
    fn resolved(&mut self, name: &Name, depth: usize) -> Option<&Group> {
        let (memberships, group) = (self.memberships, self.groups.get_mut(name)?);
        let is_due = group.stated_size.is_none()
            && std::mem::replace(&mut group.resolved_at, memberships) != memberships;
        let Some(parent) = group.parent.clone().filter(|_| is_due && depth < MAX_SPLITS) else {
            return self.groups.get(name);
        };
        let is_whole = |it: &Group| it.size == Some(it.by_rank.len() as u32);
        if self.resolved(&parent, depth + 1).is_some_and(is_whole) {
            let in_parent = |id| self.groups[&parent].memberships.get(id).and_then(|it| it.0);
            let order =
                self.groups[name].memberships.iter().map(|(id, it)| (it.1, in_parent(id), *id));
            let mut order = Vec::from_iter(order);
            order.sort_unstable();
            let group = self.groups.get_mut(name)?;
            group.size = Some(order.len() as u32);
            for ((key, _, id), rank) in order.into_iter().zip(0..) {
                group.memberships.insert(id, (Some(rank), key));
                group.by_rank.insert(rank, id);
            }
        }
        self.groups.get(name)
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The number of ranks in the communicator.
    pub fn size(&mut self, name: &Name) -> Option<u32> {
        self.resolved(name, 0)?.size
    }

    /// The size that the communicator's processes reported. It is right however few of them have
    /// been seen.
    pub fn stated_size(&self, name: &Name) -> Option<u32> {
        self.groups.get(name)?.stated_size
    }

    /// The communicator's processes that are in the trace.
    pub fn processes(&self, name: &Name) -> impl ExactSizeIterator<Item = ProcessId> {
        self.groups.get(name).map(|it| it.memberships.keys()).unwrap_or_default().copied()
    }

    /// The process that has `rank` in the communicator.
    pub fn process_at(&mut self, name: &Name, rank: u32) -> Option<ProcessId> {
        self.resolved(name, 0)?.by_rank.get(&rank).copied()
    }

    /// Like [`process_at`](Self::process_at), but without working out a split anew.
    pub fn known_process_at(&self, name: &Name, rank: u32) -> Option<ProcessId> {
        self.groups.get(name)?.by_rank.get(&rank).copied()
    }

    /// The rank that `process` has in the communicator.
    pub fn rank_of(&mut self, name: &Name, process: ProcessId) -> Option<u32> {
        self.resolved(name, 0)?.memberships.get(&process)?.0
    }
}
