//! Decides whether unfinished collectives are a hang, and which rank causes it.
//!
//! The first rule that applies decides:
//!
//! 1. Ranks issued different calls under one sequence number ([`Cause::Differs`]).
//! 2. A forced flush found a rank's GPU in some other kernel for 3 s ([`Cause::Stuck`]).
//! 3. A rank never issued the collective, and is not itself waiting in another ([`Cause::Absent`]).
//!    If that rank is still working and no waiter has crashed, the wait must have lasted 60 s.
//! 4. A rank died first, and the others were left waiting for it ([`Cause::Absent`]).
//! 5. The absent ranks wait in another collective, or the calls were issued in orders that block
//!    each other ([`Cause::Deadlock`]).
//! 6. No rank is absent, but none has finished after 30 s, or after 3 s if a waiter has crashed
//!    ([`Cause::Unknown`]).
//!
//! Except in rules 1 and 4, the wait must have lasted at least 3 s, and twice as long as any
//! earlier collective from the same stack. So a long wait that occurs in every step is not a hang.

use cupti_records::{Catalog, Ending, ProcessEnd, ProcessId, Span, ThreadId};
use foldhash::HashSet;
use indexmap::IndexMap;

use super::HangDetector;
use super::issued::{Call, Series};
use super::order::{self, Cycle};
use super::positions::Position;
use super::waits::{Blocked, FLUSH_NS, MIN_WAIT_NS, Waiter};
use crate::call_tree::CallTree;
use crate::views::ends::{SIGINT, is_clean, is_stopped, signal_of};

/// The least wait that is a hang while a communicator is being created, which takes seconds even in
/// a healthy job.
const MIN_SET_UP_NS: i64 = 10_000_000_000;
/// The least wait that is a hang if no rank is absent. A rank may simply be in a long kernel.
const MIN_UNEXPLAINED_NS: i64 = 30_000_000_000;
/// The least wait that is a hang if the absent rank is still working, for example on an evaluation.
const MIN_WAIT_FOR_BUSY_RANK_NS: i64 = 60_000_000_000;
/// A rank's exit can make the others fail while it is still shutting down. So they may end up to
/// this much before the rank that caused it.
const SHUT_DOWN_NS: i64 = 2_000_000_000;

#[derive(Debug)]
pub(super) enum Cause {
    /// These ranks issued a different call under the collective's sequence number. They are among
    /// the waiters.
    Differs { ranks: Vec<ProcessId>, has_skipped: bool },
    /// These ranks never issued the collective, or died.
    Absent(Vec<ProcessId>),
    /// The GPUs of these ranks are in a kernel that does not end.
    Stuck(Vec<ProcessId>),
    /// The absent ranks are waiting in this other collective.
    Deadlock(Blocked),
    /// The trace does not show which rank is the cause.
    Unknown,
}

#[derive(Debug)]
pub(super) struct Diagnosis {
    pub blocked: Blocked,
    pub cause: Cause,
    /// The waits in all other collectives.
    pub others: Vec<Blocked>,
}

pub(super) fn of(hangs: &HangDetector, catalog: &Catalog, tree: &CallTree) -> Option<Diagnosis> {
    let mut all = hangs.blocked(catalog);
    all.sort_by_cached_key(|it| (it.wait().start_ns(), it.group.clone()));
    if let Some((blocked, cause)) = mismatch(hangs) {
        all.retain(|it| it.group != blocked.group);
        return Some(Diagnosis { blocked, cause, others: all });
    }
    let waiters = all.iter().flat_map(|it| &it.waiters);
    let waiting =
        waiters.filter(|it| it.wait.duration_ns() >= MIN_WAIT_NS / 2).map(|it| it.process);
    let was_interrupted =
        hangs.ranks.values().any(|it| it.end.as_ref().and_then(signal_of) == Some(SIGINT));
    let rules = Rules { hangs, catalog, tree, waiting: waiting.collect(), was_interrupted };
    let first = |rule: &dyn Fn(&Blocked) -> Option<Cause>| {
        all.iter().enumerate().find_map(|(index, it)| Some((index, rule(it)?)))
    };
    let found = first(&|it| rules.stuck(it))
        .or_else(|| first(&|it| rules.absent(it)))
        .or_else(|| rules.first_to_die(&all))
        .or_else(|| rules.deadlock(&all));
    if let Some(cycle) = found.is_none().then(|| rules.cycle(&all)).flatten() {
        let cause = Cause::Deadlock(cycle.second);
        return Some(Diagnosis { blocked: cycle.first, cause, others: all });
    }
    let (index, cause) = found.or_else(|| first(&|it| rules.unexplained(it)))?;
    Some(Diagnosis { blocked: all.remove(index), cause, others: all })
}

