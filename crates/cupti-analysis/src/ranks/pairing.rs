//! Decides which kernels of different ranks are one collective, or the two ends of one transfer.
//!
//! Kernels with equal [`Key`]s belong together. Kernels without a key belong together if they have
//! the same name, overlap in time, and end at about the same moment. The ranks of a collective end
//! together however far apart they began:
//!
//! ```text
//! rank 0    |----- waits -----|-- exchange --|
//! rank 1            |- waits -|-- exchange --|
//! rank 2                      |-- exchange --|
//! ```
//!
//! Pairing each rank's nth kernel would not work: one kernel missing from a rank's trace would
//! shift all later pairs.

use std::collections::BTreeSet;

use cupti_records::{Collective, CollectiveCall, Name};
use foldhash::{HashMap, HashSet};

use super::Arrival;
use super::keys::{Key, Keys, Part};
use super::members::{Members, RankIdentity};
use super::nccl::{self, Pattern};
use crate::CollectiveRow;
use crate::units::rate;

/// The kernels of one collective end within this time of each other, or within a share of their
/// duration if that is longer.
const END_SPREAD_NS: i64 = 50_000;
/// How long after its end a collective with a key stays open for more ranks. If no rank can finish
/// before all have begun, a later kernel is possible only where clocks differ, so the shorter
/// timeout applies.
const CLOCK_SKEW_TIMEOUT_NS: i64 = 1_000_000_000;
const PARTNER_TIMEOUT_NS: i64 = 60_000_000_000;
/// The most kernels that may be waiting for partners, and the most open collectives on each side
/// that a new kernel is compared with.
const MAX_WAITING: usize = 1 << 19;
const MAX_COMPARED: usize = 32;

/// The kernels of one collective or transfer.
#[derive(Debug)]
pub(super) struct Paired {
    pub function: usize,
    pub series: Option<usize>,
    pub pattern: Pattern,
    pub arrivals: Vec<Arrival>,
    /// Whether the ranks state different operations.
    pub is_mixed: bool,
    /// The description of the collective, combined from all its ranks.
    part: Part,
}

impl Paired {
    fn new(arrival: Arrival, part: Part) -> Self {
        let Part { function, series, pattern, .. } = part;
        Self { function, series, pattern, arrivals: vec![arrival], is_mixed: false, part }
    }

    /// Whether there is a moment at which all its kernels run.
    pub fn overlaps(&self) -> bool {
        let spans = || self.arrivals.iter().map(|it| it.span);
        spans().map(|it| it.start_ns()).max() <= spans().map(|it| it.end_ns()).min()
    }

    /// Whether all its kernels were paired by key, without comparing times.
    pub fn is_paired_by_key(&self) -> bool {
        is_paired_by_key(&self.part)
    }

    /// Whether the trace says which end sends.
    pub fn has_direction(&self) -> bool {
        direction(&self.part.operation).is_some()
    }

    /// Its row of the `collectives` view. `offset_ns` is still the time since the Unix epoch.
    pub fn row(&self, index: u64, late: Option<(&RankIdentity, i64)>) -> CollectiveRow {
        let Part { operation, bytes, size, key, .. } = &self.part;
        let durations = || self.arrivals.iter().map(|it| it.span.duration_ns());
        let duration_ns = durations().min().unwrap_or(0);
        let speed = bytes.and_then(|bytes| rate(bytes, duration_ns));
        let factor = nccl::bus_factor(operation, size.unwrap_or(0));
        let last = late.filter(|(_, late_ns)| *late_ns > 0).map(|(who, _)| who);
        let is_whole_transfer = self.has_direction() && self.arrivals.len() > 1;
        CollectiveRow {
            operation: match is_whole_transfer {
                true => Collective::SENDS_AND_RECEIVES.into(),
                false => operation.clone(),
            },
            group: self.part.group.clone(),
            index,
            offset_ns: self.arrivals.iter().map(|it| it.span.start_ns()).min().unwrap_or(0),
            ranks: self.arrivals.len() as u64,
            size_bytes: *bytes,
            duration_ns,
            max_ns: durations().max().unwrap_or(0),
            bytes_per_second: speed,
            bus_bytes_per_second: speed.zip(factor).map(|(speed, factor)| speed * factor),
            late_rank: last.and_then(|who| who.rank),
            late_ns: late.map(|(_, late_ns)| late_ns),
            sequence: key.map(|key| key.sequence),
            late_pid: last.and_then(|who| who.pid),
        }
    }
}

