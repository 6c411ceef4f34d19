//! The recent calls of a process, by correlation id.

use std::mem;

use foldhash::HashMap;

use super::ranges::Scope;
use crate::{ApiCall, CallKind, Kind, Launch, Origin, ProcessId, Record, StackId, Unfinished};

/// A call that queues GPU work is kept until at least this many newer ones are kept too. There is no
/// timeout, because a kernel that hangs for an hour is the one whose range matters most.
const MAX_QUEUED: usize = 1 << 18;
/// Other calls are kept apart, so that a flood of getters cannot push launches out.
const MAX_OTHERS: usize = 1 << 15;
/// How many of the newest queued calls are saved for a linker that resumes the stream. This is more
/// than the driver's launch queue and one of CUPTI's buffers hold together.
const MAX_PENDING_SAVED: usize = 1 << 14;
const OTHERS_LIFETIME_NS: i64 = 60_000_000_000;

#[derive(Debug, Default)]
pub(super) struct Calls {
    queued: RecentCalls,
    others: RecentCalls,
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
    fn fill_origin(&self, origin: &mut Origin) {
        origin.launch = Some(self.launch);
        origin.stack = origin.stack.or(self.stack);
        if let Some(scope) = &self.scope {
            origin.range = origin.range.or(Some(scope.range));
            origin.attributes = scope.attributes.clone();
        }
    }
}

/// Calls by correlation id, in two maps, so that [`rotate`](Self::rotate) can drop the older ones at once.
#[derive(Debug, Default)]
struct RecentCalls {
    newer: HashMap<u64, Caller>,
    older: HashMap<u64, Caller>,
}

impl RecentCalls {
    fn rotate(&mut self) {
        // Reuse the allocation: growing a new table would cost page faults.
        mem::swap(&mut self.older, &mut self.newer);
        self.newer.clear();
    }

    fn get(&self, correlation: u64) -> Option<&Caller> {
        self.newer.get(&correlation).or_else(|| self.older.get(&correlation))
    }

    fn remove(&mut self, correlation: u64) {
        self.newer.remove(&correlation).or_else(|| self.older.remove(&correlation));
    }
}

impl Calls {
    pub(super) fn remember(&mut self, call: &ApiCall, scope: Option<Scope>) {
        let time_ns = call.span.start_ns();
        let calls = match call.kind {
            _ if call.correlation == 0 => return,
            CallKind::Launch | CallKind::GraphLaunch | CallKind::Copy | CallKind::Set => {
                if self.queued.newer.len() >= MAX_QUEUED {
                    self.queued.rotate();
                }
                &mut self.queued
            }
            _ => {
                let expired = time_ns - self.others_since_ns > OTHERS_LIFETIME_NS;
                if expired || self.others.newer.len() >= MAX_OTHERS {
                    self.others.rotate();
                    self.others_since_ns = time_ns;
                }
                &mut self.others
            }
        };
        // A runtime call and the driver call inside it share an id. The outer one comes first.
        let launch = Launch { time_ns, thread: call.thread };
        let caller = Caller { launch, scope, stack: call.stack, kind: call.kind };
        calls.newer.entry(call.correlation).or_insert(caller);
    }

    /// The newest calls whose work may be still to come.
    pub(super) fn awaited(&self, process: ProcessId) -> impl Iterator<Item = Unfinished> {
        let mut queued = Vec::from_iter(self.queued.older.iter().chain(&self.queued.newer));
        queued.sort_unstable_by_key(|(correlation, _)| std::cmp::Reverse(**correlation));
        queued.into_iter().take(MAX_PENDING_SAVED).map(move |(correlation, caller)| {
            // The kind only says whether the call can be forgotten after its first kernel.
            let kind = if caller.kind == CallKind::Launch { Kind::Kernel } else { Kind::GraphRun };
            let mut work = Unfinished::new(process, caller.launch.time_ns, kind);
            work.origin.correlation = *correlation;
            caller.fill_origin(&mut work.origin);
            work
        })
    }

    /// Restores one of the calls that [`awaited`](Self::awaited) returned.
    pub(super) fn expect(&mut self, work: Unfinished) {
        let Origin { correlation, launch: Some(launch), range, attributes, stack, .. } =
            work.origin
        else {
            return;
        };
        let kind = if work.kind == Kind::Kernel { CallKind::Launch } else { CallKind::GraphLaunch };
        let scope = range.map(|range| Scope { range, attributes });
        self.queued.newer.insert(correlation, Caller { launch, scope, stack, kind });
    }

    /// Fills in the record's origin. Returns false if it has one whose call is not known yet.
    pub(super) fn fill_origin(&mut self, record: &mut Record) -> bool {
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
        caller.fill_origin(origin);
        let is_replayed = is_node || (is_collective_call && caller.kind == CallKind::GraphLaunch);
        origin.replay_stack = caller.stack.filter(|_| is_replayed);
        // Most calls launch one kernel. Forgetting those at once keeps the map in the cache.
        if is_kernel && caller.kind == CallKind::Launch {
            self.queued.remove(correlation);
        }
        true
    }
}
