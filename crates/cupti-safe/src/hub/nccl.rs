//! Takes note of NCCL's calls on the program's threads, and of the launches that they lead to.
//!
//! CUPTI knows nothing of NCCL. Whoever sees its calls, as the injected library does through NVTX,
//! reports each with [`enter`] and [`leave`]. The session then records them, and says of each of
//! NCCL's kernels which calls it ran. With no session, nothing is kept.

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

/// What the session's thread is told, in the order in which it happened.
#[derive(Debug)]
pub(crate) enum Event {
    Joined(Membership),
    Called(Called),
    /// One of NCCL's kernels was launched, or became a node of a graph. With no `is_transfer`, the
    /// node may as well be another that NCCL made in that round.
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
    /// How many more found no room.
    pub refused: u64,
}

/// Where one thread is in NCCL.
#[derive(Clone, Copy)]
struct Position {
    /// How many of NCCL's functions it is in.
    functions: u32,
    open_groups: u32,
    /// `None` on a thread that has never called NCCL. Those that NCCL starts for a communicator
    /// that does not block are such threads, and launch for the one that called.
    round: Option<Round>,
    /// While it launches one of NCCL's kernels, whether that is the one for sends and receives.
    launching: Option<bool>,
}

thread_local! {
    static POSITION: Cell<Position> =
        const { Cell::new(Position { functions: 0, open_groups: 0, round: None, launching: None }) };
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
    let mut at = POSITION.get();
    if at.functions == 0 && at.open_groups == 0 || at.round.is_none() {
        at.round = Some(ROUNDS.fetch_add(1, Relaxed));
    }
    at.functions = at.functions.saturating_add(1);
    match function {
        Function::GroupStart => at.open_groups = at.open_groups.saturating_add(1),
        Function::GroupEnd => at.open_groups = at.open_groups.saturating_sub(1),
        Function::Operation(operation) => {
            follow_graphs();
            // A graph that is captured in a pause may be replayed after it, and needs the stack.
            let stack = cupti_stacks::capture().map_or(0, StackRef::number);
            let (round, thread, time_ns) = (at.round.unwrap_or(0), this_thread(), now_ns());
            push(Event::Called(Called { operation, round, thread, time_ns, stack, paused }));
        }
        Function::Other => {}
    }
    POSITION.set(at);
}

/// Reports that this thread returns from the function that it entered last.
pub fn leave() {
    let at = POSITION.get();
    POSITION.set(Position { functions: at.functions.saturating_sub(1), ..at });
}

/// Reports a new communicator. The process may get its rank from it.
pub fn join(membership: Membership) {
    if !os::is_forked() {
        push(Event::Joined(membership));
    }
}

/// Turns on the callbacks that graphs need, at the session's first call.
fn follow_graphs() {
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

/// Takes note of either end of a kernel's launch, or of a graph's launch or instantiation.
///
/// # Safety
///
/// `data` is what CUPTI passed for driver call `id`.
pub(super) unsafe fn on_call(id: u32, data: &CUpti_CallbackData, paused: bool) {
    let is_entry = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    // SAFETY: at an exit this points to the return value, which is at least a status wide.
    let succeeded = || unsafe { data.functionReturnValue.cast::<u32>().as_ref() } == Some(&0);
    let first_argument = data.functionParams.cast::<usize>();
    let (mut at, correlation) = (POSITION.get(), data.correlationId);
    match DriverCall::from_id(id).map(|call| call.kind) {
        Some(DriverCallKind::Launch) if is_entry => {
            // SAFETY: for a launch, CUPTI sets the symbol to null or to a C string.
            at.launching = unsafe { is_transfer_kernel(data.symbolName) };
            POSITION.set(at);
        }
        Some(DriverCallKind::Launch) => {
            if let Some(is_transfer) = at.launching.take() {
                POSITION.set(at);
                if succeeded() {
                    let (is_transfer, place) = (Some(is_transfer), Place::Launch { correlation });
                    push(Event::Kernel { round: at.round, is_transfer, place });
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

/// `None` unless the kernel is NCCL's.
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

/// Takes note of a new node, which may be one of NCCL's kernels.
///
/// NCCL adds other nodes beside its kernel, and CUPTI's event does not tell their kinds apart. The
/// kernel's is the one made inside its launch. While launches are not traced, any of them may be.
pub(super) fn on_node(node: u64) {
    let at = POSITION.get();
    if is_in_use() && (at.launching.is_some() || at.functions > 0 && !traces_launches()) {
        HAS_CAPTURED.store(true, Relaxed);
        POSITION.set(Position { launching: None, ..at });
        push(Event::Kernel {
            round: at.round,
            is_transfer: at.launching,
            place: Place::Node(node),
        });
    }
}

pub(super) fn on_clone(node: u64, original: u64) {
    if HAS_CAPTURED.load(Relaxed) {
        push(Event::Cloned { thread: this_thread(), node, original });
    }
}
