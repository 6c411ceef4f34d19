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

use cupti_sys::{CUpti_ActivityKind, Cupti, Error};

use super::{GRAPH_TRACE, KERNELS};
use crate::hub::buffers;
use crate::os;

/// Longer than a graph's launch takes unless it blocks. It is the wait for what can be done without.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(2);
/// The wait for what the trace would be worse without.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(1);

/// How CUPTI treats a graph that is launched now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// One record for the run. The graph stays as it is.
    Whole,
    /// A record for each node. CUPTI adds its timing code to the graph's kernels.
    Nodes,
    /// No record of a kernel. CUPTI takes its timing code out again.
    Untraced,
}

#[derive(Debug)]
pub(super) struct Gate {
    cupti: &'static Cupti,
    state: Mutex<State>,
    changed: Condvar,
    /// Launches of single kernels that are under way, while graphs are sampled. The upper half
    /// counts the times that the lower was [reset](Self::forget_kernel_launches).
    kernel_launches: AtomicU64,
    /// Whether those have to wait, because kernel records are off for one graph's launch.
    holds_kernels: AtomicBool,
}

#[derive(Debug)]
struct State {
    traces_whole: bool,
    /// Cleared for good once a graph may have been instantiated with `GRAPH_TRACE` off.
    may_trace_whole: bool,
    /// Whether it was the session's end that cleared that.
    was_whole_until_end: bool,
    traces_kernels: bool,
    wants_kernels: bool,
    inside: u32,
    /// Whether the one call inside is [alone](Gate::try_alone).
    is_taken: bool,
    waiting: VecDeque<u64>,
    next_ticket: u64,
}

impl Gate {
    /// Turns `GRAPH_TRACE` on. No graph may exist yet, and kernel records must be off.
    pub(super) fn open(cupti: &'static Cupti) -> Result<Self, Error> {
        set(cupti, GRAPH_TRACE, true)?;
        let state = State {
            traces_whole: true,
            may_trace_whole: true,
            was_whole_until_end: false,
            traces_kernels: false,
            wants_kernels: false,
            inside: 0,
            is_taken: false,
            waiting: VecDeque::new(),
            next_ticket: 0,
        };
        let (changed, kernel_launches, holds_kernels) = Default::default();
        Ok(Self { cupti, state: state.into(), changed, kernel_launches, holds_kernels })
    }

    /// Whether whole graphs were given up while the session ran.
    pub(super) fn has_given_up(&self) -> bool {
        let state = os::lock(&self.state);
        !state.may_trace_whole && !state.was_whole_until_end
    }

    /// Traces nodes from the next moment at which that is safe, and never whole graphs again.
    pub(super) fn give_up(&self) {
        os::lock(&self.state).may_trace_whole = false;
    }

    /// Lets a launch in, as [`Mode::Whole`] or not if that can be had within `patience`. It must be
    /// followed by [`Self::leave`].
    pub(super) fn enter(&self, whole: bool, patience: Duration) -> Mode {
        self.admit(whole, patience).mode()
    }

    /// The same for an instantiation.
    pub(super) fn enter_to_instantiate(&self, patience: Duration) {
        let mut state = self.admit(true, patience);
        state.may_trace_whole &= state.traces_whole;
    }

