//! Finds the calls that block a thread, and blames them for the idle time that follows.
//!
//! A thread that waits 10 ms could have spent them launching ahead. So the wait is to blame for up
//! to 10 ms in which the GPU afterwards waits for the host, and for no more. That keeps the short
//! syncs of a launch-bound loop from taking the blame for its launches.

use std::collections::{BTreeMap, VecDeque};

use cupti_records::{ApiCall, CallKind, Direction, Memcpy, Name, Span, ThreadId, Work};
use foldhash::HashMap;

use super::SLOW_CALL_NS;
use crate::FindingKind;
use crate::blame::Wait;
use crate::call_tree::{Line, Node, Stacks};
use crate::findings::{Recent, SlowCall, SlowReason};
use crate::views::blocked::{Blocked, Blocker};
use crate::views::copies::Route;
use crate::views::ranges::{Place, Ranges};

/// The depth of the driver's launch queue, which is as far as the host can run ahead.
pub(crate) const QUEUE_DEPTH: u64 = 1024;
const MAX_PENDING: usize = 8192;
const MAX_EARLY_COPIES: usize = 16;
const MAX_THREADS: usize = 4096;
/// A copy up to this size takes less time than the wait for the work before it.
const MAX_READ_BYTES: u64 = 1 << 20;
/// A smaller copy to the GPU is a constant or an index, and no batch.
const MIN_UPLOAD_BYTES: u64 = 4096;

/// Whether `copy` fetches a small result, such as a loss.
pub(crate) fn is_read(copy: &Memcpy) -> bool {
    copy.direction == Direction::DeviceToHost && copy.bytes <= MAX_READ_BYTES
}

#[derive(Debug)]
struct Call {
    name: Name,
    span: Span,
    thread: ThreadId,
    place: Place,
    stack: (Node, Line),
}

/// A wait that can still be blamed.
#[derive(Debug)]
struct Debt {
    row: usize,
    call: Span,
    node: Node,
    thread: ThreadId,
    /// From here on the wait has not been blamed yet.
    from_ns: i64,
    /// The count of work after which it lapses.
    lapses: u64,
}

#[derive(Debug, Default)]
struct Thread {
    /// Only a thread that feeds the GPU can starve it.
    launches: bool,
    blocked_until_ns: i64,
    /// The stack of its last blocking call, if that was a copy.
    copied_at: Option<(u64, Node)>,
}

#[derive(Debug)]
pub(crate) struct Waits {
    pub recent: Recent<SlowCall>,
    threads: HashMap<ThreadId, Thread>,
    last_launcher: Option<ThreadId>,
    /// Copy calls by correlation. Whether one blocks depends on its copy, which is still to come.
    pending: BTreeMap<u64, Call>,
    /// Copies that came before their call, as the GPU's clock is only roughly the host's.
    early: VecDeque<Memcpy>,
    /// The syncs that their line made straight after a pending copy, by that copy's correlation.
    followers: HashMap<u64, Call>,
    /// The last copy that counted as a pageable one.
    last_pageable: Option<u64>,
    debts: VecDeque<Debt>,
    /// Launches so far. A graph's nodes take one place in the queue.
    work: u64,
    last_graph_launch: u64,
}

impl Waits {
    /// For one of so many `processes`.
    pub fn new(processes: usize) -> Self {
        Self {
            recent: Recent::new(processes),
            threads: HashMap::default(),
            last_launcher: None,
            pending: BTreeMap::new(),
            early: VecDeque::new(),
            followers: HashMap::default(),
            last_pageable: None,
            debts: VecDeque::new(),
            work: 0,
            last_graph_launch: 0,
        }
    }

