//! Who belongs to each of NCCL's communicators, pieced together from what each process says.

use cupti_records::{Communicator, Name, ProcessId};
use foldhash::HashMap;

use crate::groups::MAX_GROUPS;

/// The most places of processes in communicators. Later ones are left out.
const MAX_PLACES: usize = 1 << 20;
const MAX_SPLITS: usize = 16;

#[derive(Debug, Default)]
struct Group {
    size: Option<u32>,
    stated_size: Option<u32>,
    parent: Option<Name>,
    /// Each process's rank, and its key in the split.
    places: HashMap<ProcessId, (Option<u32>, Option<i32>)>,
    by_rank: HashMap<u32, ProcessId>,
    /// The value of [`Communicators::places`] when its ranks were last worked out.
    resolved_at: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Communicators {
    groups: HashMap<Name, Group>,
    places: usize,
}

impl Communicators {
    pub fn observe(&mut self, it: &Communicator) {
        let has_room = self.groups.len() < MAX_GROUPS || self.groups.contains_key(&it.name);
        if has_room && self.places < MAX_PLACES {
            self.places += 1;
            let group = self.groups.entry(it.name.clone()).or_default();
            (group.stated_size, group.parent) = (it.size.or(group.stated_size), it.parent.clone());
            group.size = group.stated_size;
            group.places.insert(it.process, (it.rank, it.split_key));
            group.by_rank.extend(it.rank.map(|rank| (rank, it.process)));
        }
    }

    /// Works out the size and the ranks of a communicator that was split from another. That takes
    /// every rank of the parent, since any that the trace lacks may belong to it.
    fn resolved(&mut self, name: &Name, depth: usize) -> Option<&Group> {
        let (places, group) = (self.places, self.groups.get_mut(name)?);
        let is_due = group.stated_size.is_none()
            && std::mem::replace(&mut group.resolved_at, places) != places;
        let Some(parent) = group.parent.clone().filter(|_| is_due && depth < MAX_SPLITS) else {
            return self.groups.get(name);
        };
        let is_whole = |it: &Group| it.size == Some(it.by_rank.len() as u32);
        if self.resolved(&parent, depth + 1).is_some_and(is_whole) {
            let in_parent = |id| self.groups[&parent].places.get(id).and_then(|it| it.0);
            let order = self.groups[name].places.iter().map(|(id, it)| (it.1, in_parent(id), *id));
            let mut order = Vec::from_iter(order);
            order.sort_unstable();
            let group = self.groups.get_mut(name)?;
            group.size = Some(order.len() as u32);
            for ((key, _, id), rank) in order.into_iter().zip(0..) {
                group.places.insert(id, (Some(rank), key));
                group.by_rank.insert(rank, id);
            }
        }
        self.groups.get(name)
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// How many ranks it has.
    pub fn size(&mut self, name: &Name) -> Option<u32> {
        self.resolved(name, 0)?.size
    }

    /// The size that its processes stated, which holds however few of them have been seen.
    pub fn stated_size(&self, name: &Name) -> Option<u32> {
        self.groups.get(name)?.stated_size
    }

    /// Its processes that the trace has.
    pub fn processes(&self, name: &Name) -> impl ExactSizeIterator<Item = ProcessId> {
        self.groups.get(name).map(|it| it.places.keys()).unwrap_or_default().copied()
    }

    /// The process that has `rank` in it.
    pub fn process_at(&mut self, name: &Name, rank: u32) -> Option<ProcessId> {
        self.resolved(name, 0)?.by_rank.get(&rank).copied()
    }

    /// The same, as far as it has been stated or worked out.
    pub fn known_process_at(&self, name: &Name, rank: u32) -> Option<ProcessId> {
        self.groups.get(name)?.by_rank.get(&rank).copied()
    }

    /// The rank that `process` has in it.
    pub fn rank_of(&mut self, name: &Name, process: ProcessId) -> Option<u32> {
        self.resolved(name, 0)?.places.get(&process)?.0
    }
}