/// `Some(true)` for a send, `Some(false)` for a receive, and `None` for any other operation.
fn direction(operation: &Name) -> Option<bool> {
    (*operation == CollectiveCall::SEND || *operation == CollectiveCall::RECEIVE)
        .then(|| *operation == CollectiveCall::SEND)
}

/// A collective that more ranks may join.
#[derive(Debug)]
struct Open {
    paired: Paired,
    members: HashSet<usize>,
    expected: usize,
    first_end_ns: i64,
    shortest_ns: i64,
    /// Its entries in [`Pairing::by_end`] and its time in [`Pairing::deadlines`].
    end_entries: Vec<EndEntry>,
    deadline_ns: i64,
    /// Whether a transfer with no peer could as well belong to another.
    is_ambiguous: bool,
}

/// An entry of [`Pairing::by_end`]: the kernel's operation, the scope in which the entry is
/// searched for, the collective's end, and its number.
type EndEntry = (usize, Scope, i64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    All,
    Group(Option<usize>),
}

#[derive(Debug, Default)]
pub(super) struct Pairing {
    /// The collectives that are complete or have timed out. The caller drains this list.
    pub closed: Vec<Paired>,
    open: HashMap<u64, Open>,
    opened: u64,
    by_key: HashMap<Key, u64>,
    by_end: BTreeSet<EndEntry>,
    deadlines: BTreeSet<(i64, u64)>,
    waiting: usize,
    /// Among the transfers that name no peer: the number that included all ranks, minus the number
    /// that included only some.
    all_to_all_lead: i64,
}

impl Pairing {
    /// Takes kernels in order of start.
    pub fn arrive(&mut self, arrival: Arrival, parts: Vec<Part>, keys: &Keys, members: &Members) {
        self.close_until(arrival.span.start_ns(), members);
        for part in parts {
            let by_key = part.key.and_then(|key| self.by_key.get(&key).copied());
            // PyTorch gives all the kernels of a coalesced collective one number.
            let is_repeat =
                by_key.is_some_and(|it| self.open[&it].members.contains(&arrival.member));
            let part = Part { key: part.key.filter(|_| !is_repeat), ..part };
            let by_key = by_key.filter(|_| !is_repeat);
            let (number, is_ambiguous) = match by_key {
                None if !is_paired_by_key(&part) => self.find_by_time(&arrival, &part, members),
                by_key => (by_key, false),
            };
            let number = match number {
                Some(number) => self.join(number, arrival, part),
                None => self.begin(arrival, part),
            };
            self.waiting += 1;
            self.close_or_set_deadline(number, is_ambiguous, keys, members);
        }
    }

    /// Closes the collectives that no kernel which starts at `now_ns` can join.
    pub fn close_until(&mut self, now_ns: i64, members: &Members) {
        while let Some(&(deadline_ns, number)) = self.deadlines.first()
            && (deadline_ns < now_ns || now_ns == i64::MAX || self.waiting > MAX_WAITING)
        {
            self.close(number, members);
        }
    }

