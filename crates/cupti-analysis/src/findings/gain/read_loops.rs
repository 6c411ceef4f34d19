//! Finds the loops that wait for one small result after another, such as each parameter's norm.
//!
//! Their fix is one operation on all the values, so their launches go along with their syncs.

use std::ops::Range;

use super::recent::SlowReason;
use super::replay::{Action, Event};
use crate::FindingKind;
use crate::call_tree::Node;

/// A round of such a loop takes the host no longer, and has no more launches.
const MAX_ROUND_NS: f64 = 250e3;
const MAX_LAUNCHES: usize = 10;
/// With this few launches, those of the sync's own line go whatever the rest of the loop is like.
const FEW_LAUNCHES: usize = 4;
const MIN_ROUNDS: usize = 8;

/// The events after one sync, up to and with the next.
struct Round {
    events: Range<usize>,
    sync: Node,
    launches: usize,
    host_ns: f64,
    busy_ns: f64,
}

impl Round {
    fn is_small(&self) -> bool {
        self.launches <= MAX_LAUNCHES
            && self.host_ns < MAX_ROUND_NS
            && self.busy_ns < self.host_ns / 2.0
    }
}

pub(super) fn mark(events: &mut [Event]) {
    let (rounds, count) = (rounds(events), events.len());
    for run in rounds.chunk_by(|a, b| a.is_small() == b.is_small()) {
        // A loop that is most of the program is its main loop, whose work has to stay.
        let length = run[run.len() - 1].events.end - run[0].events.start;
        let is_loop = run[0].is_small() && run.len() >= MIN_ROUNDS && length <= count / 2;
        for round in run {
            let is_tight = round.launches <= FEW_LAUNCHES && round.host_ns < MAX_ROUND_NS;
            for event in &mut events[round.events.clone()] {
                event.batched_with = match event.action {
                    Action::Launch { work, .. } if is_tight && !is_loop => Some(work.node),
                    _ => (is_tight || is_loop).then_some(round.sync),
                };
            }
        }
    }
}

fn rounds(events: &[Event]) -> Vec<Round> {
    let (mut rounds, mut first) = (Vec::new(), None);
    let (mut launches, mut host_ns, mut busy_ns) = (0, 0.0, 0.0);
    for (index, event) in events.iter().enumerate() {
        host_ns += event.host_ns;
        match event.action {
            Action::Launch { work, .. } => {
                (launches, busy_ns) = (launches + 1, busy_ns + work.busy_ns as f64)
            }
            Action::Call { call, .. }
                if call.reason == SlowReason::Blocks(FindingKind::BlockingSyncs) =>
            {
                if let Some(first) = first.replace(index + 1) {
                    rounds.push(Round {
                        events: first..index + 1,
                        sync: call.node,
                        launches,
                        host_ns,
                        busy_ns,
                    });
                }
                (launches, host_ns, busy_ns) = (0, 0.0, 0.0);
            }
            _ => {}
        }
    }
    rounds
}
