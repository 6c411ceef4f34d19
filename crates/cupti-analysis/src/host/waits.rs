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
/// For a copy up to this size, the transfer takes less time than the wait for earlier work.
const MAX_READ_BYTES: u64 = 1 << 20;
/// A smaller copy to the GPU is taken to be a constant or an index, not a batch of data.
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

/// A blocking call whose duration has not yet all been blamed for idle time.
#[derive(Debug)]
struct BlameableWait {
    row: usize,
    call: Span,
    node: Node,
    thread: ThreadId,
    /// The part of the call before this time has already been blamed.
    unblamed_from_ns: i64,
    /// Once `launch_count` exceeds this, a full queue of work has been launched since the call. The
    /// host could not have run further ahead than that, so the call is not blamed any more.
    expires_at_launch: u64,
}

#[derive(Debug, Default)]
struct Thread {
    /// Whether the thread launches GPU work. If not, its waits cannot make the GPU idle.
    launches: bool,
    blocked_until_ns: i64,
    /// The correlation id and stack of its last blocking call, if that call was a copy.
    copied_at: Option<(u64, Node)>,
}

#[derive(Debug)]
pub(crate) struct Waits {
    pub recent: Recent<SlowCall>,
    threads: HashMap<ThreadId, Thread>,
    last_launcher: Option<ThreadId>,
    /// Copy calls whose `Memcpy` record has not arrived yet, by correlation id. Only that record
    /// shows whether the call blocks.
    pending_copy_calls: BTreeMap<u64, Call>,
    /// `Memcpy` records that arrived before their call, because the GPU's clock matches the host's
    /// only roughly.
    early_copies: VecDeque<Memcpy>,
    /// Synchronizations that directly follow a pending copy call from the same line, by the
    /// correlation id of that copy.
    syncs_after_copy: HashMap<u64, Call>,
    /// The correlation id of the last copy that was counted under `pageable_copies`.
    last_pageable: Option<u64>,
    blameable: VecDeque<BlameableWait>,
    /// The number of launches so far. All nodes of a graph launch count as one, because they take
    /// one place in the launch queue.
    launch_count: u64,
    last_graph_launch: u64,
}

impl Waits {
    /// `processes` is the number of processes in the trace, which share a memory limit.
    pub fn new(processes: usize) -> Self {
        Self {
            recent: Recent::new(processes),
            threads: HashMap::default(),
            last_launcher: None,
            pending_copy_calls: BTreeMap::new(),
            early_copies: VecDeque::new(),
            syncs_after_copy: HashMap::default(),
            last_pageable: None,
            blameable: VecDeque::new(),
            launch_count: 0,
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
            self.observe_blocking_candidate(call, ranges, stacks, blocked);
        } else if call.span.duration_ns() >= SLOW_CALL_NS {
            let reason = match call.kind {
                CallKind::Launch | CallKind::Set => SlowReason::Launch,
                CallKind::GraphLaunch => SlowReason::GraphLaunch,
                _ => return,
            };
            self.recent.push(SlowCall { span: call.span, reason, node: Node::default() });
        }
    }

    fn observe_blocking_candidate(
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
        let is_immediate = api.span.start_ns() - thread.blocked_until_ns < SLOW_CALL_NS;
        let is_same_line = |copy: &(u64, Node)| copy.1 == stack.0 && stack.0 != Node::default();
        let follows = thread.copied_at.filter(|copy| is_immediate && is_same_line(copy));
        thread.copied_at = (api.kind == CallKind::Copy).then_some((api.correlation, stack.0));
        thread.blocked_until_ns = api.span.end_ns();
        let (name, place) = (api.name.clone(), ranges.place(api.range));
        let call = Call { name, span: api.span, thread: api.thread, place, stack };
        match api.kind {
            CallKind::Sync => match follows.map(|(correlation, _)| correlation) {
                Some(copy) if self.pending_copy_calls.contains_key(&copy) => {
                    self.syncs_after_copy.insert(copy, call);
                }
                copy => self.count_sync(copy, call, blocked),
            },
            CallKind::Memory => {
                self.count_blocking_call(call, FindingKind::Allocations, None, blocked)
            }
            _ => {
                let is_its_copy = |copy: &Memcpy| copy.work.origin.correlation == api.correlation;
                if let Some(index) = self.early_copies.iter().position(is_its_copy) {
                    let copy = self.early_copies.remove(index);
                    return self.classify_copy_call(api.correlation, call, copy.as_ref(), blocked);
                }
                let replaced = self
                    .pending_copy_calls
                    .insert(api.correlation, call)
                    .map(|it| (api.correlation, it));
                let oldest = (self.pending_copy_calls.len() > MAX_PENDING)
                    .then(|| self.pending_copy_calls.pop_first());
                for (correlation, call) in replaced.into_iter().chain(oldest.flatten()) {
                    self.classify_copy_call(correlation, call, None, blocked);
                }
            }
        }
    }

