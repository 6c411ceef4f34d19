//! Decides, for each launch of a CUDA graph, whether CUPTI traces it whole or node by node.
//!
//! Tracing a graph whole (the activity kind `GRAPH_TRACE`) gives one record for the launch and is
//! cheap. Tracing its nodes gives a record for each kernel and costs far more. A session can
//! therefore sample: it traces the nodes of some launches, and the others whole.
//!
//! | module | job |
//! | --- | --- |
//! | this one | receives CUPTI's callbacks for graph calls, and passes them to the [`Sampler`] |
//! | [`schedule`] | picks the launches that are samples |
//! | [`choice`] | picks how to trace each launch, including the two cleanup launches after a sample |
//! | [`sampler`] | carries out that choice around the program's `cuGraphLaunch` |
//! | [`mode_lock`] | makes sure that CUPTI's mode changes only when that cannot crash it |
//! | [`switches`] | turns the activity kinds on and off |
//! | [`marker`] | times the launches for which CUPTI has no usable times |
//!
//! With a share of 0%, the remaining cost is CUPTI's own time in each launch call. These were tried
//! and did not lower it: pinned activity buffers, buffers that all threads share, running with no
//! callback subscriber, and enabling fewer activity kinds.
//!
//! This module also detects graphs that can be launched from the device, which CUPTI does not
//! trace.

mod choice;
mod marker;
mod mode_lock;
mod sampler;
mod schedule;
mod switches;

use std::cell::Cell;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

pub(super) use choice::Phase;
use cupti_sys::{
    CUgraphExec, CUgraphInstantiate_flags, CUpti_ActivityKind, CUpti_ApiCallbackSite,
    CUpti_CallbackData, CUresult, CUstream, Cupti, Driver, DriverCall, DriverCallKind, Error,
    Version, cuGraphInstantiateWithFlags_params, cuGraphInstantiateWithParams_params,
    cuGraphLaunch_params,
};
pub(super) use marker::is_own_call;
pub(crate) use marker::own_calls;
pub(crate) use sampler::{Event, Sampler};
pub(super) use switches::NODE_KINDS;

use self::sampler::{Launch, LaunchInProgress};
use self::switches::Switches;
use crate::activity::graph_run_correlation;
use crate::{GraphNodes, os};

pub(super) const GRAPH_TRACE: CUpti_ActivityKind =
    CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
/// `CU_STREAM_PER_THREAD`, which a `_ptsz` call means by a null stream.
const PER_THREAD_STREAM: CUstream = ptr::without_provenance_mut(2);

/// The session's sampler, or null. A sampler is never freed, because a callback may still be using
/// it, so each session leaks a few hundred bytes.
static SAMPLER: AtomicPtr<Sampler> = AtomicPtr::new(ptr::null_mut());

/// [`start`] holds this lock from checking that CUDA is not yet initialized until the sampler
/// exists. A graph instantiation waits for the lock, so no other thread can start CUDA and create a
/// graph in between. The list keeps every sampler reachable, so that a leak checker does not report
/// them.
static STARTING: Mutex<Vec<&Sampler>> = Mutex::new(Vec::new());

