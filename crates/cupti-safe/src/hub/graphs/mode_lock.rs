//! A lock that lets CUPTI switch between tracing whole graphs and their nodes only when that is
//! safe.
//!
//! `GRAPH_TRACE` is one setting for the whole process. CUPTI crashes in two cases:
//!
//! - The setting changes while another thread is inside `cuGraphLaunch`.
//! - It is on when a graph is launched that was instantiated while it was off.
//!
//! So every graph launch and instantiation enters this lock first. It works like a reader-writer
//! lock: calls that need the same [`Mode`] can be active together, and the mode changes only while
//! no other call is active. A launch that must change the mode midway, to run its markers, enters
//! exclusively.
//!
//! Unlike an ordinary lock, every wait has a timeout, because a launch can block until another
//! thread has launched something. A call that times out goes ahead in the current mode. For
//! example:
//!
//! ```text
//! thread A  enters for Whole; its cuGraphLaunch blocks until B launches
//! thread B  wants Nodes, and waits for A to leave
//! thread B  times out after 2 ms and launches in mode Whole: one sample fewer, no deadlock
//! ```

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cupti_sys::{CUpti_ActivityKind as Kind, Error};

use super::switches::{Mode, Switches};
use crate::{GraphNodes, os};

/// The timeout when giving up loses no record. A graph launch takes less unless it blocks.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(2);
/// The timeout when giving up would lose a record.
pub(super) const LONG_WAIT: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct ModeLock {
    state: Mutex<State>,
    changed: Condvar,
    /// The low 32 bits count the single kernel launches in progress while graphs are sampled. The
    /// high 32 bits count how often [`Self::track_kernel_launches`] has reset that count.
    kernel_launches: AtomicU64,
    /// Whether single kernel launches must wait, because kernel records are off for one graph
    /// launch.
    blocks_kernel_launches: AtomicBool,
}

#[derive(Debug)]
struct State {
    switches: Switches,
    /// How many graph launches and instantiations have entered and not left.
    active_calls: u32,
    /// Whether the one active call [entered exclusively](ModeLock::try_enter_exclusive).
    is_exclusive: bool,
    tracks_kernel_launches: bool,
    waiting: VecDeque<u64>,
    next_ticket: u64,
}

impl ModeLock {
    pub(super) fn new(switches: Switches) -> Self {
        let (active_calls, is_exclusive, tracks_kernel_launches, waiting, next_ticket) =
            Default::default();
        let state = State {
            switches,
            active_calls,
            is_exclusive,
            tracks_kernel_launches,
            waiting,
            next_ticket,
        };
        let (changed, kernel_launches, blocks_kernel_launches) = Default::default();
        Self { state: state.into(), changed, kernel_launches, blocks_kernel_launches }
    }

    /// Whether graphs can still be traced whole.
    pub(super) fn may_trace_whole(&self) -> bool {
        os::lock(&self.state).switches.may_trace_whole()
    }

    /// Whether the mode can no longer change, as after [`Self::close`].
    pub(super) fn is_frozen(&self) -> bool {
        os::lock(&self.state).switches.is_frozen()
    }

    /// If `share` cannot be honored, a message that says why and what is traced instead.
    pub(super) fn fallback_message(&self, share: GraphNodes) -> Option<String> {
        os::lock(&self.state).switches.fallback_message(share)
    }

    /// Traces nodes from the next moment at which that is safe, and never whole graphs again.
    pub(super) fn disable_whole_graphs(&self) {
        os::lock(&self.state).switches.disable_whole_graphs();
    }

    /// Turns the session's records of kernels, copies or sets on or off. One thread at a time calls it.
    pub(super) fn set_kind_enabled(&self, kind: Kind, on: bool) -> Result<(), Error> {
        let mut state = os::lock(&self.state);
        if state.switches.can_change_for_launch() {
            // An exclusive launch may still need these records. It turns them off when it leaves.
            let is_deferred = state.is_exclusive && !on;
            return state.switches.set_kind_enabled(kind, on, is_deferred);
        }
        // CUPTI may wait for the GPU here, so the mutex is released to let launches proceed.
        let mut copy = state.switches.clone();
        drop(state);
        copy.set_kind_enabled(kind, on, false)
            .inspect(|()| os::lock(&self.state).switches.copy_node_kinds_from(&copy))
    }

    /// Whether [`Self::change_to`] can turn the records of nodes on or off.
    pub(super) fn can_change_records(&self) -> bool {
        os::lock(&self.state).switches.can_change_for_launch()
    }

    /// Enters for a launch, and returns the mode that the launch gets. That is [`Mode::Whole`] if
    /// `whole` is set and another mode if not, unless `timeout` runs out first. The caller must
    /// then call [`Self::leave`].
    pub(super) fn enter(&self, whole: bool, timeout: Duration) -> Mode {
        self.enter_shared(whole, timeout).switches.mode()
    }

    /// Enters for an instantiation, which needs [`Mode::Whole`]. If that times out, the new graph
    /// can never be traced whole, and so no graph is from then on.
    pub(super) fn enter_to_instantiate(&self, timeout: Duration) {
        let mut state = self.enter_shared(true, timeout);
        if state.switches.mode() != Mode::Whole {
            state.switches.disable_whole_graphs();
        }
    }

