//! Collects NCCL's calls on the program's threads, and the kernel launches that they lead to.
//!
//! CUPTI does not report NCCL's calls. Code that can see them, as the injected library does through
//! NVTX, reports each with [`enter`] and [`leave`]. The session then records the calls, and links
//! each NCCL kernel to the calls that it carried out. With no session, nothing is kept.

use std::cell::Cell;
use std::ffi::c_char;
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cupti_records::{Name, now_ns};
use cupti_stacks::StackRef;
use cupti_sys::{CUpti_ApiCallbackSite, CUpti_CallbackData, DriverCall, DriverCallKind};

use super::Hub;
use super::callbacks::{this_thread, traces_launches};
use crate::os;

/// The most events that wait for the session's thread.
const MAX_EVENTS: usize = 1 << 18;
/// How much of a kernel's symbol tells whether it is NCCL's, and what it does.
const SYMBOL_BYTES: usize = 40;

/// A function of NCCL that a thread enters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Function {
    /// `ncclGroupStart`.
    GroupStart,
    /// `ncclGroupEnd`.
    GroupEnd,
    /// A collective, a send or a receive.
    Operation(Operation),
    /// Any other.
    Other,
}

/// The arguments of a collective, a send or a receive, as a
/// [`CollectiveCall`](cupti_records::CollectiveCall) has them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Operation {
    /// Such as `allreduce`.
    pub name: Name,
    /// NCCL's hash of the communicator.
    pub communicator: Option<u64>,
    /// The count of elements times their size.
    pub bytes: u64,
    /// The other rank of a send or a receive.
    pub peer: Option<u32>,
    /// The root of a collective that has one.
    pub root: Option<u32>,
    /// Such as `Sum`.
    pub reduction: Option<Name>,
}

/// What NCCL says of a communicator that it has made.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Membership {
    /// Its hash, unless the function returned before the communicator was ready.
    pub communicator: Option<u64>,
    /// How many ranks it has. After a split, NCCL gives the parent's.
    pub size: Option<u32>,
    /// This rank. After a split, NCCL gives the one in the parent.
    pub rank: Option<u32>,
    /// The ordinal of its device, unless it has several in this process.
    pub device: Option<u32>,
    /// The hash of the communicator that it was split from, and the key of the split.
    pub split: Option<(u64, i32)>,
}

/// The calls that NCCL launches together: one call, or all those of one outermost group.
pub(crate) type Round = u64;

