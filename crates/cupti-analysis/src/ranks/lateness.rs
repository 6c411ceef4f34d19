//! Records which ranks waited in each collective, and which rank caused the wait.
//!
//! A late rank may only be passing on a wait of its own. Say that rank 0 computes for 5 ms too
//! long. Rank 1 waits those 5 ms in the tensor-parallel group that the two share, and is therefore
//! 5 ms late in its data-parallel group. Since the previous collective of that group, rank 1 has
//! waited 5 ms more than the rank that arrived first. So those 5 ms of lateness are not counted as
//! its own.

use foldhash::{HashMap, HashSet};

use super::Arrival;
use super::members::{Members, RankIdentity};
use super::nccl::Pattern;
use super::pairing::Paired;
use crate::StragglerRow;
use crate::groups::ranked;
use crate::units::Tally;

/// The most entries in each of two tables: pairs of a rank and a group, and pairs of ranks that
/// send to each other.
const MAX_PAIRS: usize = 1 << 20;
/// How many of a rank's first late arrivals are kept separately, so that they can be left out as
/// start-up.
const MAX_EARLY: usize = 64;
/// How many ranks a late one is compared with.
const MAX_PEERS: usize = 8;

/// The first part of a communication kernel, in which it waited for another rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub arrival: Arrival,
    pub waited_ns: i64,
    pub is_transfer: bool,
}

/// How late one rank was, and which ranks it can be compared with.
#[derive(Clone, Debug, Default)]
pub(crate) struct LateRank {
    pub who: RankIdentity,
    pub gpu: usize,
    pub totals: Totals,
    /// The GPUs of some ranks that it kept waiting in collectives.
    pub peers: Vec<usize>,
    /// The GPUs of the ranks that it sends to or receives from.
    pub neighbours: Vec<usize>,
}

/// Totals over the collectives in which a rank arrived last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub times_last: u64,
    pub late_ns: i64,
    pub max_late_ns: i64,
    /// The part of `late_ns` that it caused itself, and that others waited for.
    pub own_ns: i64,
}

impl Totals {
    fn plus(mut self, other: Self) -> Self {
        self.times_last += other.times_last;
        self.late_ns.tally(other.late_ns);
        self.own_ns.tally(other.own_ns);
        Self { max_late_ns: self.max_late_ns.max(other.max_late_ns), ..self }
    }
}

#[derive(Debug, Default)]
struct RankStats {
    collectives: u64,
    /// Its first late arrivals, each with its time, and the sum of all later ones.
    early: Vec<(i64, Totals)>,
    later: Totals,
    waited_ns: i64,
    /// The total time that it waited in any collective or transfer, and when its latest wait ended.
    all_waits_ns: i64,
    waits_until_ns: i64,
    /// Its largest own lateness in one collective, and the GPUs of the other ranks in that
    /// collective.
    peers: (i64, Vec<usize>),
}

impl RankStats {
    fn since(&self, from_ns: i64) -> Totals {
        let early = self.early.iter().filter(|(time_ns, _)| *time_ns >= from_ns);
        early.fold(self.later, |totals, (_, it)| totals.plus(*it))
    }
}

#[derive(Debug, Default)]
pub(super) struct Lateness {
    stats_by_member: Vec<RankStats>,
    /// A member's `all_waits_ns` at a group's previous collective, by the member and a hash of the
    /// group's members.
    waits_at_last_collective: HashMap<(usize, u64), i64>,
    neighbours: HashSet<(usize, usize)>,
    /// The waits found so far. The caller drains this list.
    pub waits: Vec<Wait>,
}