    /// Among the open collectives that `arrival` could belong to, finds the one whose end is
    /// nearest to its end. Also returns whether the match is ambiguous, because several transfers
    /// run at the same time.
    fn find_by_time(
        &mut self,
        arrival: &Arrival,
        part: &Part,
        members: &Members,
    ) -> (Option<u64>, bool) {
        let (end_ns, time_slice_wait_ns) =
            (arrival.span.end_ns(), members.time_slice_wait_ns(arrival.member));
        let spread_ns = |duration_ns: i64, is_named: bool| {
            // If both kernels name their group, they only have to be distinguished from that
            // group's next collective, so the tolerance is wider.
            let share_ns = if is_named { duration_ns / 4 * 3 } else { duration_ns / 10 };
            share_ns.max(END_SPREAD_NS) + time_slice_wait_ns
        };
        let widest_ns = spread_ns(arrival.span.duration_ns(), part.series.is_some());
        let groups = match part.series {
            Some(_) => vec![Scope::Group(part.series), Scope::Group(None)],
            None => vec![Scope::All],
        };
        let nearby = groups.into_iter().flat_map(|scope| {
            let at = |time_ns, number| (part.function, scope, time_ns, number);
            let earlier = self.by_end.range(at(end_ns.saturating_sub(widest_ns), 0)..at(end_ns, 0));
            let later =
                self.by_end.range(at(end_ns, 0)..=at(end_ns.saturating_add(widest_ns), u64::MAX));
            earlier.rev().take(MAX_COMPARED).chain(later.take(MAX_COMPARED))
        });
        let fitting = nearby.filter_map(|&(.., other_end_ns, number)| {
            let (open, distance_ns) = (&self.open[&number], (other_end_ns - end_ns).abs());
            let shortest_ns = open.shortest_ns.min(arrival.span.duration_ns());
            let is_named = part.series.is_some() && open.paired.series.is_some();
            let fits = arrival.span.start_ns() <= open.first_end_ns
                && distance_ns <= spread_ns(shortest_ns, is_named)
                && (part.key.is_none() || open.paired.part.key.is_none())
                && are_compatible(&open.paired, part, arrival, members);
            fits.then_some((distance_ns, number, open.members.contains(&arrival.member)))
        });
        let (own, others): (Vec<_>, Vec<_>) = fitting.partition(|(.., is_own)| *is_own);
        let nearest = others.iter().min().map(|(_, number, _)| *number);
        let has_other_candidates = match direction(&part.operation) {
            Some(_) => others.len() > 1 && part.peer.is_none(),
            None => !own.is_empty(),
        };
        let is_ambiguous = part.pattern == Pattern::Transfer && has_other_candidates;
        if is_ambiguous {
            for (_, number, _) in own.iter().chain(&others) {
                self.open.entry(*number).and_modify(|open| open.is_ambiguous = true);
            }
        }
        (nearest, is_ambiguous)
    }

    fn begin(&mut self, arrival: Arrival, part: Part) -> u64 {
        self.opened += 1;
        let (number, end_ns) = (self.opened, arrival.span.end_ns());
        let scope = [Scope::All, Scope::Group(part.series)]
            .into_iter()
            .filter(|_| !is_paired_by_key(&part));
        let end_entries = Vec::from_iter(scope.map(|scope| (part.function, scope, end_ns, number)));
        self.by_end.extend(&end_entries);
        self.by_key.extend(part.key.map(|key| (key, number)));
        let open = Open {
            members: HashSet::from_iter([arrival.member]),
            expected: 0,
            first_end_ns: end_ns,
            shortest_ns: arrival.span.duration_ns(),
            end_entries,
            deadline_ns: 0,
            is_ambiguous: false,
            paired: Paired::new(arrival, part),
        };
        self.open.insert(number, open);
        number
    }

    fn join(&mut self, number: u64, arrival: Arrival, mut part: Part) -> u64 {
        let Some(open) = self.open.get_mut(&number) else { return number };
        open.members.insert(arrival.member);
        open.first_end_ns = open.first_end_ns.min(arrival.span.end_ns());
        open.shortest_ns = open.shortest_ns.min(arrival.span.duration_ns());
        let paired = &mut open.paired;
        paired.arrivals.push(arrival);
        let known = &mut paired.part;
        paired.is_mixed |= part.pattern != Pattern::Transfer
            && (known.function != part.function
                || known.is_stated && part.is_stated && known.operation != part.operation);
        if known.key.is_none() {
            self.by_key.extend(part.key.map(|key| (key, number)));
        }
        // Prefer the description from a rank that states the operation.
        if !known.is_stated && part.is_stated {
            std::mem::swap(known, &mut part);
            (paired.series, paired.pattern, open.expected) = (known.series, known.pattern, 0);
        }
        (known.bytes, known.key) = (known.bytes.max(part.bytes), known.key.or(part.key));
        number
    }