/// An event for the session's thread. Events are queued in the order in which they happened.
#[derive(Debug)]
pub(crate) enum Event {
    Joined(Membership),
    Called(Called),
    /// An NCCL kernel was launched, or was captured as a graph node. `is_transfer` says whether it
    /// is the kernel for sends and receives. If it is `None`, the node may instead be one of the
    /// other nodes that NCCL created in that round.
    Kernel {
        round: Option<Round>,
        is_transfer: Option<bool>,
        place: Place,
    },
    Instantiating {
        thread: u32,
    },
    Cloned {
        thread: u32,
        node: u64,
        original: u64,
    },
    Instantiated {
        thread: u32,
        graph: usize,
    },
    Replayed {
        graph: usize,
        correlation: u32,
        time_ns: i64,
        paused: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Called {
    pub operation: Operation,
    pub round: Round,
    pub thread: u32,
    pub time_ns: i64,
    /// The stack's number, or 0.
    pub stack: u32,
    pub paused: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Launch { correlation: u32 },
    Node(u64),
}

/// The events since they were last taken.
#[derive(Debug, Default)]
pub(crate) struct Events {
    pub events: Vec<Event>,
    /// How many events were dropped because the queue was full.
    pub refused: u64,
}

/// One thread's state inside NCCL.
#[derive(Clone, Copy)]
struct ThreadState {
    /// How many of NCCL's functions it is in.
    functions: u32,
    open_groups: u32,
    /// `None` on a thread that has never called NCCL. That includes the threads that NCCL starts
    /// for a non-blocking communicator, which launch kernels on behalf of the calling thread.
    round: Option<Round>,
    /// While it launches one of NCCL's kernels, whether that is the one for sends and receives.
    launching: Option<bool>,
}

thread_local! {
    static THREAD_STATE: Cell<ThreadState> =
        const { Cell::new(ThreadState { functions: 0, open_groups: 0, round: None, launching: None }) };
}

/// The hub of the running session, if there is one, and the events for it.
static QUEUE: Mutex<(Option<&'static Hub>, Events)> =
    Mutex::new((None, Events { events: Vec::new(), refused: 0 }));
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

/// Reports that this thread enters `function`. If recording is `paused`, the call is only counted.
pub fn enter(function: Function, paused: bool) {
    static ROUNDS: AtomicU64 = AtomicU64::new(0);
    if os::is_forked() {
        return;
    }
    let mut state = THREAD_STATE.get();
    if state.functions == 0 && state.open_groups == 0 || state.round.is_none() {
        state.round = Some(ROUNDS.fetch_add(1, Relaxed));
    }
    state.functions = state.functions.saturating_add(1);
    match function {
        Function::GroupStart => state.open_groups = state.open_groups.saturating_add(1),
        Function::GroupEnd => state.open_groups = state.open_groups.saturating_sub(1),
        Function::Operation(operation) => {
            enable_graph_callbacks();
            // A graph that is captured in a pause may be replayed after it, and needs the stack.
            let stack = cupti_stacks::capture().map_or(0, StackRef::number);
            let (round, thread, time_ns) = (state.round.unwrap_or(0), this_thread(), now_ns());
            push(Event::Called(Called { operation, round, thread, time_ns, stack, paused }));
        }
        Function::Other => {}
    }
    THREAD_STATE.set(state);
}

/// Reports that this thread returns from the function that it entered last.
pub fn leave() {
    let state = THREAD_STATE.get();
    THREAD_STATE.set(ThreadState { functions: state.functions.saturating_sub(1), ..state });
}

/// Reports a new communicator. The process may get its rank from it.
pub fn join(membership: Membership) {
    if !os::is_forked() {
        push(Event::Joined(membership));
    }
}

/// Turns on the callbacks that graphs need, at the session's first call.
fn enable_graph_callbacks() {
    if !IS_IN_USE.load(Relaxed) {
        let hub = os::lock(&QUEUE).0;
        // After a failure, the kernels of graphs are recorded without their collectives.
        IS_IN_USE.store(hub.map(Hub::watch_nodes).is_some(), Relaxed);
    }
}

fn push(event: Event) {
    match &mut *os::lock(&QUEUE) {
        (None, _) => {}
        (_, Events { events, .. }) if events.len() < MAX_EVENTS => events.push(event),
        (_, Events { refused, .. }) => *refused += 1,
    }
}

/// Keeps events for the session of `hub`, or with `None` takes no more.
pub(super) fn listen(hub: Option<&'static Hub>) {
    let mut queue = os::lock(&QUEUE);
    queue.0 = hub;
    if hub.is_some() {
        queue.1 = Events::default();
    }
    IS_IN_USE.store(false, Relaxed);
    HAS_CAPTURED.store(false, Relaxed);
}

pub(crate) fn take() -> Events {
    mem::take(&mut os::lock(&QUEUE).1)
}

#[inline]
pub(super) fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// Handles the entry or exit of a kernel launch, a graph launch or a graph instantiation.
///
/// # Safety
///
/// `data` is what CUPTI passed for driver call `id`.
pub(super) unsafe fn on_call(id: u32, data: &CUpti_CallbackData, paused: bool) {
    let is_entry = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    // SAFETY: at an exit this points to the return value, which is at least a status wide.
    let succeeded = || unsafe { data.functionReturnValue.cast::<u32>().as_ref() } == Some(&0);
    let first_argument = data.functionParams.cast::<usize>();
    let (mut state, correlation) = (THREAD_STATE.get(), data.correlationId);
    match DriverCall::from_id(id).map(|call| call.kind) {
        Some(DriverCallKind::Launch) if is_entry => {
            // SAFETY: for a launch, CUPTI sets the symbol to null or to a C string.
            state.launching = unsafe { is_transfer_kernel(data.symbolName) };
            THREAD_STATE.set(state);
        }
        Some(DriverCallKind::Launch) => {
            if let Some(is_transfer) = state.launching.take() {
                THREAD_STATE.set(state);
                if succeeded() {
                    let (is_transfer, place) = (Some(is_transfer), Place::Launch { correlation });
                    push(Event::Kernel { round: state.round, is_transfer, place });
                }
            }
        }
        _ if !HAS_CAPTURED.load(Relaxed) || first_argument.is_null() => {}
        Some(DriverCallKind::GraphLaunch) if is_entry => {
            // SAFETY: the first argument of a graph's launch is its handle.
            let graph = unsafe { *first_argument };
            push(Event::Replayed { graph, correlation, time_ns: now_ns(), paused });
        }
        Some(DriverCallKind::GraphInstantiate) if is_entry => {
            push(Event::Instantiating { thread: this_thread() });
        }
        Some(DriverCallKind::GraphInstantiate) if succeeded() => {
            // SAFETY: the first argument of every instantiation points to where the driver has just
            // put the handle.
            let graph = unsafe { (*first_argument.cast::<*const usize>()).as_ref() };
            if let Some(&graph) = graph {
                push(Event::Instantiated { thread: this_thread(), graph });
            }
        }
        _ => {}
    }
}

/// Whether the kernel is NCCL's kernel for sends and receives, or `None` if it is not NCCL's at
/// all.
///
/// # Safety
///
/// `symbol` is null or a C string.
unsafe fn is_transfer_kernel(symbol: *const c_char) -> Option<bool> {
    // SAFETY: no byte past the string's end is read.
    let start = (!symbol.is_null()).then(|| unsafe {
        std::slice::from_raw_parts(symbol.cast::<u8>(), libc::strnlen(symbol, SYMBOL_BYTES))
    })?;
    let mut name = start.iter().skip_while(|it| matches!(it, b'_' | b'Z' | b'0'..=b'9'));
    let is_nccls = b"nccl".iter().all(|letter| name.next() == Some(letter));
    is_nccls.then(|| start.windows(8).any(|word| word == b"SendRecv"))
}

/// Handles a new graph node, which may be an NCCL kernel.
///
/// NCCL adds other nodes beside its kernel, and CUPTI's event does not give a node's type. The
/// kernel's node is the one that is created inside the launch call. While launch calls are not
/// traced, every node created inside NCCL is treated as a candidate.
pub(super) fn on_node(node: u64) {
    let state = THREAD_STATE.get();
    if is_in_use() && (state.launching.is_some() || state.functions > 0 && !traces_launches()) {
        HAS_CAPTURED.store(true, Relaxed);
        THREAD_STATE.set(ThreadState { launching: None, ..state });
        push(Event::Kernel {
            round: state.round,
            is_transfer: state.launching,
            place: Place::Node(node),
        });
    }
}

pub(super) fn on_clone(node: u64, original: u64) {
    if HAS_CAPTURED.load(Relaxed) {
        push(Event::Cloned { thread: this_thread(), node, original });
    }
}