    pub fn observe_copy(&mut self, copy: &Memcpy, blocked: &mut Blocked) {
        let correlation = copy.work.origin.correlation;
        if let Some(call) = self.pending_copy_calls.remove(&correlation) {
            self.classify_copy_call(correlation, call, Some(copy), blocked);
        } else if correlation != 0 {
            self.early_copies.truncate(MAX_EARLY_COPIES);
            self.early_copies.push_front(copy.clone());
        }
    }

    /// Decides whether a copy call blocked, and counts it if so. It blocks if it is synchronous, or
    /// if the driver has to stage pageable memory.
    fn classify_copy_call(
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
            self.count_blocking_call(call, kind, Some(copy), blocked);
        } else if !call.name.contains("Async") {
            self.count_blocking_call(call, FindingKind::BlockingSyncs, copy, blocked);
        }
        if let Some(sync) = self.syncs_after_copy.remove(&correlation) {
            self.count_sync(Some(correlation), sync, blocked);
        }
    }

    /// Counts a synchronization. If it completes the pageable copy whose correlation id is `copy`,
    /// it counts under `pageable_copies` too.
    fn count_sync(&mut self, copy: Option<u64>, sync: Call, blocked: &mut Blocked) {
        let is_part = copy.is_some() && copy == self.last_pageable;
        let kind = if is_part { FindingKind::PageableCopies } else { FindingKind::BlockingSyncs };
        self.count_blocking_call(sync, kind, None, blocked);
    }

    fn count_blocking_call(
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
        self.blameable.truncate(QUEUE_DEPTH as usize);
        self.blameable.push_front(BlameableWait {
            row,
            thread,
            call: span,
            node,
            unblamed_from_ns: span.start_ns(),
            expires_at_launch: self.launch_count + QUEUE_DEPTH,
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
        // A wait before the first GPU work, such as for the creation of a context, could not have
        // been used to launch ahead.
        if self.launch_count == 0 {
            self.blameable.iter_mut().for_each(|wait| {
                wait.unblamed_from_ns = wait.unblamed_from_ns.max(work.span.start_ns())
            });
        }
        let launch = work.graph.map_or(0, |_| work.origin.correlation);
        let is_known =
            launch != 0 && std::mem::replace(&mut self.last_graph_launch, launch) == launch;
        self.launch_count += u64::from(!is_known);
    }

    /// Blames recent waits for `gap`, the latest wait first. `launcher` is the thread whose launch
    /// ended the gap.
    ///
    /// Calls `each` with every blamed wait and its row in the `blocked` view. Returns the time in
    /// the gap that no wait explains.
    #[inline]
    pub fn blame(
        &mut self,
        gap: Span,
        launcher: Option<ThreadId>,
        mut each: impl FnMut(usize, Wait),
    ) -> i64 {
        let mut left_ns = gap.duration_ns();
        let mut index = 0;
        while let Some(wait) = self.blameable.get_mut(index).filter(|_| left_ns > 0) {
            let feeds_gpu = Some(wait.thread) == launcher
                || self.threads.get(&wait.thread).is_some_and(|thread| thread.launches);
            let counts = feeds_gpu && wait.expires_at_launch >= self.launch_count;
            let blamed_ns =
                (wait.call.end_ns().min(gap.end_ns()) - wait.unblamed_from_ns).min(left_ns);
            if counts && blamed_ns > 0 {
                each(wait.row, Wait { call: wait.call, node: wait.node, blamed_ns });
                wait.unblamed_from_ns += blamed_ns;
                left_ns -= blamed_ns;
            }
            if counts && wait.unblamed_from_ns < wait.call.end_ns() {
                index += 1;
            } else {
                self.blameable.remove(index);
            }
        }
        left_ns
    }

    /// Counts the copy calls whose `Memcpy` record never arrived.
    pub fn finish(&mut self, blocked: &mut Blocked) {
        for (correlation, call) in std::mem::take(&mut self.pending_copy_calls) {
            self.classify_copy_call(correlation, call, None, blocked);
        }
    }
}