    fn admit(&self, whole: bool, patience: Duration) -> MutexGuard<'_, State> {
        let wanted = |state: &State| whole && state.may_trace_whole;
        let mut state = self.wait(patience, |state| {
            !state.is_taken && (state.inside == 0 || state.traces_whole == wanted(state))
        });
        if state.is_taken && !state.traces_whole {
            // Joining that call costs it its record, which is worth a longer wait.
            drop(state);
            state = self.wait(LONG_WAIT / 4, |state| !state.is_taken);
        }
        if state.is_taken {
            self.stop_holding_kernels(&mut state);
            state.is_taken = false;
        }
        if state.inside == 0 {
            let whole = wanted(&state);
            self.trace_whole(&mut state, whole);
        }
        state.inside += 1;
        state
    }

    pub(super) fn leave(&self) {
        let mut state = os::lock(&self.state);
        self.stop_holding_kernels(&mut state);
        (state.inside, state.is_taken) = (state.inside - 1, false);
        if !state.waiting.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Lets a launch in as [`Mode::Whole`], with no other launch of a graph or a kernel under way,
    /// and keeps it so until [`Self::leave`]. If that cannot be had soon, it is not let in.
    pub(super) fn try_alone(&self) -> bool {
        let mut state = self.wait(SHORT_WAIT, |state| state.inside == 0);
        if state.inside > 0 || !state.may_trace_whole {
            return false;
        }
        self.trace_whole(&mut state, true);
        (state.inside, state.is_taken) = (1, true);
        self.holds_kernels.store(true, SeqCst);
        let is_whole = state.traces_whole;
        drop(state);

        let deadline = Instant::now() + SHORT_WAIT / 4;
        let launches_kernels = || self.kernel_launches.load(SeqCst) as u32 > 0;
        while launches_kernels() && Instant::now() < deadline {
            thread::yield_now();
        }
        let is_alone = is_whole && !launches_kernels();
        if !is_alone {
            self.leave();
        }
        is_alone
    }

    /// For the call that is [alone](Self::try_alone): switches to [`Mode::Untraced`], unless another
    /// has had to join it.
    pub(super) fn stop_tracing(&self) -> Mode {
        let mut state = os::lock(&self.state);
        if state.is_taken && self.holds_kernels.load(SeqCst) {
            self.trace_whole(&mut state, false);
            if !state.traces_whole {
                // If this fails, the graph keeps its timing code, and the markers still time it.
                let _ = self.trace_kernels(&mut state, false);
            }
        }
        state.mode()
    }

    /// Undoes [`Self::stop_tracing`]. Gives the mode at the end of the launch, and whether graphs
    /// are traced whole again.
    pub(super) fn trace_again(&self) -> (Mode, bool) {
        let mut state = os::lock(&self.state);
        let mode = state.mode();
        self.stop_holding_kernels(&mut state);
        if state.inside == 1 && state.may_trace_whole {
            self.trace_whole(&mut state, true);
        }
        (mode, state.traces_whole)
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
        self.stop_holding_kernels(&mut state);
        count()
    }

    #[inline]
    pub(super) fn leave_kernel(&self, resets: u32) {
        let fewer = |count: u64| ((count >> 32) as u32 == resets).then(|| count - 1);
        let _ = self.kernel_launches.fetch_update(SeqCst, SeqCst, fewer);
    }

    /// For when the callbacks of kernels have been off: a launch that ended meanwhile never left.
    pub(super) fn forget_kernel_launches(&self) {
        let reset = |count: u64| Some((count | u64::from(u32::MAX)).wrapping_add(1));
        let _ = self.kernel_launches.fetch_update(SeqCst, SeqCst, reset);
    }

    /// Turns kernel records on or off for the session.
    pub(super) fn want_kernels(&self, on: bool) -> Result<(), Error> {
        let mut state = os::lock(&self.state);
        state.wants_kernels = on;
        self.trace_kernels(&mut state, on)
    }

    /// Turns `GRAPH_TRACE` off for good. Under a launch that blocks it stays on, which is safe.
    pub(super) fn close(&self) {
        let mut state = os::lock(&self.state);
        state.was_whole_until_end = std::mem::take(&mut state.may_trace_whole);
        drop(state);
        let mut state = self.wait(LONG_WAIT / 10, |state| state.inside == 0 || !state.traces_whole);
        if state.inside == 0 {
            self.trace_whole(&mut state, false);
        }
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

    fn stop_holding_kernels(&self, state: &mut State) {
        if self.holds_kernels.load(SeqCst) {
            if let Err(error) = self.trace_kernels(state, state.wants_kernels) {
                buffers::report_failure(&error.to_string());
            }
            self.holds_kernels.store(false, SeqCst);
            self.changed.notify_all();
        }
    }

    /// No other call may be inside. After a failure the state still says how the switch stands.
    fn trace_whole(&self, state: &mut State, on: bool) {
        if state.traces_whole != on && set(self.cupti, GRAPH_TRACE, on).is_ok() {
            state.traces_whole = on;
        }
    }

    /// CUPTI counts: a kind that is enabled twice is still on after it is disabled once.
    fn trace_kernels(&self, state: &mut State, on: bool) -> Result<(), Error> {
        if state.traces_kernels != on {
            set(self.cupti, KERNELS, on)?;
            state.traces_kernels = on;
        }
        Ok(())
    }
}

impl State {
    fn mode(&self) -> Mode {
        match (self.traces_whole, self.traces_kernels) {
            (true, _) => Mode::Whole,
            (false, true) => Mode::Nodes,
            (false, false) => Mode::Untraced,
        }
    }
}

fn set(cupti: &Cupti, kind: CUpti_ActivityKind, on: bool) -> Result<(), Error> {
    // SAFETY: the buffer callbacks are registered, and the gate keeps the rules for `GRAPH_TRACE`.
    unsafe { if on { cupti.cuptiActivityEnable(kind) } else { cupti.cuptiActivityDisable(kind) } }
}
