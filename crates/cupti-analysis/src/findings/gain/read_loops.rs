//! Finds loops that read one small result after another from the GPU.
//!
//! An example is `for p in parameters: total += p.norm().item()`. The fix is one operation on all
//! the values, which removes the loop's launches as well as its syncs. A replay has to know which
//! launches those are.

use std::ops::Range;

use super::recent::SlowReason;
use super::replay::{Action, Event};
use crate::FindingKind;
use crate::call_tree::Node;

/// An iteration of such a loop takes the host less than this time, and has at most [`MAX_LAUNCHES`]
/// launches.
const MAX_ITERATION_NS: f64 = 250e3;
const MAX_LAUNCHES: usize = 10;
/// If an iteration has this few launches, the fix removes those on the sync's own line, whatever
/// the rest of the loop is like.
const FEW_LAUNCHES: usize = 4;
const MIN_ITERATIONS: usize = 8;

/// The events after one sync, up to and including the next sync.
struct Iteration {
    events: Range<usize>,
    sync: Node,
    launches: usize,
    host_ns: f64,
    busy_ns: f64,
}

impl Iteration {
    fn is_small(&self) -> bool {
        self.launches <= MAX_LAUNCHES
            && self.host_ns < MAX_ITERATION_NS
            && self.busy_ns < self.host_ns / 2.0
    }
}

/// Sets `batched_with` on the events that belong to such loops.
pub(super) fn mark(events: &mut [Event]) {
    let (iterations, count) = (iterations(events), events.len());
    for run in iterations.chunk_by(|a, b| a.is_small() == b.is_small()) {
        // A loop that makes up most of the program is its main loop, whose work cannot be removed.
        let length = run[run.len() - 1].events.end - run[0].events.start;
        let is_loop = run[0].is_small() && run.len() >= MIN_ITERATIONS && length <= count / 2;
        for iteration in run {
            let is_tight =
                iteration.launches <= FEW_LAUNCHES && iteration.host_ns < MAX_ITERATION_NS;
            for event in &mut events[iteration.events.clone()] {
                event.batched_with = match event.action {
                    Action::Launch { work, .. } if is_tight && !is_loop => Some(work.node),
                    _ => (is_tight || is_loop).then_some(iteration.sync),
                };
            }
        }
    }
}

fn iterations(events: &[Event]) -> Vec<Iteration> {
    let (mut iterations, mut first) = (Vec::new(), None);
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
                    iterations.push(Iteration {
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
    iterations
}