/// The first collective for which ranks issued different calls. That is a bug even if NCCL carries
/// on.
fn mismatch(hangs: &HangDetector) -> Option<(Blocked, Cause)> {
    let found = hangs.issued.series.iter().filter_map(|((group, ends), series)| {
        let (sequence, calls) = series.slots.get_key_value(&series.mismatch?)?;
        Some((calls.iter().map(|call| call.time_ns).max(), group, ends, series, *sequence, calls))
    });
    let (_, group, ends, series, sequence, calls) = found.min_by_key(|it| it.0)?;
    let mut variants = IndexMap::<_, Vec<&Call>>::new();
    for call in calls {
        let operation = ends.is_none().then_some(&call.operation);
        variants.entry((operation, call.bytes, call.root)).or_default().push(call);
    }
    // The correct call is the one that most ranks issued. In a tie, it is the one that has followed
    // the previous collective before.
    let before = series.slots.range(..sequence).next_back().and_then(|(_, calls)| calls.first());
    let before = before.map_or(series.last_signature, |call| call.signature);
    let follows = |first, second| hangs.issued.seen_sequences.contains(&(first, second));
    let weight = |calls: &[&Call]| (calls.len(), follows(before, calls[0].signature));
    let usual = variants.values().max_by_key(|calls| weight(calls))?;
    let odd = variants.values().filter(|calls| weight(calls) < weight(usual)).flatten();
    let is_clear = variants.values().filter(|calls| weight(calls) == weight(usual)).count() == 1;
    let odd = Vec::from_iter(odd.filter(|_| is_clear));
    let has_skipped = odd.first().is_some_and(|odd| {
        follows(usual[0].signature, odd.signature)
            || next_signature(series, sequence, usual[0].process) == Some(odd.signature)
    });
    let waiters = calls.iter().map(|call| hangs.waiter(call, series.has_finished(sequence, call)));
    let (group, sequence) = (Some(group.clone()), Some(sequence));
    let blocked = Blocked { group, sequence, waiters: waiters.collect(), ..Blocked::default() };
    Some((
        blocked,
        Cause::Differs { ranks: odd.iter().map(|it| it.process).collect(), has_skipped },
    ))
}

fn next_signature(series: &Series, sequence: u64, process: ProcessId) -> Option<u64> {
    let calls = series.slots.get(&sequence.checked_add(1)?)?;
    calls.iter().find(|call| call.process == process).map(|call| call.signature)
}

struct Rules<'a> {
    hangs: &'a HangDetector,
    catalog: &'a Catalog,
    tree: &'a CallTree,
    /// The ranks that have waited for a while in any collective.
    waiting: HashSet<ProcessId>,
    /// Whether Ctrl-C ended any process.
    was_interrupted: bool,
}

