//! Simulates part of a trace again with one thing changed, to see how long it then takes.
//!
//! The simulation has two clocks. The host's clock advances by the time that the host spent between
//! its calls, and jumps to the GPU's clock when the host waits. Work starts once it has been queued
//! and the previous work has ended. With nothing changed, this reproduces the recorded times.
//!
//! For example, a host launches 10 ms of work, waits for it, and then prepares data for 4 ms. An
//! iteration takes 14 ms. Without the wait it takes 10 ms. With the wait, but with kernels ten
//! times as fast, it takes 5 ms.

use super::fix::Fix;
use super::overhead::{ALLOCATION_SHARE, GRAPH_LAUNCH_NS, Overhead};
use super::read_loops;
use super::recent::{Launched, Role, SlowCall, SlowReason};
use crate::FindingKind;
use crate::call_tree::Node;
use crate::cycle::median;
use crate::findings::kernels::MIN_MEMBER_NS;
use crate::findings::{HELD_BACK_NS, LONG_GAP_NS};
use crate::host::QUEUE_DEPTH;

/// The time from queueing work to its start on an idle GPU, where the trace does not show it.
const LATENCY_NS: f64 = 5e3;
/// The gap between two pieces of queued work: on a stream, and in a graph.
const STREAM_GAP_NS: f64 = 1.2e3;
const GRAPH_GAP_NS: f64 = 0.4e3;
/// The GPU's clock may be this far from the host's.
const CLOCK_ERROR_NS: f64 = 2e3;
/// Two calls that are closer than this come from one operator.
const SAME_OPERATOR_NS: f64 = 50e3;
/// With this much work pending, a launch may have had to wait for room in the queue.
const FULL_QUEUE: usize = 256;
/// A call during which this much work was queued was made by a thread that does not feed the GPU.
const MAX_QUEUED_INSIDE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Launch {
        work: Launched,
        /// The least time to its start: from the end of the previous work, and from being queued.
        gap_ns: f64,
        latency_ns: f64,
        /// How long it is held back in addition to those times.
        held_ns: f64,
    },
    Call {
        call: SlowCall,
        /// The index of the last launch whose work the call waits for.
        waits_for: Option<usize>,
        /// The call's duration apart from that wait.
        own_ns: f64,
    },
    /// The host waits for all work by means that are not traced, such as a condition variable.
    UnseenWait,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    /// The host's time since the event before.
    pub host_ns: f64,
    pub action: Action,
    /// In a [loop of reads](super::read_loops): the stack whose fix removes this event's host time.
    pub batched_with: Option<Node>,
}

#[derive(Debug)]
pub(super) struct Replay {
    events: Vec<Event>,
    /// The host's usual time from one launch to the next.
    usual_ns: f64,
    /// The busy time of its work.
    pub busy_ns: f64,
}

