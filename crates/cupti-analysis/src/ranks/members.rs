//! The GPUs and processes that take part in collectives, and how a report names them.

use std::ops::Index;

use cupti_records::{Catalog, DeviceUuid, Name, Process, ProcessId, Record};
use foldhash::{HashMap, HashSet};

use super::Arrival;
use crate::groups::MAX_GROUPS;
use crate::units::count;

/// Processes that share a card get time slices of about this length, even while their kernels only
/// wait.
const TIME_SLICE_NS: i64 = 2_500_000;

/// Identifies a rank, or a process that has no rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RankIdentity {
    pub rank: Option<u32>,
    pub host: Option<Name>,
    pub pid: Option<i64>,
    pub device: Option<u32>,
}

impl RankIdentity {
    pub fn of(process: Option<&Process>, device: Option<u32>) -> Self {
        Self {
            rank: process.and_then(|it| it.rank),
            host: process.map(|it| it.host.clone()).filter(|host| !host.is_empty()),
            pid: process.map(|it| it.pid).filter(|pid| *pid != 0),
            device,
        }
    }

    /// A name such as `rank 3`. The pid and the device are added if there is no rank number, or if
    /// the number is `shared` with another process or device.
    pub fn name(&self, shared: bool) -> String {
        let pid = self.pid.map(|pid| format!("pid {pid}"));
        let device = self.device.map(|device| format!("device {device}"));
        let place = Vec::from_iter(pid.into_iter().chain(device)).join(" on ");
        match self.rank {
            Some(rank) if shared && !place.is_empty() => format!("rank {rank} ({place})"),
            Some(rank) => format!("rank {rank}"),
            None if place.is_empty() => "a process".into(),
            None => place,
        }
    }
}

/// Such as `rank 3`, `ranks 0 and 2` or `4,095 ranks (0–16, 18–4095)`.
pub(crate) fn list_ranks(ranks: &[&RankIdentity]) -> String {
    const MAX_PARTS: usize = 6;
    let mut ranks = ranks.to_vec();
    ranks.sort();
    let numbers = ranks.iter().map(|who| who.rank).collect::<Option<Vec<_>>>();
    let is_shared = ranks.windows(2).any(|pair| pair[0].rank == pair[1].rank);
    let Some(numbers) = numbers.filter(|it| it.len() > 1 && !is_shared) else {
        let mut names = Vec::from_iter(ranks.iter().take(MAX_PARTS).map(|who| who.name(is_shared)));
        let more = ranks.len() - names.len();
        names.extend((more > 0).then(|| format!("{} more", count(more as u64))));
        return with_and(names);
    };
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    let mut parts = Vec::from_iter(runs.flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first}–{last}")],
        few => few.iter().map(u32::to_string).collect(),
    }));
    if numbers.len() <= MAX_PARTS {
        return format!("ranks {}", with_and(parts));
    }
    if parts.len() > MAX_PARTS {
        parts.splice(MAX_PARTS.., ["…".into()]);
    }
    format!("{} ranks ({})", count(numbers.len() as u64), parts.join(", "))
}