impl Rules<'_> {
    fn end(&self, process: ProcessId) -> Option<&ProcessEnd> {
        self.hangs.ranks.get(&process)?.end.as_ref()
    }

    /// Whether the wait has lasted `least_ns`, and twice as long as any earlier collective from the
    /// same stack.
    fn is_long(&self, blocked: &Blocked, least_ns: i64) -> bool {
        let usual_ns = blocked.waiters.iter().map(|it| self.hangs.issued.usual_ns(it.node)).max();
        let least_ns = if blocked.is_set_up { least_ns.max(MIN_SET_UP_NS) } else { least_ns };
        // If a kernel ended and its process kept running, then a rank that was not traced completed
        // the collective.
        let is_over = |it: &Waiter| it.has_finished && self.end(it.process).is_none();
        blocked.wait().duration_ns() >= least_ns.max(usual_ns.unwrap_or(0).saturating_mul(2))
            && !blocked.waiters.iter().all(is_over)
    }

    /// Whether a waiting rank crashed, as it does when PyTorch's timeout expires.
    fn has_crashed(&self, blocked: &Blocked) -> bool {
        let mut ends = blocked.waiters.iter().filter_map(|it| self.end(it.process));
        ends.any(|end| ended_by_itself(end) && !is_clean(end))
    }

    fn stuck(&self, blocked: &Blocked) -> Option<Cause> {
        let is_stuck = |id: &ProcessId| {
            self.hangs.ranks.get(id).is_some_and(|rank| {
                let flush_ns = rank.flush.as_ref().map_or(0, |flush| flush.time_ns);
                let since_ns = rank.stuck_kernel().map(|it| it.time_ns.max(rank.last_work_ns));
                since_ns.is_some_and(|since_ns| flush_ns - since_ns >= MIN_WAIT_NS)
            })
        };
        let ranks =
            blocked.waiters.iter().map(|it| it.process).chain(blocked.absent.iter().copied());
        let (stuck, others): (Vec<_>, Vec<_>) = ranks.partition(is_stuck);
        let is_awaited = others.iter().any(|id| self.waiting.contains(id));
        (!stuck.is_empty() && is_awaited && self.is_long(blocked, MIN_WAIT_NS))
            .then_some(Cause::Stuck(stuck))
    }

    fn absent(&self, blocked: &Blocked) -> Option<Cause> {
        if !self.is_long(blocked, MIN_WAIT_NS) {
            return None;
        }
        let (wait, may_still_arrive) = (blocked.wait(), !self.has_crashed(blocked));
        let is_cause = |id: &ProcessId| {
            let Some(rank) = self.hangs.ranks.get(id) else { return true };
            let main = main_thread(self.catalog, *id);
            let last = rank.positions.last(main).map(|position| position.span.end_ns());
            let until_ns =
                last.filter(|_| rank.end.is_some()).unwrap_or(self.hangs.last_seen_ns(rank));
            let alive = Span::between(wait.start_ns(), until_ns.min(wait.end_ns()));
            if rank.end.is_some() && alive.duration_ns() < MIN_WAIT_NS {
                // At Ctrl-C, some ranks may be one collective ahead of the others. They then wait
                // for ranks that have already exited, which is no hang.
                return !self.was_interrupted;
            }
            let is_at_work = rank.last_work_ns > alive.start_ns().midpoint(alive.end_ns())
                || last > Some(alive.start_ns().midpoint(alive.end_ns()))
                    && rank.positions.during(alive, main, self.tree).is_none();
            !(is_at_work && may_still_arrive) || wait.duration_ns() >= MIN_WAIT_FOR_BUSY_RANK_NS
        };
        let absent = blocked.absent.iter().filter(|id| !self.waiting.contains(id));
        let culprits = Vec::from_iter(absent.copied().filter(is_cause));
        (!culprits.is_empty()).then_some(Cause::Absent(culprits))
    }

    /// Finds the rank that died first, without being stopped by another process. A launcher then
    /// ends the other ranks, so their waits may be short.
    fn first_to_die(&self, all: &[Blocked]) -> Option<(usize, Cause)> {
        let deaths = all.iter().enumerate().filter_map(|(index, blocked)| {
            let unfinished = blocked.waiters.iter().filter(|it| !it.has_finished);
            let ranks = blocked.absent.iter().copied().chain(unfinished.map(|it| it.process));
            let ends = ranks.filter_map(|id| self.end(id)).filter(|end| !is_stopped(end));
            // A rank that ends while it waits is usually a victim. It is a candidate only if it
            // ended without a record, and no absent rank explains the wait.
            let lacks_none = blocked.absent.iter().all(|id| self.waiting.contains(id));
            let ends = ends.filter(|end| {
                end.ending == Ending::Unknown && lacks_none || blocked.absent.contains(&end.process)
            });
            let end = ends.min_by_key(|end| end.time_ns)?;
            self.died_before_waiters(end, blocked).then_some((end.time_ns, index, end.process))
        });
        let (_, index, process) = deaths.min().filter(|_| !self.was_interrupted)?;
        Some((index, Cause::Absent(vec![process])))
    }

    fn died_before_waiters(&self, end: &ProcessEnd, blocked: &Blocked) -> bool {
        let outlived = |waiter: &Waiter| {
            let Some(rank) = self.hangs.ranks.get(&waiter.process) else { return false };
            let later_ns = self.hangs.last_seen_ns(rank) - end.time_ns;
            match &rank.end {
                None => !waiter.has_finished && later_ns >= FLUSH_NS,
                Some(own) if is_clean(own) && waiter.has_finished => false,
                Some(own) if (own.ending, own.code) == (end.ending, end.code) => {
                    later_ns >= FLUSH_NS && waiter.wait.duration_ns() >= FLUSH_NS
                }
                Some(_) => later_ns > -SHUT_DOWN_NS,
            }
        };
        let mut others = blocked.waiters.iter().filter(|it| it.process != end.process).peekable();
        others.peek().is_some()
            && others.all(outlived)
            && (!is_clean(end) || self.has_crashed(blocked))
            && (blocked.is_launched || !blocked.is_set_up || !is_clean(end))
    }

    /// Finds two collectives that each wait for a rank which is waiting in another collective.
    fn deadlock(&self, all: &[Blocked]) -> Option<(usize, Cause)> {
        // A chain that ends at a rank which does not wait is no deadlock.
        if all.iter().flat_map(|it| &it.absent).any(|id| !self.waiting.contains(id)) {
            return None;
        }
        all.iter().enumerate().find_map(|(index, blocked)| {
            let first = *blocked.absent.first().filter(|_| self.is_long(blocked, MIN_WAIT_NS))?;
            let holds = |it: &Blocked| it.waiters.iter().any(|waiter| waiter.process == first);
            let other = all.iter().find(|it| !it.absent.is_empty() && holds(it))?;
            Some((index, Cause::Deadlock(other.clone())))
        })
    }

    fn cycle(&self, all: &[Blocked]) -> Option<Cycle> {
        order::cycle(self.hangs, all).filter(|Cycle { first, is_certain, .. }| {
            self.is_long(first, if *is_certain { MIN_WAIT_NS } else { self.timeout_ns(first) })
        })
    }

    /// How long a wait has to last to be a hang, if nothing proves that it cannot end.
    fn timeout_ns(&self, blocked: &Blocked) -> i64 {
        if self.has_crashed(blocked) { MIN_WAIT_NS } else { MIN_UNEXPLAINED_NS }
    }

    fn unexplained(&self, blocked: &Blocked) -> Option<Cause> {
        if blocked.was_timed_out {
            return self.has_crashed(blocked).then_some(Cause::Unknown);
        }
        let has_partner = blocked.waiters.len() + blocked.untraced > 1;
        let all_wait = blocked.waiters.iter().all(|it| !it.has_finished);
        let is_hung = blocked.absent.is_empty() && blocked.is_launched && has_partner && all_wait;
        (is_hung && self.is_long(blocked, self.timeout_ns(blocked))).then_some(Cause::Unknown)
    }
}

