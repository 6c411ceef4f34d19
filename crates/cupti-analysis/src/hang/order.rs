//! Finds ranks that have all issued the same calls, but in orders that block each other.

use cupti_records::{CollectiveCall, ProcessId};
use foldhash::{HashMap, HashSet};

use super::HangDetector;
use super::waits::{Blocked, Waiter};

/// Collectives that each wait for a rank which is still in the next.
#[derive(Debug)]
pub(super) struct Circle {
    /// Two of them, each with only the ranks that it is the first for.
    pub first: Blocked,
    pub second: Blocked,
    /// Whether all are receives on one communicator. A small send ends in a buffer, and calls on
    /// different communicators can run side by side, so those orders need not block.
    pub is_certain: bool,
}

pub(super) fn circle(hangs: &HangDetector, all: &[Blocked]) -> Option<Circle> {
    // CUPTI holds back finished kernels too, but those came before a wait that has returned.
    let is_open = |it: &&Waiter| {
        let sync_ns = hangs.ranks.get(&it.process).map(|rank| rank.last_sync_ns);
        !it.has_finished && it.issued.is_some_and(|(_, time_ns)| Some(time_ns) >= sync_ns)
    };
    let batch = |it: &Waiter| it.issued.map(|(batch, _)| batch);
    let mut firsts = HashMap::<ProcessId, (usize, &Waiter)>::default();
    for (index, blocked) in all.iter().enumerate() {
        for waiter in blocked.waiters.iter().filter(is_open) {
            let first = firsts.entry(waiter.process).or_insert((index, waiter));
            *first = if batch(waiter) < batch(first.1) { (index, waiter) } else { *first };
        }
    }
    // The collective that holds up a rank of this one.
    let next = |index: usize| {
        all[index].waiters.iter().filter(is_open).find_map(|waiter| {
            let (earlier, first) = firsts[&waiter.process];
            (batch(first) < batch(waiter)).then_some(earlier)
        })
    };
    let mut seen = HashSet::default();
    let circle = (0..all.len()).find_map(|start| {
        let (mut path, mut index) = (Vec::new(), start);
        while seen.insert(index) {
            path.push(index);
            index = next(index)?;
        }
        Some(path.split_off(path.iter().position(|it| *it == index)?))
    })?;
    let held = |index: usize| {
        let mut blocked = all[index].clone();
        blocked.waiters.retain(|it| firsts.get(&it.process).is_some_and(|it| it.0 == index));
        blocked
    };
    let is_certain = circle.iter().map(|index| held(*index)).all(|it| {
        it.group == all[circle[0]].group
            && it.waiters.iter().all(|waiter| waiter.operation == CollectiveCall::RECEIVE)
    });
    Some(Circle { first: held(circle[0]), second: held(*circle.get(1)?), is_certain })
}