thread_local! {
    /// Set between the entry and exit callbacks of this thread's graph launch or instantiation: the
    /// sampler whose mode lock the call has entered.
    static GRAPH_CALL_IN_PROGRESS: Cell<Option<(&'static Sampler, LaunchInProgress)>> = const { Cell::new(None) };
    /// The same for the launch of a single kernel.
    static KERNEL_LAUNCH_IN_PROGRESS: Cell<Option<(&'static Sampler, u32)>> = const { Cell::new(None) };
}

/// One bit for each of the newest 2²⁴ correlation ids: whether it is of a graph launched during a
/// pause. Only the pages with such a launch take memory.
static LAUNCHED_IN_PAUSE: [AtomicU64; 1 << 18] = [const { AtomicU64::new(0) }; 1 << 18];

/// It is never cleared, since the graph may outlive the session that saw it made.
static HAS_DEVICE_GRAPHS: AtomicBool = AtomicBool::new(false);

/// Creates the sampler for a session that begins with `share`. The callbacks for graph calls must
/// already be enabled and routed to [`on_call`].
pub(super) fn start(
    cupti: &'static Cupti,
    driver: &'static Driver,
    share: Option<GraphNodes>,
    paused: bool,
) -> &'static Sampler {
    let mut samplers = os::lock(&STARTING);
    // SAFETY: the pointer is to a live integer. The call does not start the driver, and is refused
    // in the same way inside the `cuInit` that loads an injected library.
    let unsupported_reason = match unsafe { driver.cuDeviceGetCount(&mut 0) } {
        Err(Error::Driver { status: CUresult::CUDA_ERROR_NOT_INITIALIZED, .. }) => {
            why_not_whole_graphs(cupti.version(), share, paused)
        }
        // A graph may exist, on which CUPTI would crash.
        _ => Some("CUDA started first"),
    };
    let mut switches = Switches::new(cupti, unsupported_reason);
    // `GRAPH_TRACE` slows single kernel launches by a tenth, so it stays off until a graph needs
    // it.
    switches.trace_whole(share == Some(GraphNodes::NONE));
    let sampler = Sampler::new(cupti, driver, switches);
    let sampler: &Sampler = Box::leak(Box::new(sampler));
    samplers.push(sampler);
    SAMPLER.store(ptr::from_ref(sampler).cast_mut(), Release);
    sampler
}

/// The reason why a session that begins with `share` will never trace graphs whole, if there is
/// one.
///
/// - CUPTI takes three times as long over each node of a graph that may also be traced whole. So a
///   session prepares graphs for both modes only if it asks for a share or begins paused.
/// - CUPTI 12 can sample, but cannot lower the cost of a graph during a pause once its nodes have
///   been traced.
/// - CUPTI 12.0 adds a kernel to each such graph, and cannot give the graph id that markers need.
fn why_not_whole_graphs(
    version: Version,
    share: Option<GraphNodes>,
    paused: bool,
) -> Option<&'static str> {
    match share {
        Some(GraphNodes::NONE) => None,
        _ if version < Version::new(12, 4) => Some("sampling them needs CUPTI 12.4"),
        Some(_) => None,
        None if paused && version >= Version::new(13, 0) => None,
        None => Some("the recording began without a share of graph nodes"),
    }
}

/// Ends what [`start`] began.
pub(super) fn stop() {
    sampler().inspect(|sampler| sampler.close());
    SAMPLER.store(ptr::null_mut(), Release);
}

#[inline]
fn sampler() -> Option<&'static Sampler> {
    // SAFETY: it is null, or a sampler that is never freed.
    unsafe { SAMPLER.load(Acquire).as_ref() }
}

/// Whether a session has seen this process make a graph that a kernel may launch.
pub(crate) fn has_device_graphs() -> bool {
    HAS_DEVICE_GRAPHS.load(Relaxed)
}

/// Whether an activity struct is the run of a graph that was launched during a pause.
#[inline]
pub(super) fn was_launched_in_pause(record: &[u8]) -> bool {
    graph_run_correlation(record)
        .map(pause_bit)
        .is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
}

fn pause_bit(correlation: u32) -> (&'static AtomicU64, u64) {
    let word = correlation as usize / 64 % LAUNCHED_IN_PAUSE.len();
    (&LAUNCHED_IN_PAUSE[word], 1 << (correlation % 64))
}

fn set_launched_in_pause(correlation: u32, paused: bool) {
    let (word, bit) = pause_bit(correlation);
    if (word.load(Relaxed) & bit != 0) != paused {
        word.fetch_xor(bit, Relaxed);
    }
}

/// Handles the entry or exit of a single kernel launch. The launch must not happen while kernel
/// records are turned off for another thread's graph.
#[inline]
pub(super) fn on_kernel_launch(data: &CUpti_CallbackData) {
    let is_entry = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    let now_in = sampler().filter(|_| is_entry).map(|it| (it, it.mode_lock.enter_kernel()));
    KERNEL_LAUNCH_IN_PROGRESS
        .replace(now_in)
        .inspect(|(it, resets)| it.mode_lock.leave_kernel(*resets));
}

/// Handles the entry or exit of a graph launch, instantiation or destruction.
///
/// # Safety
///
/// `data` is what CUPTI passed for driver call `id`.
pub(super) unsafe fn on_call(id: u32, data: &CUpti_CallbackData, paused: bool) {
    let Some(call) = DriverCall::from_id(id).filter(|_| !data.functionParams.is_null()) else {
        return;
    };
    let is_entry = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    // SAFETY: as this function requires. The first argument of a destruction is the graph.
    unsafe {
        match call.kind {
            DriverCallKind::GraphLaunch if is_entry => before_launch(launch_of(call, data), paused),
            DriverCallKind::GraphLaunch => {
                after_launch(launch_of(call, data), succeeded(data), paused)
            }
            DriverCallKind::GraphInstantiate if is_entry => {
                drop(os::lock(&STARTING));
                GRAPH_CALL_IN_PROGRESS.set(
                    sampler()
                        .inspect(|it| it.before_instantiation())
                        .map(|it| (it, LaunchInProgress::default())),
                );
            }
            DriverCallKind::GraphInstantiate => after_instantiation(call, data),
            DriverCallKind::GraphDestroy if is_entry => {
                sampler().inspect(|it| it.before_destruction(*data.functionParams.cast()));
            }
            _ => {}
        }
    }
}

