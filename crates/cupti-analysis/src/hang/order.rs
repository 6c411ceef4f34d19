//! Finds a deadlock in which all ranks have issued the same calls, but in orders that block each
//! other.
//!
//! For example, rank 0 issues a receive from rank 1 and then a send to it, and rank 1 does the same
//! towards rank 0. No call is missing. But each send is queued behind a receive that waits for the
//! other rank's send.

use cupti_records::{CollectiveCall, ProcessId};
use foldhash::{HashMap, HashSet};

use super::HangDetector;
use super::waits::{Blocked, Waiter};

/// A cycle of collectives, each of which waits for a rank that is still in the next one.
#[derive(Debug)]
pub(super) struct Cycle {
    /// Two collectives of the cycle. Each lists only the ranks for which it is the earliest
    /// unfinished call.
    pub first: Blocked,
    pub second: Blocked,
    /// Whether all the calls are receives on one communicator, which is certain to deadlock. Other
    /// cycles need not block: a small send completes into a buffer, and calls on different
    /// communicators can run concurrently.
    pub is_certain: bool,
}

pub(super) fn cycle(hangs: &HangDetector, all: &[Blocked]) -> Option<Cycle> {
    // The records of finished kernels may be missing too, because CUPTI had not delivered them. But
    // a call that was issued before the last synchronization returned must have finished.
    let is_unfinished = |it: &&Waiter| {
        let sync_ns = hangs.ranks.get(&it.process).map(|rank| rank.last_sync_ns);
        !it.has_finished && it.issued.is_some_and(|(_, time_ns)| Some(time_ns) >= sync_ns)
    };
    let batch = |it: &Waiter| it.issued.map(|(batch, _)| batch);
    let mut firsts = HashMap::<ProcessId, (usize, &Waiter)>::default();
    for (index, blocked) in all.iter().enumerate() {
        for waiter in blocked.waiters.iter().filter(is_unfinished) {
            let first = firsts.entry(waiter.process).or_insert((index, waiter));
            *first = if batch(waiter) < batch(first.1) { (index, waiter) } else { *first };
        }
    }
    // The earlier collective in which one of this collective's ranks is still waiting.
    let next = |index: usize| {
        all[index].waiters.iter().filter(is_unfinished).find_map(|waiter| {
            let (earlier, first) = firsts[&waiter.process];
            (batch(first) < batch(waiter)).then_some(earlier)
        })
    };
    let mut seen = HashSet::default();
    let cycle = (0..all.len()).find_map(|start| {
        let (mut path, mut index) = (Vec::new(), start);
        while seen.insert(index) {
            path.push(index);
            index = next(index)?;
        }
        Some(path.split_off(path.iter().position(|it| *it == index)?))
    })?;
    let waiting_first_in = |index: usize| {
        let mut blocked = all[index].clone();
        blocked.waiters.retain(|it| firsts.get(&it.process).is_some_and(|it| it.0 == index));
        blocked
    };
    let is_certain = cycle.iter().map(|index| waiting_first_in(*index)).all(|it| {
        it.group == all[cycle[0]].group
            && it.waiters.iter().all(|waiter| waiter.operation == CollectiveCall::RECEIVE)
    });
    Some(Cycle {
        first: waiting_first_in(cycle[0]),
        second: waiting_first_in(*cycle.get(1)?),
        is_certain,
    })
}
