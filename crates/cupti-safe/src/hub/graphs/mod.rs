//! Follows the program's calls on graphs, so that a [`Sampler`] can trace them whole or by node, and
//! notices the graphs that a kernel may launch.

mod choice;
mod gate;
mod marker;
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

use self::sampler::{Begun, Launch};
use self::switches::Switches;
use crate::activity::graph_run_correlation;
use crate::{GraphNodes, os};

pub(super) const GRAPH_TRACE: CUpti_ActivityKind =
    CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
/// `CU_STREAM_PER_THREAD`, which a `_ptsz` call means by a null stream.
const PER_THREAD_STREAM: CUstream = ptr::without_provenance_mut(2);

/// The session's sampler, or null. One is never freed, since a callback may still be using it, so
/// each session leaves a few hundred bytes.
static SAMPLER: AtomicPtr<Sampler> = AtomicPtr::new(ptr::null_mut());

/// Held from asking the driver until there is a sampler. An instantiation waits for it, so another
/// thread cannot start CUDA and make a graph in between. It lists every sampler, so that a leak
/// checker in the program finds none lost.
static STARTING: Mutex<Vec<&Sampler>> = Mutex::new(Vec::new());

thread_local! {
    /// The sampler whose gate this thread's call on a graph is inside.
    static INSIDE: Cell<Option<(&'static Sampler, Begun)>> = const { Cell::new(None) };
    /// The same for the launch of a single kernel.
    static LAUNCHING: Cell<Option<(&'static Sampler, u32)>> = const { Cell::new(None) };
}

/// One bit for each of the newest 2²⁴ correlation ids: whether it is of a graph launched during a
/// pause. Only the pages with such a launch take memory.
static LAUNCHED_IN_PAUSE: [AtomicU64; 1 << 18] = [const { AtomicU64::new(0) }; 1 << 18];

/// It is never cleared, since the graph may outlive the session that saw it made.
static HAS_DEVICE_GRAPHS: AtomicBool = AtomicBool::new(false);

/// Makes the sampler of a session that begins with `share`. Graphs' calls must be reaching [`on_call`].
pub(super) fn start(
    cupti: &'static Cupti,
    driver: &'static Driver,
    share: Option<GraphNodes>,
    paused: bool,
) -> &'static Sampler {
    let mut samplers = os::lock(&STARTING);
    // SAFETY: the pointer is to a live integer. The call does not start the driver, and is refused
    // in the same way inside the `cuInit` that loads an injected library.
    let obstacle = match unsafe { driver.cuDeviceGetCount(&mut 0) } {
        Err(Error::Driver { status: CUresult::CUDA_ERROR_NOT_INITIALIZED, .. }) => {
            obstacle_in(cupti.version(), share, paused)
        }
        // A graph may exist, on which CUPTI would crash.
        _ => Some("CUDA started first"),
    };
    let mut switches = Switches::new(cupti, obstacle);
    // It slows the launches of single kernels by a tenth, so it stays off until a graph needs it.
    switches.trace_whole(share == Some(GraphNodes::NONE));
    let sampler = Sampler::new(cupti, driver, switches);
    let sampler: &Sampler = Box::leak(Box::new(sampler));
    samplers.push(sampler);
    SAMPLER.store(ptr::from_ref(sampler).cast_mut(), Release);
    sampler
}

/// Why graphs are not to be switched in a session that begins with `share`, if that was asked for.
///
/// - CUPTI takes three times as long over each node of a graph that may also be traced whole, so a
///   session has such graphs only if it asks for a share or begins paused.
/// - CUPTI 12 can sample, but cannot make a pause after tracing cheaper.
/// - CUPTI 12.0 adds a kernel to each such graph, and cannot name a graph for its markers.
fn obstacle_in(version: Version, share: Option<GraphNodes>, paused: bool) -> Option<&'static str> {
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

/// Takes note of either end of a single kernel's launch, which must not meet kernel records off.
#[inline]
pub(super) fn on_kernel_launch(data: &CUpti_CallbackData) {
    let is_entry = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    let now_in = sampler().filter(|_| is_entry).map(|it| (it, it.gate.enter_kernel()));
    LAUNCHING.replace(now_in).inspect(|(it, resets)| it.gate.leave_kernel(*resets));
}

/// Takes note of either end of a graph's launch, instantiation or destruction.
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
                INSIDE.set(
                    sampler()
                        .inspect(|it| it.before_instantiation())
                        .map(|it| (it, Begun::default())),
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
    // SAFETY: as this function requires, and `after_launch` finds what this leaves in `INSIDE`.
    let begun = unsafe { sampler.before_launch(launch) };
    INSIDE.set(Some((sampler, begun)));
    // At the entry, since the run may be delivered before the exit.
    set_launched_in_pause(launch.correlation, paused || !begun.is_running);
}

/// # Safety
///
/// This thread is leaving that call.
unsafe fn after_launch(launch: Launch, is_ok: bool, paused: bool) {
    let Some((sampler, begun)) = INSIDE.take() else { return };
    // Here it is decided whether the call is recorded, and the run goes with it. A trace of every
    // node gets no whole run, though.
    if paused || sampler.share() != GraphNodes::ALL {
        set_launched_in_pause(launch.correlation, paused);
    }
    // SAFETY: as this function requires, and `begun` is from this call's entry.
    unsafe { sampler.after_launch(launch, begun, is_ok) };
}

/// # Safety
///
/// `data` is what CUPTI passed at the exit of `call`, which is an instantiation.
unsafe fn after_instantiation(call: &DriverCall, data: &CUpti_CallbackData) {
    // SAFETY: the first argument of every instantiation points to where the driver puts the handle.
    let made = unsafe {
        succeeded(data).then(|| (*data.functionParams.cast::<*const CUgraphExec>()).as_ref())
    };
    INSIDE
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