fn with_and(mut parts: Vec<String>) -> String {
    match parts.pop() {
        Some(last) if !parts.is_empty() => format!("{} and {last}", parts.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// One device of one process. A process that was recorded in several profiler windows, each with
/// its own file, is still one member.
#[derive(Debug)]
pub(super) struct Member {
    pub who: RankIdentity,
    pub gpu: usize,
    card: Option<DeviceUuid>,
}

#[derive(Debug, Default)]
pub(super) struct Members {
    members: Vec<Member>,
    by_process: HashMap<(ProcessId, u32), usize>,
    by_identity: HashMap<RankIdentity, usize>,
    /// How many members each card has.
    members_per_card: HashMap<DeviceUuid, i64>,
    /// The ranks of all processes in the trace. It contains `None` if any process has no rank.
    described: HashSet<Option<u32>>,
    world_size: usize,
}

impl Members {
    pub fn describe(&mut self, record: &Record) {
        if let Record::Process(process) = record
            && self.described.len() < MAX_GROUPS
        {
            self.described.insert(process.rank);
            self.world_size = self.world_size.max(process.world_size.unwrap_or(0) as usize);
        }
    }

    pub fn index_of(&mut self, catalog: &Catalog, id: ProcessId, device: u32, gpu: usize) -> usize {
        *self.by_process.entry((id, device)).or_insert_with(|| {
            let who = RankIdentity::of(catalog.process(id), Some(device));
            *self.by_identity.entry(who.clone()).or_insert_with(|| {
                let card = catalog.device(id, device).and_then(|it| it.uuid);
                card.inspect(|card| *self.members_per_card.entry(*card).or_default() += 1);
                self.members.push(Member { who, gpu, card });
                self.members.len() - 1
            })
        })
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether the trace has fewer members than the job has ranks.
    pub fn are_too_few(&self) -> bool {
        self.members.len() < self.world_size
    }

    pub fn lack_ranks(&self) -> bool {
        self.members.iter().any(|it| it.who.rank.is_none())
    }

    /// How many of a group's `ranks` the trace has, if its processes have ranks.
    pub fn count_present(&self, ranks: &[u32]) -> Option<usize> {
        let present = ranks.iter().filter(|rank| self.described.contains(&Some(**rank))).count();
        (!self.described.contains(&None)).then_some(present)
    }

    /// How long a member may have to wait for its time slice, if it shares its card.
    pub fn time_slice_wait_ns(&self, member: usize) -> i64 {
        let members_per_card =
            self.members[member].card.and_then(|card| self.members_per_card.get(&card));
        // Some of the ranks that the trace lacks may share it too.
        let lacking = self.world_size.saturating_sub(self.len()) as i64;
        members_per_card
            .filter(|it| **it > 1)
            .map_or(0, |it| (it + lacking.min(*it)) * TIME_SLICE_NS)
    }

    /// Whether the trace says that all these ranks are on one machine, and so have one clock.
    pub fn are_on_one_host(&self, arrivals: &[Arrival]) -> bool {
        let host = |arrival: &Arrival| self.members[arrival.member].who.host.as_ref();
        arrivals.iter().all(|it| host(it).is_some() && host(it) == host(&arrivals[0]))
    }

    /// Whether the trace says that these ranks are on several machines.
    pub fn span_hosts(&self, arrivals: &[Arrival]) -> bool {
        let host = |arrival: &Arrival| self.members[arrival.member].who.host.as_ref();
        arrivals.iter().any(|it| host(it) != host(&arrivals[0]))
    }

    /// Each member's rank. Members without one are numbered after the others, in order of machine
    /// name and pid.
    pub fn numbers(&self) -> Vec<u32> {
        let mut numbers = Vec::from_iter(self.members.iter().map(|it| it.who.rank.unwrap_or(0)));
        let last = self.members.iter().filter_map(|it| it.who.rank).max();
        let mut unranked =
            Vec::from_iter((0..self.len()).filter(|it| self[*it].who.rank.is_none()));
        unranked.sort_by_key(|index| &self[*index].who);
        for (index, number) in unranked.into_iter().zip(last.map_or(0, |it| u64::from(it) + 1)..) {
            numbers[index] = number.try_into().unwrap_or(u32::MAX);
        }
        numbers
    }
}

impl Index<usize> for Members {
    type Output = Member;

    fn index(&self, index: usize) -> &Member {
        &self.members[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(ranks: impl IntoIterator<Item = u32>) -> String {
        let who = |rank| RankIdentity { rank: Some(rank), pid: Some(7), ..RankIdentity::default() };
        list_ranks(&Vec::from_iter(&Vec::from_iter(ranks.into_iter().map(who))))
    }

    #[test]
    fn a_list_of_any_number_of_ranks_fits_on_one_line() {
        assert_eq!([listed([3]), listed([2, 0])], ["rank 3", "ranks 0 and 2"]);
        assert_eq!(listed([0, 1, 2, 4]), "ranks 0–2 and 4");
        assert_eq!(listed((0..4096).filter(|it| *it != 17)), "4,095 ranks (0–16, 18–4095)");
        assert_eq!(listed((0..100).step_by(2)), "50 ranks (0, 2, 4, 6, 8, 10, …)");
        assert_eq!(listed([0, 0]), "rank 0 (pid 7) and rank 0 (pid 7)");
    }
}