impl Lateness {
    /// Records one collective. Returns the member that arrived last, and how long after the first.
    pub fn record(&mut self, paired: &Paired, members: &Members) -> (usize, i64) {
        self.stats_by_member.resize_with(members.len(), RankStats::default);
        let (arrivals, is_transfer) = (&paired.arrivals, paired.pattern == Pattern::Transfer);
        let start_ns = |arrival: &&Arrival| arrival.span.start_ns();
        let first = *arrivals.iter().min_by_key(start_ns).unwrap_or(&arrivals[0]);
        let last = *arrivals.iter().max_by_key(start_ns).unwrap_or(&arrivals[0]);
        let late_ns = last.span.start_ns() - first.span.start_ns();

        let group = arrivals.iter().fold(0, |hash: u64, it| hash.wrapping_add(mix(it.member)));
        let all_waits_ns = |it: Arrival| {
            let before_ns =
                self.waits_at_last_collective.get(&(it.member, group)).copied().unwrap_or(0);
            self.stats_by_member[it.member].all_waits_ns - before_ns
        };
        let inherited_ns = all_waits_ns(last).saturating_sub(all_waits_ns(first)).max(0);
        // Ranks that share a card are time-sliced, which makes them this late whatever they do.
        let is_notable = late_ns > members.time_slice_wait_ns(last.member);
        // The clocks of different machines may disagree, but durations are reliable. A rank cannot
        // have waited for longer than its kernel outlasts that of the last rank.
        let has_two_clocks = paired.pattern == Pattern::AllWait && members.span_hosts(arrivals);

        let mut longest_ns = 0;
        for &arrival in arrivals {
            let (span, stats) = (arrival.span, &mut self.stats_by_member[arrival.member]);
            let mut waited_ns = last.span.start_ns().min(span.end_ns()) - span.start_ns();
            if !paired.has_direction() {
                stats.collectives += 1;
                stats.waited_ns.tally(waited_ns);
            }
            if has_two_clocks {
                waited_ns = waited_ns.min(span.duration_ns() - last.span.duration_ns());
            }
            if is_notable && waited_ns > 0 {
                let until_ns = span.start_ns() + waited_ns;
                let new_ns = until_ns - span.start_ns().max(stats.waits_until_ns);
                stats.all_waits_ns.tally(new_ns.max(0));
                stats.waits_until_ns = stats.waits_until_ns.max(until_ns);
                longest_ns = longest_ns.max(waited_ns);
                self.waits.push(Wait { arrival, waited_ns, is_transfer });
            }
            if is_transfer && arrival.member != last.member && self.neighbours.len() < MAX_PAIRS {
                self.neighbours
                    .extend([(arrival.member, last.member), (last.member, arrival.member)]);
            } else if !is_transfer {
                if self.waits_at_last_collective.len() >= MAX_PAIRS {
                    self.waits_at_last_collective.clear();
                }
                self.waits_at_last_collective.insert((arrival.member, group), stats.all_waits_ns);
            }
        }

        if late_ns > 0 && !paired.has_direction() {
            // A pipeline's stages wait for each other by design, so a single transfer blames
            // nobody. Their total waits are compared later.
            let own_ns = if is_transfer { 0 } else { (longest_ns - inherited_ns).max(0) };
            let totals = Totals { times_last: 1, late_ns, max_late_ns: late_ns, own_ns };
            let stats = &mut self.stats_by_member[last.member];
            if stats.early.len() < MAX_EARLY {
                stats.early.push((first.span.start_ns(), totals));
            } else {
                stats.later = stats.later.plus(totals);
            }
            if own_ns > stats.peers.0 {
                let others = arrivals.iter().filter(|it| it.member != last.member);
                stats.peers = (own_ns, others.take(MAX_PEERS).map(|it| it.gpu).collect());
            }
        }
        (last.member, late_ns)
    }

    pub fn rows(&self, members: &Members) -> Vec<StragglerRow> {
        let stats_by_member = self.stats_by_member.iter().zip(members.numbers()).enumerate();
        let rows =
            stats_by_member.filter(|(_, (it, _))| it.collectives > 0).map(|(index, (it, rank))| {
                let (who, totals) = (&members[index].who, it.since(i64::MIN));
                StragglerRow {
                    rank,
                    collectives: it.collectives,
                    times_last: totals.times_last,
                    late_ns: totals.late_ns,
                    max_late_ns: totals.max_late_ns,
                    waited_ns: it.waited_ns,
                    own_late_ns: totals.own_ns,
                    pid: who.pid,
                    device: who.device,
                }
            });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| (row.rank, row.pid, row.device));
        ranked(rows, |row| (row.own_late_ns, row.late_ns))
    }

    pub fn since(&self, from_ns: i64, members: &Members) -> Vec<LateRank> {
        let ranks = self.stats_by_member.iter().enumerate().map(|(index, stats)| LateRank {
            who: members[index].who.clone(),
            gpu: members[index].gpu,
            totals: stats.since(from_ns),
            peers: stats.peers.1.clone(),
            neighbours: Vec::new(),
        });
        let mut ranks = Vec::from_iter(ranks);
        self.neighbours
            .iter()
            .for_each(|&(own, other)| ranks[own].neighbours.push(members[other].gpu));
        ranks.iter_mut().for_each(|rank| rank.neighbours.sort_unstable());
        ranks
    }
}

/// Hashes a member so that different sets of members have different sums of hashes.
fn mix(member: usize) -> u64 {
    let mixed = (member as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