impl Replay {
    /// Turns recorded work and slow calls into events that can be replayed. `works` must be in
    /// order of start, and not empty.
    ///
    /// The recorded times mix the host's own time with its waits for the GPU. They are separated
    /// here, so that a replay can work out the waits anew.
    pub fn new(works: &[Launched], mut calls: Vec<SlowCall>) -> Self {
        let origin_ns = works[0].queued_ns;
        let time = |time_ns: i64| time_ns.saturating_sub(origin_ns) as f64;
        let queued = running_maximum(works.iter().map(|work| time(work.queued_ns)));
        let ended = running_maximum(works.iter().map(|work| time(work.end_ns)));
        let count_until = |times: &[f64], now_ns| times.partition_point(|it| *it <= now_ns);
        let pending = |index: usize| index.saturating_sub(count_until(&ended, queued[index]));
        // While the queue is full, launches follow the GPU's speed and say nothing about the
        // host's.
        let unhindered = (1..works.len()).filter(|index| pending(*index) < FULL_QUEUE);
        let intervals = unhindered.map(|index| (queued[index] - queued[index - 1]) as i64);
        let usual_ns = median(intervals.filter(|ns| *ns > 0).collect()).unwrap_or(0) as f64;

        calls.retain(|call| call.span.end_ns() > origin_ns);
        calls.sort_by_key(|call| call.span.end_ns());
        let blocked = calls.iter().filter(|call| matches!(call.reason, SlowReason::Blocks(_)));
        let blocked_ns: f64 = blocked.map(|call| call.span.duration_ns() as f64).sum();
        let shows_waits = blocked_ns > ended[works.len() - 1] / 10.0;

        let (mut calls, mut events, mut now_ns) = (calls.into_iter().peekable(), Vec::new(), 0.0);
        let mut add = |host_ns, action| events.push(Event { host_ns, action, batched_with: None });
        for (index, &work) in works.iter().enumerate() {
            while let Some(call) = calls.next_if(|it| time(it.span.end_ns()) <= queued[index]) {
                let (start_ns, end_ns) = (time(call.span.start_ns()), time(call.span.end_ns()));
                let queued_inside = index.saturating_sub(count_until(&queued, start_ns));
                if queued_inside >= MAX_QUEUED_INSIDE || end_ns < now_ns {
                    continue;
                }
                let start_ns = start_ns.max(now_ns);
                let done = count_until(&ended, end_ns + CLOCK_ERROR_NS).min(index);
                let last = done.checked_sub(1);
                let has_waited = last.is_some_and(|last| ended[last] > start_ns);
                let is_full = index - done >= FULL_QUEUE;
                let waits = match call.reason {
                    SlowReason::Blocks(FindingKind::Allocations) => has_waited && done == index,
                    SlowReason::Blocks(_) => true,
                    SlowReason::Launch | SlowReason::GraphLaunch => is_full,
                };
                let waits_for = last.filter(|_| waits);
                let own_ns = end_ns - waits_for.map_or(start_ns, |it| ended[it].max(start_ns));
                let is_launch = !matches!(call.reason, SlowReason::Blocks(_));
                let own_ns = if is_launch && is_full { own_ns.min(usual_ns) } else { own_ns };
                add(start_ns - now_ns, Action::Call { call, waits_for, own_ns: own_ns.max(0.0) });
                now_ns = end_ns;
            }

            let start_ns = ended[index] - work.busy_ns as f64;
            let free_ns = index.checked_sub(1).map_or(start_ns, |before| ended[before]);
            let mut host_ns = (queued[index] - now_ns).max(0.0);
            let is_starved = index > 0 && queued[index] >= free_ns;
            // The trace may show almost no waits although the host does wait. A long interval
            // without launches that ends soon after the GPU has finished is taken for such a wait.
            let idle_ns = queued[index] - free_ns;
            if !shows_waits && is_starved && host_ns > 10.0 * usual_ns && idle_ns < host_ns / 4.0 {
                add(0.0, Action::UnseenWait);
                host_ns = idle_ns;
            } else if pending(index) >= 2 * FULL_QUEUE {
                host_ns = host_ns.min(usual_ns);
            }
            let (gap_ns, latency_ns) = (start_ns - free_ns, start_ns - queued[index]);
            // The time for which work is held back stays, however early the work is launched.
            let can_be_held =
                work.role != Role::GraphNode && work.fixed_by != Some(FindingKind::PageableCopies);
            let held_ns = Some(gap_ns.min(latency_ns) - LATENCY_NS)
                .filter(|ns| can_be_held && *ns >= HELD_BACK_NS as f64)
                .unwrap_or(0.0);
            let (gap_ns, latency_ns) = (gap_ns - held_ns, latency_ns - held_ns);
            let (gap_ns, latency_ns) = match latency_ns <= gap_ns + LATENCY_NS {
                true => (gap_ns.min(STREAM_GAP_NS), latency_ns),
                false => (gap_ns, LATENCY_NS),
            };
            add(host_ns, Action::Launch { work, gap_ns, latency_ns, held_ns });
            now_ns = queued[index].max(now_ns);
        }
        read_loops::mark(&mut events);
        Self { events, usual_ns, busy_ns: works.iter().map(|work| work.busy_ns as f64).sum() }
    }

