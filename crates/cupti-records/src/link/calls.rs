//! The recent calls of a process, by correlation id.

use std::mem;

use foldhash::HashMap;

use super::ranges::Scope;
use crate::{ApiCall, CallKind, Kind, Launch, Origin, ProcessId, Record, StackId, Unfinished};

/// Calls that queue GPU work are kept until this many newer ones are waiting too. Time does not
/// evict them, because the kernel that hangs for an hour is the one whose range matters most.
const MAX_QUEUED: usize = 1 << 18;
/// Other calls are kept apart, so that a flood of getters cannot push launches out.
const MAX_OTHERS: usize = 1 << 15;
/// How many of the newest queued calls are handed to another linker. It is more than a launch queue
/// and one of CUPTI's buffers hold.
const MAX_HANDED_OVER: usize = 1 << 14;
const OTHERS_LIFETIME_NS: i64 = 60_000_000_000;

#[derive(Debug, Default)]
pub(super) struct Calls {
    queued: Generations,
    others: Generations,
    others_since_ns: i64,
}

#[derive(Debug)]
struct Caller {
    launch: Launch,
    scope: Option<Scope>,
    stack: Option<StackId>,
    kind: CallKind,
}

impl Caller {
    fn stamp(&self, origin: &mut Origin) {
        origin.launch = Some(self.launch);
        origin.stack = origin.stack.or(self.stack);
        if let Some(scope) = &self.scope {
            origin.range = origin.range.or(Some(scope.range));
            origin.attributes = scope.attributes.clone();
        }
    }
}

/// A map that forgets its older half when told to.
#[derive(Debug, Default)]
struct Generations {
    young: HashMap<u64, Caller>,
    old: HashMap<u64, Caller>,
}

impl Generations {
    fn age(&mut self) {
        // The table stays, as growing it again would cost page faults.
        mem::swap(&mut self.old, &mut self.young);
        self.young.clear();
    }

    fn get(&self, correlation: u64) -> Option<&Caller> {
        self.young.get(&correlation).or_else(|| self.old.get(&correlation))
    }

    fn remove(&mut self, correlation: u64) {
        self.young.remove(&correlation).or_else(|| self.old.remove(&correlation));
    }
}

impl Calls {
    pub(super) fn remember(&mut self, call: &ApiCall, scope: Option<Scope>) {
        let time_ns = call.span.start_ns();
        let calls = match call.kind {
            _ if call.correlation == 0 => return,
            CallKind::Launch | CallKind::GraphLaunch | CallKind::Copy | CallKind::Set => {
                if self.queued.young.len() >= MAX_QUEUED {
                    self.queued.age();
                }
                &mut self.queued
            }
            _ => {
                let expired = time_ns - self.others_since_ns > OTHERS_LIFETIME_NS;
                if expired || self.others.young.len() >= MAX_OTHERS {
                    self.others.age();
                    self.others_since_ns = time_ns;
                }
                &mut self.others
            }
        };
        // A runtime call and the driver call inside it share an id. The outer one comes first.
        let launch = Launch { time_ns, thread: call.thread };
        let caller = Caller { launch, scope, stack: call.stack, kind: call.kind };
        calls.young.entry(call.correlation).or_insert(caller);
    }

    /// The newest calls whose work may be still to come.
    pub(super) fn awaited(&self, process: ProcessId) -> impl Iterator<Item = Unfinished> {
        let mut queued = Vec::from_iter(self.queued.old.iter().chain(&self.queued.young));
        queued.sort_unstable_by_key(|(correlation, _)| std::cmp::Reverse(**correlation));
        queued.into_iter().take(MAX_HANDED_OVER).map(move |(correlation, caller)| {
            // All that matters is whether the call is done with after one kernel.
            let kind = if caller.kind == CallKind::Launch { Kind::Kernel } else { Kind::GraphRun };
            let mut work = Unfinished::new(process, caller.launch.time_ns, kind);
            work.origin.correlation = *correlation;
            caller.stamp(&mut work.origin);
            work
        })
    }

    /// Takes back what [`awaited`](Self::awaited) gave.
    pub(super) fn expect(&mut self, work: Unfinished) {
        let Origin { correlation, launch: Some(launch), range, attributes, stack, .. } =
            work.origin
        else {
            return;
        };
        let kind = if work.kind == Kind::Kernel { CallKind::Launch } else { CallKind::GraphLaunch };
        let scope = range.map(|range| Scope { range, attributes });
        self.queued.young.insert(correlation, Caller { launch, scope, stack, kind });
    }

    /// Fills in the record's origin. Returns false if it has one whose call is not known yet.
    pub(super) fn stamp(&mut self, record: &mut Record) -> bool {
        let is_kernel = record.kind() == Kind::Kernel;
        let is_node = record.work().is_some_and(|work| work.graph.is_some());
        let is_collective_call = record.kind() == Kind::CollectiveCall;
        let Some(origin) = record.origin_mut() else { return true };
        let correlation = origin.correlation;
        if correlation == 0 || origin.launch.is_some() {
            return true;
        }
        let Some(caller) = self.queued.get(correlation).or_else(|| self.others.get(correlation))
        else {
            return false;
        };
        caller.stamp(origin);
        let is_replayed = is_node || (is_collective_call && caller.kind == CallKind::GraphLaunch);
        origin.replay_stack = caller.stack.filter(|_| is_replayed);
        // Most calls launch one kernel. Forgetting those at once keeps the map in the cache.
        if is_kernel && caller.kind == CallKind::Launch {
            self.queued.remove(correlation);
        }
        true
    }
}