    fn enter_shared(&self, whole: bool, timeout: Duration) -> MutexGuard<'_, State> {
        let is_whole = |state: &State| state.switches.mode() == Mode::Whole;
        let mode_matches = |state: &State| {
            state.switches.is_frozen()
                || is_whole(state) == (whole && state.switches.may_trace_whole())
        };
        let mut state = self.wait(timeout, |state| {
            !state.is_exclusive && (state.active_calls == 0 || mode_matches(state))
        });
        if state.is_exclusive && timeout < LONG_WAIT {
            // Running beside an exclusive call may lose a record, so this waits longer.
            drop(state);
            state = self.wait(LONG_WAIT, |state| !state.is_exclusive);
        }
        if state.is_exclusive {
            self.restore_records(&mut state);
            state.is_exclusive = false;
        }
        if state.active_calls == 0 {
            state.switches.trace_whole(whole);
        }
        state.active_calls += 1;
        state
    }

    pub(super) fn leave(&self) {
        let mut state = os::lock(&self.state);
        if std::mem::take(&mut state.is_exclusive) {
            self.restore_records(&mut state);
        }
        state.active_calls -= 1;
        if !state.waiting.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Enters exclusively: once no other call is active, and making later calls wait until
    /// [`Self::leave`] or their own timeout. Returns `false`, without entering, after `timeout`.
    pub(super) fn try_enter_exclusive(&self, timeout: Duration) -> bool {
        let mut state = self.wait(timeout, |state| state.active_calls == 0);
        let is_free = state.active_calls == 0;
        if is_free {
            (state.active_calls, state.is_exclusive) = (1, true);
        }
        is_free
    }

    /// For the exclusive call: makes single kernel launches wait too, as [`Mode::Untraced`]
    /// requires. Returns whether the kernel launches that were in progress have finished.
    pub(super) fn block_kernel_launches(&self) -> bool {
        let state = os::lock(&self.state);
        if !(state.is_exclusive && state.tracks_kernel_launches) {
            return false;
        }
        self.blocks_kernel_launches.store(true, SeqCst);
        drop(state);
        let deadline = Instant::now() + SHORT_WAIT / 4;
        let are_under_way = || self.kernel_launches.load(SeqCst) as u32 > 0;
        while are_under_way() && Instant::now() < deadline {
            thread::yield_now();
        }
        !are_under_way()
    }

    /// For the call that entered exclusively: changes to `mode`, unless another call has timed out
    /// and entered meanwhile. Returns the previous mode and the current one.
    pub(super) fn change_to(&self, mode: Mode) -> (Mode, Mode) {
        let mut state = os::lock(&self.state);
        let before = state.switches.mode();
        match mode {
            Mode::Whole if state.active_calls == 1 => {
                self.restore_records(&mut state);
                state.switches.trace_whole(true);
            }
            Mode::Nodes if state.is_exclusive => state.switches.trace_nodes(),
            Mode::Untraced if state.is_exclusive && self.blocks_kernel_launches.load(SeqCst) => {
                state.switches.trace_no_kernels();
            }
            _ => {}
        }
        (before, state.switches.mode())
    }

    /// Enters for a single kernel launch, once kernel records are as the session wants them.
    /// Returns the value to pass to [`Self::leave_kernel`].
    #[inline]
    pub(super) fn enter_kernel(&self) -> u32 {
        let count = || (self.kernel_launches.fetch_add(1, SeqCst) >> 32) as u32;
        let resets = count();
        if !self.blocks_kernel_launches.load(SeqCst) {
            return resets;
        }
        self.leave_kernel(resets);
        let is_held = |_: &mut State| self.blocks_kernel_launches.load(SeqCst);
        let waited = self.changed.wait_timeout_while(os::lock(&self.state), SHORT_WAIT, is_held);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if self.blocks_kernel_launches.load(SeqCst) {
            self.restore_records(&mut state);
        }
        count()
    }

    #[inline]
    pub(super) fn leave_kernel(&self, resets: u32) {
        let fewer = |count: u64| ((count >> 32) as u32 == resets).then(|| count - 1);
        let _ = self.kernel_launches.fetch_update(SeqCst, SeqCst, fewer);
    }

    /// Sets whether single kernel launches call [`Self::enter_kernel`]. Pass `false` before their
    /// callbacks are disabled, and `true` after they are enabled.
    pub(super) fn track_kernel_launches(&self, expected: bool) {
        let mut state = os::lock(&self.state);
        if std::mem::replace(&mut state.tracks_kernel_launches, expected) == expected {
            return;
        }
        if self.blocks_kernel_launches.load(SeqCst) {
            self.restore_records(&mut state);
        }
        // A launch that ended while its callbacks were off was never subtracted, so the count
        // restarts.
        let reset = |count: u64| Some((count | u64::from(u32::MAX)).wrapping_add(1));
        let _ = self.kernel_launches.fetch_update(SeqCst, SeqCst, reset);
    }

    /// Turns `GRAPH_TRACE` off permanently. If a launch is still blocked it stays on, which is
    /// safe.
    pub(super) fn close(&self) {
        os::lock(&self.state).switches.end();
        let is_off = |state: &State| !state.is_exclusive && state.switches.mode() != Mode::Whole;
        let mut state = self.wait(LONG_WAIT, |state| state.active_calls == 0 || is_off(state));
        self.restore_records(&mut state);
        if state.active_calls == 0 {
            state.switches.trace_whole(false);
        }
        state.switches.freeze();
    }

    /// Waits until `is_ready`, in first-come order. Otherwise a steady stream of overlapping calls
    /// could starve a call that needs the other mode.
    fn wait(&self, timeout: Duration, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = os::lock(&self.state);
        if state.waiting.is_empty() && is_ready(&state) {
            return state;
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push_back(ticket);
        let waits = |state: &mut State| state.waiting[0] != ticket || !is_ready(state);
        let waited = self.changed.wait_timeout_while(state, timeout, waits);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|it| *it != ticket);
        self.changed.notify_all();
        state
    }

    fn restore_records(&self, state: &mut State) {
        state.switches.restore_records();
        if self.blocks_kernel_launches.swap(false, SeqCst) {
            self.changed.notify_all();
        }
    }
}