/// Whether a process is known to have exited or crashed, as opposed to being stopped by another
/// process.
pub(super) fn ended_by_itself(end: &ProcessEnd) -> bool {
    end.ending != Ending::Unknown && !is_stopped(end)
}

/// The first thread of a process.
pub(super) fn main_thread(catalog: &Catalog, process: ProcessId) -> ThreadId {
    ThreadId(catalog.process(process).map_or(0, |it| it.pid))
}

/// Where a rank was while the others waited for it during `wait`, or else where it died.
pub(super) fn position_during_wait(
    hangs: &HangDetector,
    (catalog, tree): (&Catalog, &CallTree),
    process: ProcessId,
    wait: Span,
) -> Option<Position> {
    /// A thread that ends its process is sampled once more, within the last flush.
    const LAST_FLUSH_NS: i64 = 150_000_000;
    let (rank, main) = (hangs.ranks.get(&process)?, main_thread(catalog, process));
    let alive = Span::between(wait.start_ns(), hangs.last_seen_ns(rank).min(wait.end_ns()));
    let position =
        rank.positions.during(alive, main, tree).filter(|_| alive.duration_ns() >= FLUSH_NS);
    position.or_else(|| {
        let (last, end) = (rank.positions.last(main)?, rank.end.as_ref()?);
        (ended_by_itself(end) && end.time_ns - last.span.end_ns() < LAST_FLUSH_NS).then_some(last)
    })
}
