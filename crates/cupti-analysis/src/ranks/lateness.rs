//! Books who waited in each collective, and whose delay that was.
//!
//! A rank that is late may only be passing on a wait of its own. Say that rank 0 computes for 5 ms
//! too long. Rank 1 waits that long in their tensor group, and so is 5 ms late in its data group.
//! Since that group last met, rank 1 has waited 5 ms more than the rank that came first. That part
//! of its lateness is not its own.

use foldhash::{HashMap, HashSet};

use super::Arrival;
use super::members::{Members, RankIdentity};
use super::nccl::Pattern;
use super::pairing::Paired;
use crate::StragglerRow;
use crate::groups::ranked;
use crate::units::Tally;

/// The most pairs of a rank and a group, and of two ranks that transfer, that are remembered.
const MAX_MEETINGS: usize = 1 << 20;
/// How many of a rank's first late arrivals can be left out as start-up.
const MAX_EARLY: usize = 64;
/// How many ranks a late one is compared with.
const MAX_PEERS: usize = 8;

/// The start of a kernel, in which it waited for another rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub arrival: Arrival,
    pub waited_ns: i64,
    pub is_transfer: bool,
}

/// How one rank kept time.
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

/// The collectives that a rank began last.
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
struct Account {
    collectives: u64,
    /// Its first late arrivals with their times, and all the later ones.
    early: Vec<(i64, Totals)>,
    later: Totals,
    waited_ns: i64,
    /// The time in which it waited in anything, and the end of that.
    stalled_ns: i64,
    stalled_until_ns: i64,
    /// The ranks of the collective in which it was latest by itself, and how late.
    peers: (i64, Vec<usize>),
}

impl Account {
    fn since(&self, from_ns: i64) -> Totals {
        let early = self.early.iter().filter(|(time_ns, _)| *time_ns >= from_ns);
        early.fold(self.later, |totals, (_, it)| totals.plus(*it))
    }
}

#[derive(Debug, Default)]
pub(super) struct Lateness {
    accounts: Vec<Account>,
    /// By member and by a hash of a group's members, its `stalled_ns` when that group last met.
    meetings: HashMap<(usize, u64), i64>,
    neighbours: HashSet<(usize, usize)>,
    /// The owner takes these.
    pub waits: Vec<Wait>,
}

impl Lateness {
    /// Gives the member that began last, and how long after the first.
    pub fn book(&mut self, paired: &Paired, members: &Members) -> (usize, i64) {
        self.accounts.resize_with(members.len(), Account::default);
        let (arrivals, is_transfer) = (&paired.arrivals, paired.pattern == Pattern::Transfer);
        let start_ns = |arrival: &&Arrival| arrival.span.start_ns();
        let first = *arrivals.iter().min_by_key(start_ns).unwrap_or(&arrivals[0]);
        let last = *arrivals.iter().max_by_key(start_ns).unwrap_or(&arrivals[0]);
        let late_ns = last.span.start_ns() - first.span.start_ns();

        let group = arrivals.iter().fold(0, |hash: u64, it| hash.wrapping_add(scatter(it.member)));
        let stalled_ns = |it: Arrival| {
            let before_ns = self.meetings.get(&(it.member, group)).copied().unwrap_or(0);
            self.accounts[it.member].stalled_ns - before_ns
        };
        let passed_on_ns = stalled_ns(last).saturating_sub(stalled_ns(first)).max(0);
        // Ranks that share a card are late by their turns on it, whatever they do.
        let is_notable = late_ns > members.turn_ns(last.member);
        // Clocks drift, and durations do not: the last rank's kernel is the shorter by its lateness.
        let has_two_clocks = paired.pattern == Pattern::AllWait && members.span_hosts(arrivals);

        let mut longest_ns = 0;
        for &arrival in arrivals {
            let (span, account) = (arrival.span, &mut self.accounts[arrival.member]);
            let mut waited_ns = last.span.start_ns().min(span.end_ns()) - span.start_ns();
            if !paired.has_direction() {
                account.collectives += 1;
                account.waited_ns.tally(waited_ns);
            }
            if has_two_clocks {
                waited_ns = waited_ns.min(span.duration_ns() - last.span.duration_ns());
            }
            if is_notable && waited_ns > 0 {
                let until_ns = span.start_ns() + waited_ns;
                let new_ns = until_ns - span.start_ns().max(account.stalled_until_ns);
                account.stalled_ns.tally(new_ns.max(0));
                account.stalled_until_ns = account.stalled_until_ns.max(until_ns);
                longest_ns = longest_ns.max(waited_ns);
                self.waits.push(Wait { arrival, waited_ns, is_transfer });
            }
            if is_transfer && arrival.member != last.member && self.neighbours.len() < MAX_MEETINGS
            {
                self.neighbours
                    .extend([(arrival.member, last.member), (last.member, arrival.member)]);
            } else if !is_transfer {
                if self.meetings.len() >= MAX_MEETINGS {
                    self.meetings.clear();
                }
                self.meetings.insert((arrival.member, group), account.stalled_ns);
            }
        }

        if late_ns > 0 && !paired.has_direction() {
            // A pipeline's stages wait for each other by design, so only their totals tell.
            let own_ns = if is_transfer { 0 } else { (longest_ns - passed_on_ns).max(0) };
            let totals = Totals { times_last: 1, late_ns, max_late_ns: late_ns, own_ns };
            let account = &mut self.accounts[last.member];
            if account.early.len() < MAX_EARLY {
                account.early.push((first.span.start_ns(), totals));
            } else {
                account.later = account.later.plus(totals);
            }
            if own_ns > account.peers.0 {
                let others = arrivals.iter().filter(|it| it.member != last.member);
                account.peers = (own_ns, others.take(MAX_PEERS).map(|it| it.gpu).collect());
            }
        }
        (last.member, late_ns)
    }

    pub fn rows(&self, members: &Members) -> Vec<StragglerRow> {
        let accounts = self.accounts.iter().zip(members.numbers()).enumerate();
        let rows = accounts.filter(|(_, (it, _))| it.collectives > 0).map(|(index, (it, rank))| {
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
        let ranks = self.accounts.iter().enumerate().map(|(index, account)| LateRank {
            who: members[index].who.clone(),
            gpu: members[index].gpu,
            totals: account.since(from_ns),
            peers: account.peers.1.clone(),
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

/// A hash whose sums differ for different sets.
fn scatter(member: usize) -> u64 {
    let mixed = (member as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