    #[inline]
    pub fn observe_call(
        &mut self,
        call: &ApiCall,
        ranges: &Ranges,
        stacks: &mut Stacks,
        blocked: &mut Blocked,
    ) {
        if matches!(call.kind, CallKind::Sync | CallKind::Memory | CallKind::Copy) {
            self.may_block(call, ranges, stacks, blocked);
        } else if call.span.duration_ns() >= SLOW_CALL_NS {
            let reason = match call.kind {
                CallKind::Launch | CallKind::Set => SlowReason::Launch,
                CallKind::GraphLaunch => SlowReason::GraphLaunch,
                _ => return,
            };
            self.recent.push(SlowCall { span: call.span, reason, node: Node::default() });
        }
    }

    fn may_block(
        &mut self,
        api: &ApiCall,
        ranges: &Ranges,
        stacks: &mut Stacks,
        blocked: &mut Blocked,
    ) {
        let stack = (stacks.node(api.stack), stacks.line(api.stack));
        let thread = self.thread(api.thread);
        // A runtime call encloses the driver call that does its work.
        if api.span.start_ns() < thread.blocked_until_ns {
            return;
        }
        // PyTorch's blocking copy is two calls from one line: the copy, and a wait for its stream.
        let is_at_once = api.span.start_ns() - thread.blocked_until_ns < SLOW_CALL_NS;
        let is_same_line = |copy: &(u64, Node)| copy.1 == stack.0 && stack.0 != Node::default();
        let follows = thread.copied_at.filter(|copy| is_at_once && is_same_line(copy));
        thread.copied_at = (api.kind == CallKind::Copy).then_some((api.correlation, stack.0));
        thread.blocked_until_ns = api.span.end_ns();
        let (name, place) = (api.name.clone(), ranges.place(api.range));
        let call = Call { name, span: api.span, thread: api.thread, place, stack };
        match api.kind {
            CallKind::Sync => match follows.map(|(correlation, _)| correlation) {
                Some(copy) if self.pending.contains_key(&copy) => {
                    self.followers.insert(copy, call);
                }
                copy => self.block_after(copy, call, blocked),
            },
            CallKind::Memory => self.block(call, FindingKind::Allocations, None, blocked),
            _ => {
                let is_its_copy = |copy: &Memcpy| copy.work.origin.correlation == api.correlation;
                if let Some(early) = self.early.iter().position(is_its_copy) {
                    let copy = self.early.remove(early);
                    return self.settle(api.correlation, call, copy.as_ref(), blocked);
                }
                let replaced =
                    self.pending.insert(api.correlation, call).map(|it| (api.correlation, it));
                let oldest = (self.pending.len() > MAX_PENDING).then(|| self.pending.pop_first());
                for (correlation, call) in replaced.into_iter().chain(oldest.flatten()) {
                    self.settle(correlation, call, None, blocked);
                }
            }
        }
    }

    pub fn observe_copy(&mut self, copy: &Memcpy, blocked: &mut Blocked) {
        let correlation = copy.work.origin.correlation;
        if let Some(call) = self.pending.remove(&correlation) {
            self.settle(correlation, call, Some(copy), blocked);
        } else if correlation != 0 {
            self.early.truncate(MAX_EARLY_COPIES);
            self.early.push_front(copy.clone());
        }
    }

    /// A copy call blocks if it is synchronous, or if the driver has to stage pageable memory.
    fn settle(
        &mut self,
        correlation: u64,
        call: Call,
        copy: Option<&Memcpy>,
        blocked: &mut Blocked,
    ) {
        if let Some(copy) = copy.filter(|copy| Route::of(copy).is_pageable()) {
            // A line that reads a value needs it at once, so pinned memory would not help.
            let is_value = is_read(copy) || copy.bytes < MIN_UPLOAD_BYTES;
            let kind = if is_value && call.stack.0 != Node::default() {
                FindingKind::BlockingSyncs
            } else {
                self.last_pageable = Some(correlation);
                FindingKind::PageableCopies
            };
            self.block(call, kind, Some(copy), blocked);
        } else if !call.name.contains("Async") {
            self.block(call, FindingKind::BlockingSyncs, copy, blocked);
        }
        if let Some(sync) = self.followers.remove(&correlation) {
            self.block_after(Some(correlation), sync, blocked);
        }
    }

