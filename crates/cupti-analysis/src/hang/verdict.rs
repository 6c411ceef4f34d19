//! Decides whether ranks that wait are hung, and who is to blame.

use cupti_records::{Catalog, Ending, ProcessEnd, ProcessId, Span, ThreadId};
use foldhash::HashSet;
use indexmap::IndexMap;

use super::HangDetector;
use super::issued::{Call, Series};
use super::order::{self, Circle};
use super::stays::Stay;
use super::waits::{Blocked, FLUSH_NS, MIN_WAIT_NS, Waiter};
use crate::call_tree::CallTree;
use crate::views::ends::{SIGINT, is_clean, is_stopped, signal_of};

/// Making a communicator takes seconds in a healthy job.
const MIN_SET_UP_NS: i64 = 10_000_000_000;
/// With nobody absent, a rank may be in a long kernel. So this has to pass.
const MIN_UNEXPLAINED_NS: i64 = 30_000_000_000;
/// An absent rank that is at work, as in an evaluation, may yet come until this has passed.
const MIN_BUSY_NS: i64 = 60_000_000_000;
/// The others may die of a rank's exit while it still shuts down.
const SHUT_DOWN_NS: i64 = 2_000_000_000;

#[derive(Debug)]
pub(super) enum Cause {
    /// These issued something else under its number. They are among the waiters.
    Differs { ranks: Vec<ProcessId>, has_skipped: bool },
    /// These never issued it, or died.
    Absent(Vec<ProcessId>),
    /// The GPUs of these are in a kernel that does not end.
    Stuck(Vec<ProcessId>),
    /// The ranks that it lacks wait in this other collective.
    Deadlock(Blocked),
    /// The trace does not show who.
    Unknown,
}

#[derive(Debug)]
pub(super) struct Verdict {
    pub blocked: Blocked,
    pub cause: Cause,
    /// The waits in all other collectives.
    pub others: Vec<Blocked>,
}

pub(super) fn of(hangs: &HangDetector, catalog: &Catalog, tree: &CallTree) -> Option<Verdict> {
    let mut all = hangs.blocked(catalog);
    all.sort_by_cached_key(|it| (it.wait().start_ns(), it.group.clone()));
    if let Some((blocked, cause)) = mismatch(hangs) {
        all.retain(|it| it.group != blocked.group);
        return Some(Verdict { blocked, cause, others: all });
    }
    let waiters = all.iter().flat_map(|it| &it.waiters);
    let waiting =
        waiters.filter(|it| it.wait.duration_ns() >= MIN_WAIT_NS / 2).map(|it| it.process);
    let was_interrupted =
        hangs.ranks.values().any(|it| it.end.as_ref().and_then(signal_of) == Some(SIGINT));
    let judge = Judge { hangs, catalog, tree, waiting: waiting.collect(), was_interrupted };
    let first = |rule: &dyn Fn(&Blocked) -> Option<Cause>| {
        all.iter().enumerate().find_map(|(index, it)| Some((index, rule(it)?)))
    };
    let found = first(&|it| judge.stuck(it))
        .or_else(|| first(&|it| judge.absent(it)))
        .or_else(|| judge.first_death(&all))
        .or_else(|| judge.deadlock(&all));
    if let Some(circle) = found.is_none().then(|| judge.circle(&all)).flatten() {
        let cause = Cause::Deadlock(circle.second);
        return Some(Verdict { blocked: circle.first, cause, others: all });
    }
    let (index, cause) = found.or_else(|| first(&|it| judge.unexplained(it)))?;
    Some(Verdict { blocked: all.remove(index), cause, others: all })
}

/// The first collective in which ranks issued different things. That is a fault even if NCCL goes on.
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
    // The usual call is the one of most ranks, or else the one that has followed the last before.
    let before = series.slots.range(..sequence).next_back().and_then(|(_, calls)| calls.first());
    let before = before.map_or(series.last_signature, |call| call.signature);
    let follows = |first, second| hangs.issued.successions.contains(&(first, second));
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

struct Judge<'a> {
    hangs: &'a HangDetector,
    catalog: &'a Catalog,
    tree: &'a CallTree,
    /// The ranks that have waited for a while in any collective.
    waiting: HashSet<ProcessId>,
    /// Whether Ctrl-C ended any process.
    was_interrupted: bool,
}