    /// How long the replayed part takes with `fix` applied, and with the tracer's `overhead`
    /// removed.
    pub fn duration_ns(&self, fix: Option<&Fix>, overhead: Option<Overhead>) -> f64 {
        let covers = |kind, node| fix.is_some_and(|fix| fix.covers(kind, node));
        let batches = |node| covers(FindingKind::BlockingSyncs, node);
        let uses_graphs = fix.is_some_and(|fix| fix.kind == FindingKind::LaunchBound);
        let (mut host_ns, mut gpu_ns, mut first) = (0.0_f64, 0.0_f64, None);
        let mut ends: Vec<f64> = Vec::new();
        let (mut follows_launch, mut follows_removed_call) = (false, false);
        for event in &self.events {
            let mut between_ns = event.host_ns;
            between_ns -= overhead.map_or(0.0, |it| it.part_of(between_ns, self.usual_ns));
            match event.action {
                Action::Launch { work, mut gap_ns, latency_ns, held_ns } => {
                    let read = (work.role == Role::Read).then_some(work.node);
                    let is_batched = event.batched_with.or(read).is_some_and(batches);
                    let has_line = work.node != Node::default() || work.fixed_by.is_some();
                    if has_line && covers(FindingKind::Unfused, work.node) {
                        between_ns *= 1.0 - work.fused_share();
                    }
                    let is_captured =
                        uses_graphs && follows_launch && between_ns < LONG_GAP_NS as f64;
                    if !is_batched && !is_captured {
                        host_ns += between_ns;
                    }
                    if work.role != Role::GraphNode {
                        let oldest = ends.len().checked_sub(QUEUE_DEPTH as usize);
                        host_ns = oldest.map_or(host_ns, |oldest| host_ns.max(ends[oldest]));
                    }
                    if uses_graphs {
                        gap_ns = gap_ns.min(GRAPH_GAP_NS);
                    }
                    if !(is_batched && (read.is_some() || work.busy_ns < MIN_MEMBER_NS)) {
                        let is_faster = work.fixed_by.is_some_and(|kind| covers(kind, work.node));
                        let busy_ns = work.busy_ns - if is_faster { work.saving_ns } else { 0 };
                        let is_untraced_node = overhead.is_some() && work.role == Role::GraphNode;
                        let latency_ns = if is_untraced_node {
                            latency_ns.clamp(0.0, LATENCY_NS)
                        } else {
                            latency_ns
                        };
                        let start_ns = (gpu_ns + gap_ns).max(host_ns + latency_ns);
                        first.get_or_insert(start_ns);
                        gpu_ns = start_ns + held_ns + busy_ns as f64;
                    }
                    ends.push(gpu_ns);
                    (follows_launch, follows_removed_call) = (true, false);
                }
                Action::Call { call, waits_for, mut own_ns } => {
                    match call.reason {
                        // Removing a blocking copy also removes the sync that completes it.
                        SlowReason::Blocks(_)
                            if follows_removed_call && between_ns < SAME_OPERATOR_NS =>
                        {
                            continue;
                        }
                        SlowReason::Blocks(kind) if covers(kind, call.node) => {
                            follows_removed_call = kind == FindingKind::PageableCopies;
                            host_ns += if event.batched_with.is_some() { 0.0 } else { between_ns };
                            continue;
                        }
                        SlowReason::Launch if event.batched_with.is_some_and(batches) => continue,
                        SlowReason::Launch if uses_graphs && between_ns < LONG_GAP_NS as f64 => {
                            continue;
                        }
                        SlowReason::Blocks(kind) => {
                            follows_launch = false;
                            if kind == FindingKind::Allocations && overhead.is_some() {
                                own_ns *= 1.0 - ALLOCATION_SHARE;
                            }
                        }
                        SlowReason::GraphLaunch if overhead.is_some() => {
                            own_ns = own_ns.min(GRAPH_LAUNCH_NS);
                        }
                        SlowReason::Launch | SlowReason::GraphLaunch => {}
                    }
                    host_ns += between_ns;
                    host_ns = waits_for.map_or(host_ns, |work| host_ns.max(ends[work])) + own_ns;
                }
                Action::UnseenWait => host_ns = host_ns.max(gpu_ns),
            }
        }
        // The host may be ahead of the GPU at the start of the replay. In the long run that lead
        // makes no difference, so the slower of the two decides.
        (gpu_ns - first.unwrap_or(0.0)).max(host_ns)
    }
}

fn running_maximum(times: impl Iterator<Item = f64>) -> Vec<f64> {
    let scan = times.scan(f64::MIN, |most, time| {
        *most = time.max(*most);
        Some(*most)
    });
    scan.collect()
}
