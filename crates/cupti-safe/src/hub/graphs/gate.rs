//! Switches CUPTI between whole graphs and their nodes, at moments when that cannot crash it.
//!
//! `GRAPH_TRACE` is one switch for the process. CUPTI crashes if it changes during another thread's
//! `cuGraphLaunch`, or if it is on for a graph that was instantiated while it was off. So every
//! launch and instantiation passes this gate, which changes the switch only while none is inside.
//!
//! A launch can block until another thread has launched something. So no wait here is without a
//! limit, and a call whose time is up goes on with the switch as it is.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cupti_sys::{CUpti_ActivityKind as Kind, Error};

use super::switches::{Mode, Switches};
use crate::{GraphNodes, os};

/// Longer than a graph's launch takes unless it blocks. It is the wait for what can be done without.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(2);
/// The wait for what would otherwise cost a record.
pub(super) const LONG_WAIT: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
    /// Launches of single kernels that are under way, while graphs are sampled. The upper half
    /// counts the times that the lower was [reset](Self::expect_kernels).
    kernel_launches: AtomicU64,
    /// Whether those have to wait, because kernel records are off for one graph's launch.
    holds_kernels: AtomicBool,
}

#[derive(Debug)]
struct State {
    switches: Switches,
    inside: u32,
    /// Whether the one call inside is [alone](Gate::try_alone).
    is_taken: bool,
    expects_kernels: bool,
    waiting: VecDeque<u64>,
    next_ticket: u64,
}

impl Gate {
    pub(super) fn new(switches: Switches) -> Self {
        let (inside, is_taken, expects_kernels, waiting, next_ticket) = Default::default();
        let state = State { switches, inside, is_taken, expects_kernels, waiting, next_ticket };
        let (changed, kernel_launches, holds_kernels) = Default::default();
        Self { state: state.into(), changed, kernel_launches, holds_kernels }
    }

    /// Whether graphs can still be traced whole.
    pub(super) fn may_trace_whole(&self) -> bool {
        os::lock(&self.state).switches.may_trace_whole()
    }

    /// Whether the switches stay as they are, as after [`Self::close`].
    pub(super) fn is_frozen(&self) -> bool {
        os::lock(&self.state).switches.is_frozen()
    }

    /// What is traced in place of `share`, and why, if that cannot be had.
    pub(super) fn unmet(&self, share: GraphNodes) -> Option<String> {
        os::lock(&self.state).switches.unmet(share)
    }

    /// Traces nodes from the next moment at which that is safe, and never whole graphs again.
    pub(super) fn give_up(&self) {
        os::lock(&self.state).switches.give_up();
    }

    /// Turns the session's records of kernels, copies or sets on or off. One thread at a time calls it.
    pub(super) fn want(&self, kind: Kind, on: bool) -> Result<(), Error> {
        let mut state = os::lock(&self.state);
        if state.switches.can_change_for_launch() {
            // A launch that is alone may need these records, and turns them off as it leaves.
            let is_later = state.is_taken && !on;
            return state.switches.want(kind, on, is_later);
        }
        // CUPTI may wait for the GPU here, and launches must not wait for that.
        let mut copy = state.switches.clone();
        drop(state);
        copy.want(kind, on, false)
            .inspect(|()| os::lock(&self.state).switches.take_records_from(&copy))
    }

    /// Whether [`Self::change_to`] can turn the records of nodes on or off.
    pub(super) fn can_change_records(&self) -> bool {
        os::lock(&self.state).switches.can_change_for_launch()
    }

    /// Lets a launch in, as [`Mode::Whole`] or not if that can be had within `patience`. It must be
    /// followed by [`Self::leave`].
    pub(super) fn enter(&self, whole: bool, patience: Duration) -> Mode {
        self.admit(whole, patience).switches.mode()
    }

    /// The same for an instantiation.
    pub(super) fn enter_to_instantiate(&self, patience: Duration) {
        let mut state = self.admit(true, patience);
        if state.switches.mode() != Mode::Whole {
            state.switches.give_up();
        }
    }