impl Judge<'_> {
    fn end(&self, process: ProcessId) -> Option<&ProcessEnd> {
        self.hangs.ranks.get(&process)?.end.as_ref()
    }

    /// Whether its wait is `least_ns` or more, and twice the longest that its line has had before.
    fn is_long(&self, blocked: &Blocked, least_ns: i64) -> bool {
        let usual_ns = blocked.waiters.iter().map(|it| self.hangs.issued.usual_ns(it.node)).max();
        let least_ns = if blocked.is_set_up { least_ns.max(MIN_SET_UP_NS) } else { least_ns };
        // A kernel that ended while its process runs on was answered, by a rank that was not traced.
        let is_over = |it: &Waiter| it.has_finished && self.end(it.process).is_none();
        blocked.wait().duration_ns() >= least_ns.max(usual_ns.unwrap_or(0).saturating_mul(2))
            && !blocked.waiters.iter().all(is_over)
    }

    /// Whether a waiter crashed, as PyTorch makes it at a time-out.
    fn has_crashed(&self, blocked: &Blocked) -> bool {
        let mut ends = blocked.waiters.iter().filter_map(|it| self.end(it.process));
        ends.any(|end| is_own_end(end) && !is_clean(end))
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
        let (wait, may_come) = (blocked.wait(), !self.has_crashed(blocked));
        let is_guilty = |id: &ProcessId| {
            let Some(rank) = self.hangs.ranks.get(id) else { return true };
            let main = main_thread(self.catalog, *id);
            let last = rank.stays.last(main).map(|stay| stay.span.end_ns());
            let until_ns =
                last.filter(|_| rank.end.is_some()).unwrap_or(self.hangs.last_seen_ns(rank));
            let alive = Span::between(wait.start_ns(), until_ns.min(wait.end_ns()));
            if rank.end.is_some() && alive.duration_ns() < MIN_WAIT_NS {
                // Ctrl-C finds ranks a collective apart, and those that are ahead then wait.
                return !self.was_interrupted;
            }
            let is_at_work = rank.last_work_ns > alive.start_ns().midpoint(alive.end_ns())
                || last > Some(alive.start_ns().midpoint(alive.end_ns()))
                    && rank.stays.during(alive, main, self.tree).is_none();
            !(is_at_work && may_come) || wait.duration_ns() >= MIN_BUSY_NS
        };
        let absent = blocked.absent.iter().filter(|id| !self.waiting.contains(id));
        let guilty = Vec::from_iter(absent.copied().filter(is_guilty));
        (!guilty.is_empty()).then_some(Cause::Absent(guilty))
    }

    /// The rank that died first, by itself. A launcher then ends the others before they wait for long.
    fn first_death(&self, all: &[Blocked]) -> Option<(usize, Cause)> {
        let deaths = all.iter().enumerate().filter_map(|(index, blocked)| {
            let unfinished = blocked.waiters.iter().filter(|it| !it.has_finished);
            let ranks = blocked.absent.iter().copied().chain(unfinished.map(|it| it.process));
            let ends = ranks.filter_map(|id| self.end(id)).filter(|end| !is_stopped(end));
            // A waiter that ends is mostly a victim. One that vanishes is not, unless a rank is absent.
            let lacks_none = blocked.absent.iter().all(|id| self.waiting.contains(id));
            let ends = ends.filter(|end| {
                end.ending == Ending::Unknown && lacks_none || blocked.absent.contains(&end.process)
            });
            let end = ends.min_by_key(|end| end.time_ns)?;
            self.has_left_waiting(end, blocked).then_some((end.time_ns, index, end.process))
        });
        let (_, index, process) = deaths.min().filter(|_| !self.was_interrupted)?;
        Some((index, Cause::Absent(vec![process])))
    }

    fn has_left_waiting(&self, end: &ProcessEnd, blocked: &Blocked) -> bool {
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

    /// Two collectives that each have a rank which the other lacks.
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

    fn circle(&self, all: &[Blocked]) -> Option<Circle> {
        order::circle(self.hangs, all).filter(|Circle { first, is_certain, .. }| {
            self.is_long(first, if *is_certain { MIN_WAIT_NS } else { self.patience_ns(first) })
        })
    }

    /// How long a wait has to be if nothing shows that it cannot end.
    fn patience_ns(&self, blocked: &Blocked) -> i64 {
        if self.has_crashed(blocked) { MIN_WAIT_NS } else { MIN_UNEXPLAINED_NS }
    }

    fn unexplained(&self, blocked: &Blocked) -> Option<Cause> {
        if blocked.was_given_up {
            return self.has_crashed(blocked).then_some(Cause::Unknown);
        }
        let has_partner = blocked.waiters.len() + blocked.untraced > 1;
        let all_wait = blocked.waiters.iter().all(|it| !it.has_finished);
        let is_hung = blocked.absent.is_empty() && blocked.is_launched && has_partner && all_wait;
        (is_hung && self.is_long(blocked, self.patience_ns(blocked))).then_some(Cause::Unknown)
    }
}

/// Whether a process is known to have exited or crashed, and not to have been ended by another.
pub(super) fn is_own_end(end: &ProcessEnd) -> bool {
    end.ending != Ending::Unknown && !is_stopped(end)
}

/// The first thread of a process.
pub(super) fn main_thread(catalog: &Catalog, process: ProcessId) -> ThreadId {
    ThreadId(catalog.process(process).map_or(0, |it| it.pid))
}

/// Where a rank stayed while the others waited for it in `wait`, or else where it died.
pub(super) fn whereabouts(
    hangs: &HangDetector,
    (catalog, tree): (&Catalog, &CallTree),
    process: ProcessId,
    wait: Span,
) -> Option<Stay> {
    /// A thread that ends its process is sampled once more, within the last flush.
    const LAST_FLUSH_NS: i64 = 150_000_000;
    let (rank, main) = (hangs.ranks.get(&process)?, main_thread(catalog, process));
    let alive = Span::between(wait.start_ns(), hangs.last_seen_ns(rank).min(wait.end_ns()));
    let stay = rank.stays.during(alive, main, tree).filter(|_| alive.duration_ns() >= FLUSH_NS);
    stay.or_else(|| {
        let (last, end) = (rank.stays.last(main)?, rank.end.as_ref()?);
        (is_own_end(end) && end.time_ns - last.span.end_ns() < LAST_FLUSH_NS).then_some(last)
    })
}