/// # Safety
///
/// This thread is entering that call.
unsafe fn before_launch(launch: Launch, paused: bool) {
    let Some(sampler) = sampler() else { return };
    // SAFETY: as this function requires, and `after_launch` finds what this leaves in
    // `GRAPH_CALL_IN_PROGRESS`.
    let in_progress = unsafe { sampler.before_launch(launch) };
    GRAPH_CALL_IN_PROGRESS.set(Some((sampler, in_progress)));
    // This is set at the entry, because CUPTI may deliver the run's record before the exit.
    set_launched_in_pause(launch.correlation, paused || !in_progress.is_running);
}

/// # Safety
///
/// This thread is leaving that call.
unsafe fn after_launch(launch: Launch, is_ok: bool, paused: bool) {
    let Some((sampler, in_progress)) = GRAPH_CALL_IN_PROGRESS.take() else { return };
    // The exit decides whether the call is recorded, and the run's record must be kept or dropped
    // with it. The exception is a session that traces every node, which must not get a whole run.
    if paused || sampler.share() != GraphNodes::ALL {
        set_launched_in_pause(launch.correlation, paused);
    }
    // SAFETY: as this function requires, and `in_progress` is from this call's entry.
    unsafe { sampler.after_launch(launch, in_progress, is_ok) };
}

/// # Safety
///
/// `data` is what CUPTI passed at the exit of `call`, which is an instantiation.
unsafe fn after_instantiation(call: &DriverCall, data: &CUpti_CallbackData) {
    // SAFETY: the first argument of every instantiation points to where the driver puts the handle.
    let made = unsafe {
        succeeded(data).then(|| (*data.functionParams.cast::<*const CUgraphExec>()).as_ref())
    };
    GRAPH_CALL_IN_PROGRESS
        .take()
        .inspect(|(sampler, _)| sampler.after_instantiation(made.flatten().copied(), data.context));
    let device_launch = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
    // SAFETY: as this function requires, and the call has succeeded.
    let flags = made.and_then(|_| unsafe { instantiated_with(call, data) });
    if flags.is_some_and(|flags| flags & u64::from(device_launch.0) != 0) {
        HAS_DEVICE_GRAPHS.store(true, Relaxed);
    }
}

/// # Safety
///
/// `data` is what CUPTI passed for `call`, which is a graph's launch, and it has arguments.
unsafe fn launch_of(call: &DriverCall, data: &CUpti_CallbackData) -> Launch {
    // SAFETY: the arguments are the struct of that call, which its `_ptsz` variant shares.
    let cuGraphLaunch_params { hGraph: graph, hStream: stream } =
        unsafe { *data.functionParams.cast() };
    let is_per_thread = stream.is_null() && call.name.ends_with("_ptsz");
    let stream = if is_per_thread { PER_THREAD_STREAM } else { stream };
    Launch { graph, stream, context: data.context, correlation: data.correlationId }
}

/// # Safety
///
/// `data` is what CUPTI passed at the exit of a driver call.
unsafe fn succeeded(data: &CUpti_CallbackData) -> bool {
    // SAFETY: at an exit this is null or points to the status.
    unsafe { data.functionReturnValue.cast::<CUresult>().as_ref() == Some(&CUresult::CUDA_SUCCESS) }
}

/// The flags of an instantiation that has some.
///
/// # Safety
///
/// `data` is what CUPTI passed at the exit of `call`, which has succeeded.
unsafe fn instantiated_with(call: &DriverCall, data: &CUpti_CallbackData) -> Option<u64> {
    // SAFETY: the arguments are the struct of that call, which its `_ptsz` variant shares. The
    // driver has accepted them, so what they point to is valid.
    unsafe {
        let arguments = data.functionParams;
        match call.name.trim_end_matches("_ptsz") {
            "cuGraphInstantiateWithFlags" => {
                Some(arguments.cast::<cuGraphInstantiateWithFlags_params>().as_ref()?.flags)
            }
            "cuGraphInstantiateWithParams" => {
                let arguments = arguments.cast::<cuGraphInstantiateWithParams_params>().as_ref()?;
                Some(arguments.instantiateParams.as_ref()?.flags)
            }
            _ => None,
        }
    }
}