    /// Closes a collective that has all its ranks, or else sets how long it waits for them.
    fn close_or_set_deadline(
        &mut self,
        number: u64,
        is_ambiguous: bool,
        keys: &Keys,
        members: &Members,
    ) {
        let Some(open) = self.open.get_mut(&number) else { return };
        let part = &open.paired.part;
        open.is_ambiguous |= is_ambiguous;
        if open.expected == 0 {
            let listed = || members.count_present(keys.ranks(part.series?)?);
            open.expected = match part.pattern {
                Pattern::Transfer if direction(&part.operation).is_some() => {
                    part.present.unwrap_or(2)
                }
                Pattern::Transfer => usize::MAX,
                _ => {
                    let size = part.size.map(|size| size as usize);
                    part.present.or_else(listed).or(size).filter(|it| *it > 0).unwrap_or(usize::MAX)
                }
            };
        }
        if open.members.len() >= open.expected {
            return self.close(number, members);
        }
        let timeout_ns = match (part.key, part.pattern) {
            (None, _) => 0,
            (Some(_), Pattern::AllWait) => CLOCK_SKEW_TIMEOUT_NS,
            (Some(_), _) => PARTNER_TIMEOUT_NS,
        };
        let deadline_ns = open.first_end_ns.saturating_add(timeout_ns);
        if deadline_ns != open.deadline_ns {
            self.deadlines.remove(&(std::mem::replace(&mut open.deadline_ns, deadline_ns), number));
            self.deadlines.insert((deadline_ns, number));
        }
    }

    fn close(&mut self, number: u64, members: &Members) {
        let Some(open) = self.open.remove(&number) else { return };
        self.deadlines.remove(&(open.deadline_ns, number));
        open.end_entries.iter().for_each(|entry| _ = self.by_end.remove(entry));
        open.paired.part.key.and_then(|key| self.by_key.remove(&key));
        let (paired, mut is_doubtful) = (open.paired, open.is_ambiguous);
        let count = paired.arrivals.len();
        self.waiting -= count;
        // If no peers are named, two kernels are one transfer, and kernels on all ranks are an
        // all-to-all. Any other number may be several separate transfers, and is left unpaired. So
        // are kernels on all ranks, in a job whose transfers mostly involve fewer.
        if paired.pattern == Pattern::Transfer && !paired.has_direction() && count > 1 {
            let has_all = count == members.len() && !is_doubtful;
            self.all_to_all_lead += if has_all { 1 } else { -1 };
            is_doubtful |= count > 2 && !(has_all && self.all_to_all_lead > 0);
        }
        if is_doubtful {
            let alone = |arrival: &Arrival| Paired::new(*arrival, paired.part.clone());
            self.closed.extend(paired.arrivals.iter().map(alone));
        } else {
            self.closed.push(paired);
        }
    }
}

/// Whether every partner of `part` has its key, so that times need not be compared.
fn is_paired_by_key(part: &Part) -> bool {
    part.is_recorded && part.key.is_some()
}

/// Whether `part` could belong to `open`, given the operations and peers that both state.
fn are_compatible(open: &Paired, part: &Part, arrival: &Arrival, members: &Members) -> bool {
    let (known, rank) = (&open.part, |it: &Arrival| members[it.member].who.rank);
    let may_be = |peer: Option<u32>, rank| peer.zip(rank).is_none_or(|(peer, rank)| peer == rank);
    match (direction(&known.operation), direction(&part.operation)) {
        (Some(first), Some(second)) if first == second => false,
        (None, None) if known.is_stated && part.is_stated => known.operation == part.operation,
        _ => may_be(known.peer, rank(arrival)) && may_be(part.peer, rank(&open.arrivals[0])),
    }
}