    /// Counts a sync. One that completes a pageable `copy` is a part of that.
    fn block_after(&mut self, copy: Option<u64>, sync: Call, blocked: &mut Blocked) {
        let is_part = copy.is_some() && copy == self.last_pageable;
        let kind = if is_part { FindingKind::PageableCopies } else { FindingKind::BlockingSyncs };
        self.block(sync, kind, None, blocked);
    }

    fn block(
        &mut self,
        call: Call,
        kind: FindingKind,
        copy: Option<&Memcpy>,
        blocked: &mut Blocked,
    ) {
        let Call { name, span, thread, place, stack: (node, line) } = call;
        let blocker = Blocker { call: name, kind, route: copy.map(Route::of), place, line };
        let row = blocked.observe(&blocker, span, copy);
        self.recent.push(SlowCall { span, reason: SlowReason::Blocks(kind), node });
        self.debts.truncate(QUEUE_DEPTH as usize);
        self.debts.push_front(Debt {
            row,
            thread,
            call: span,
            node,
            from_ns: span.start_ns(),
            lapses: self.work + QUEUE_DEPTH,
        });
    }

    fn thread(&mut self, id: ThreadId) -> &mut Thread {
        if self.threads.len() == MAX_THREADS {
            self.threads.clear();
            self.last_launcher = None;
        }
        self.threads.entry(id).or_default()
    }

    #[inline]
    pub fn observe_work(&mut self, work: &Work, is_kernel: bool) {
        let launcher = work
            .origin
            .launch
            .map(|launch| launch.thread)
            .filter(|_| is_kernel || work.graph.is_some());
        if let Some(thread) = launcher.filter(|_| launcher != self.last_launcher) {
            self.thread(thread).launches = true;
            self.last_launcher = launcher;
        }
        // Waiting before there was any work, as for a context, would have hidden nothing later on.
        if self.work == 0 {
            self.debts
                .iter_mut()
                .for_each(|debt| debt.from_ns = debt.from_ns.max(work.span.start_ns()));
        }
        let launch = work.graph.map_or(0, |_| work.origin.correlation);
        let is_known =
            launch != 0 && std::mem::replace(&mut self.last_graph_launch, launch) == launch;
        self.work += u64::from(!is_known);
    }

    /// Blames the latest waits for a gap that `launcher` ended, telling `each` which row and how
    /// much. Gives the time that no wait explains.
    #[inline]
    pub fn blame(
        &mut self,
        gap: Span,
        launcher: Option<ThreadId>,
        mut each: impl FnMut(usize, Wait),
    ) -> i64 {
        let mut left_ns = gap.duration_ns();
        let mut index = 0;
        while let Some(debt) = self.debts.get_mut(index).filter(|_| left_ns > 0) {
            let feeds_gpu = Some(debt.thread) == launcher
                || self.threads.get(&debt.thread).is_some_and(|thread| thread.launches);
            let counts = feeds_gpu && debt.lapses >= self.work;
            let blamed_ns = (debt.call.end_ns().min(gap.end_ns()) - debt.from_ns).min(left_ns);
            if counts && blamed_ns > 0 {
                each(debt.row, Wait { call: debt.call, node: debt.node, blamed_ns });
                debt.from_ns += blamed_ns;
                left_ns -= blamed_ns;
            }
            if counts && debt.from_ns < debt.call.end_ns() {
                index += 1;
            } else {
                self.debts.remove(index);
            }
        }
        left_ns
    }

    /// Counts the copy calls whose copy never came.
    pub fn finish(&mut self, blocked: &mut Blocked) {
        for (correlation, call) in std::mem::take(&mut self.pending) {
            self.settle(correlation, call, None, blocked);
        }
    }
}