    fn admit(&self, whole: bool, patience: Duration) -> MutexGuard<'_, State> {
        let is_whole = |state: &State| state.switches.mode() == Mode::Whole;
        let suits = |state: &State| {
            state.switches.is_frozen()
                || is_whole(state) == (whole && state.switches.may_trace_whole())
        };
        let mut state =
            self.wait(patience, |state| !state.is_taken && (state.inside == 0 || suits(state)));
        if state.is_taken && patience < LONG_WAIT {
            // Joining that call may cost a record.
            drop(state);
            state = self.wait(LONG_WAIT, |state| !state.is_taken);
        }
        if state.is_taken {
            self.restore_records(&mut state);
            state.is_taken = false;
        }
        if state.inside == 0 {
            state.switches.trace_whole(whole);
        }
        state.inside += 1;
        state
    }

    pub(super) fn leave(&self) {
        let mut state = os::lock(&self.state);
        if std::mem::take(&mut state.is_taken) {
            self.restore_records(&mut state);
        }
        state.inside -= 1;
        if !state.waiting.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Lets a launch in with no other call inside, and keeps the others out until [`Self::leave`],
    /// for as long as they can wait. If that cannot be had within `patience`, it is not let in.
    pub(super) fn try_alone(&self, patience: Duration) -> bool {
        let mut state = self.wait(patience, |state| state.inside == 0);
        let is_free = state.inside == 0;
        if is_free {
            (state.inside, state.is_taken) = (1, true);
        }
        is_free
    }

    /// For the call that is alone: keeps single kernels out too, as [`Mode::Untraced`] needs. Says
    /// whether those under way have left.
    pub(super) fn hold_kernels(&self) -> bool {
        let state = os::lock(&self.state);
        if !(state.is_taken && state.expects_kernels) {
            return false;
        }
        self.holds_kernels.store(true, SeqCst);
        drop(state);
        let deadline = Instant::now() + SHORT_WAIT / 4;
        let are_under_way = || self.kernel_launches.load(SeqCst) as u32 > 0;
        while are_under_way() && Instant::now() < deadline {
            thread::yield_now();
        }
        !are_under_way()
    }

    /// For the call that came in alone: changes to `mode`, unless another has had to join it. Gives
    /// the mode before, and the mode now.
    pub(super) fn change_to(&self, mode: Mode) -> (Mode, Mode) {
        let mut state = os::lock(&self.state);
        let before = state.switches.mode();
        match mode {
            Mode::Whole if state.inside == 1 => {
                self.restore_records(&mut state);
                state.switches.trace_whole(true);
            }
            Mode::Nodes if state.is_taken => state.switches.trace_nodes(),
            Mode::Untraced if state.is_taken && self.holds_kernels.load(SeqCst) => {
                state.switches.trace_no_kernels();
            }
            _ => {}
        }
        (before, state.switches.mode())
    }

    /// Lets the launch of a single kernel in, with kernel records as the session wants them. Gives
    /// what [`Self::leave_kernel`] takes.
    #[inline]
    pub(super) fn enter_kernel(&self) -> u32 {
        let count = || (self.kernel_launches.fetch_add(1, SeqCst) >> 32) as u32;
        let resets = count();
        if !self.holds_kernels.load(SeqCst) {
            return resets;
        }
        self.leave_kernel(resets);
        let is_held = |_: &mut State| self.holds_kernels.load(SeqCst);
        let waited = self.changed.wait_timeout_while(os::lock(&self.state), SHORT_WAIT, is_held);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if self.holds_kernels.load(SeqCst) {
            self.restore_records(&mut state);
        }
        count()
    }

    #[inline]
    pub(super) fn leave_kernel(&self, resets: u32) {
        let fewer = |count: u64| ((count >> 32) as u32 == resets).then(|| count - 1);
        let _ = self.kernel_launches.fetch_update(SeqCst, SeqCst, fewer);
    }

    /// Says whether the launches of single kernels pass the gate: `false` before they stop doing so,
    /// and `true` after they have begun.
    pub(super) fn expect_kernels(&self, expected: bool) {
        let mut state = os::lock(&self.state);
        if std::mem::replace(&mut state.expects_kernels, expected) == expected {
            return;
        }
        if self.holds_kernels.load(SeqCst) {
            self.restore_records(&mut state);
        }
        // A launch that ended while its callbacks were off has never left.
        let reset = |count: u64| Some((count | u64::from(u32::MAX)).wrapping_add(1));
        let _ = self.kernel_launches.fetch_update(SeqCst, SeqCst, reset);
    }

    /// Turns `GRAPH_TRACE` off for good. Under a launch that blocks it stays on, which is safe.
    pub(super) fn close(&self) {
        os::lock(&self.state).switches.end();
        let is_off = |state: &State| !state.is_taken && state.switches.mode() != Mode::Whole;
        let mut state = self.wait(LONG_WAIT, |state| state.inside == 0 || is_off(state));
        self.restore_records(&mut state);
        if state.inside == 0 {
            state.switches.trace_whole(false);
        }
        state.switches.freeze();
    }

    /// Waits in line for `is_ready`, so that calls which overlap without end cannot keep out one
    /// that needs the switch changed.
    fn wait(&self, patience: Duration, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = os::lock(&self.state);
        if state.waiting.is_empty() && is_ready(&state) {
            return state;
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push_back(ticket);
        let waits = |state: &mut State| state.waiting[0] != ticket || !is_ready(state);
        let waited = self.changed.wait_timeout_while(state, patience, waits);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.waiting.retain(|it| *it != ticket);
        self.changed.notify_all();
        state
    }

    fn restore_records(&self, state: &mut State) {
        state.switches.restore_records();
        if self.holds_kernels.swap(false, SeqCst) {
            self.changed.notify_all();
        }
    }
}
