//! The subscriber's callback. It runs twice for every traced call, on the program's threads, so
//! all it does is read the clock and the stack, and queue a few numbers.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use cupti_records::{ThreadId, ThreadQueue, now_ns};
use cupti_stacks::StackRef;
use cupti_sys::{
    CUcontext, CUpti_ApiCallbackSite, CUpti_CallbackData, CUpti_CallbackDomain as Domain,
    CUpti_CallbackIdResource, CUpti_ResourceData, CUpti_StateData, CUstream, Cupti, DriverCall,
    DriverCallKind, cuCtxSynchronize_v2_params, cuCtxWaitEvent_params, cuEventSynchronize_params,
    cuGreenCtxWaitEvent_params, cuStreamSynchronize_params, cuStreamWaitEvent_params,
};

use super::{buffers, graphs, listener, nccl, nodes};
use crate::activity::{RawCall, Waited};
use crate::os;

/// Calls that have returned and wait for the session's thread. It holds one second of calls at the
/// highest rate that a host can make them.
static CALLS: LazyLock<ThreadQueue<RawCall>> = LazyLock::new(|| ThreadQueue::new(1 << 19));

/// For each call in [`DriverCall::ALL`], by callback id: the flags below, which say who handles it.
static ROUTES: [AtomicU8; ROUTE_COUNT] = [const { AtomicU8::new(0) }; ROUTE_COUNT];
const ROUTE_COUNT: usize = DriverCall::ALL[DriverCall::ALL.len() - 1].id as usize + 1;
const TRACED: u8 = 1;
const HAS_LISTENER: u8 = 2;
const WAITS: u8 = 4;
const GRAPH: u8 = 8;
const PAUSED: u8 = 16;
const LAUNCH: u8 = 32;
const TAKES_MODE_LOCK: u8 = 64;
static TRACE_UNLISTED: AtomicBool = AtomicBool::new(false);

/// Which handlers a driver call goes to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    /// The session records it.
    pub traced: bool,
    /// A listener wants it.
    pub has_listener: bool,
    /// It goes to [`graphs::on_call`].
    pub graph: bool,
    /// It goes to [`graphs::on_kernel_launch`].
    pub takes_mode_lock: bool,
    /// Whether recording is off.
    pub paused: bool,
}

pub(super) fn route(
    call: &DriverCall,
    Route { traced, has_listener, graph, takes_mode_lock, paused }: Route,
) {
    let waits = traced && Waited::kind_of(call.kind).is_some();
    let launch = traced && call.kind == DriverCallKind::Launch;
    let bits = [
        (TRACED, traced),
        (HAS_LISTENER, has_listener),
        (WAITS, waits),
        (GRAPH, graph),
        (PAUSED, paused),
        (LAUNCH, launch),
        (TAKES_MODE_LOCK, takes_mode_lock),
    ];
    ROUTES[call.id as usize].store(bits.iter().map(|&(bit, on)| bit * u8::from(on)).sum(), Relaxed);
}

pub(super) fn traces_launches() -> bool {
    let mut launches = DriverCall::ALL.iter().filter(|call| call.kind == DriverCallKind::Launch);
    launches.any(|call| ROUTES[call.id as usize].load(Relaxed) & LAUNCH != 0)
}

pub(super) fn trace_unlisted_calls(traced: bool) {
    TRACE_UNLISTED.store(traced, Relaxed);
}

/// Takes the calls that have returned, and says how many more did not fit.
pub(crate) fn drain_calls(take: impl FnMut(RawCall)) -> u64 {
    CALLS.drain(take)
}

/// # Safety
///
/// `cupti` is a `&'static Cupti`, and `data` is the struct that CUPTI documents for `domain`.
pub(super) unsafe extern "C" fn on_callback(
    cupti: *mut c_void,
    domain: Domain,
    id: u32,
    data: *const c_void,
) {
    if graphs::is_own_call() && domain != Domain::CUPTI_CB_DOMAIN_STATE {
        return;
    }
    // SAFETY: by this function's contract, each cast is to the type that the pointer has.
    os::run_callback(|| unsafe {
        let cupti = &*cupti.cast::<Cupti>();
        match domain {
            Domain::CUPTI_CB_DOMAIN_DRIVER_API => {
                let listed = ROUTES.get(id as usize).map_or(0, |route| route.load(Relaxed));
                let route = listed | (TRACED * u8::from(TRACE_UNLISTED.load(Relaxed)));
                on_call(cupti, false, id, route, &*data.cast());
            }
            Domain::CUPTI_CB_DOMAIN_RUNTIME_API => on_call(cupti, true, id, TRACED, &*data.cast()),
            Domain::CUPTI_CB_DOMAIN_RESOURCE => {
                let event = CUpti_CallbackIdResource(id);
                match data.cast::<CUpti_ResourceData>().as_ref() {
                    Some(data) if nodes::EVENTS.contains(&event) => {
                        _ = nodes::on_event(cupti, event, data)
                    }
                    data => listener::on_resource(event, data),
                }
            }
            Domain::CUPTI_CB_DOMAIN_STATE => {
                let message =
                    (*data.cast::<CUpti_StateData>()).__bindgen_anon_1.notification.message;
                let message =
                    if message.is_null() { c"no reason" } else { CStr::from_ptr(message) };
                buffers::report_failure(&format!("CUPTI shut down: {}", message.to_string_lossy()));
            }
            _ => {}
        }
    });
}

/// # Safety
///
/// `data` is what CUPTI passed for call `id` of the runtime or the driver.
#[inline]
unsafe fn on_call(cupti: &Cupti, runtime: bool, id: u32, route: u8, data: &CUpti_CallbackData) {
    // The sampler's work before a graph launch counts as part of the call's duration, so the clock
    // is read first.
    let mut entered_ns = None;
    if route & TAKES_MODE_LOCK != 0 {
        graphs::on_kernel_launch(data);
    }
    if route & GRAPH != 0 {
        entered_ns = Some(now_ns());
        // SAFETY: as this function requires.
        unsafe { graphs::on_call(id, data, route & PAUSED != 0) };
    }
    if route & (LAUNCH | GRAPH) != 0 && nccl::is_in_use() {
        // SAFETY: as this function requires.
        unsafe { nccl::on_call(id, data, route & PAUSED != 0) };
    }
    // SAFETY: CUPTI keeps one word for us from a call's entry to its exit.
    let slot = unsafe { data.correlationData.as_mut() };
    if data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER {
        if route & HAS_LISTENER != 0 {
            // SAFETY: as this function requires.
            unsafe { listener::on_call(id, data) };
        }
        if let Some(slot) = slot {
            *slot = entered_ns.unwrap_or_else(now_ns) as u64;
        }
        return;
    }
    if route & TRACED != 0 {
        // SAFETY: at an exit this points to the return value, which is at least a status wide.
        let result = unsafe { data.functionReturnValue.cast::<u32>().as_ref() }.map_or(0, |it| *it);
        // SAFETY: as this function requires. The handles are valid, since the call succeeded.
        let waited =
            (route & WAITS != 0 && result == 0).then(|| unsafe { waited(cupti, id, data) });
        let (start_ns, thread) = (slot.map_or(0, |slot| *slot as i64), this_thread());
        let stack = cupti_stacks::capture().map_or(0, StackRef::number);
        CALLS.push(|| RawCall {
            start_ns,
            end_ns: now_ns(),
            thread,
            id: id as u16,
            runtime,
            correlation: data.correlationId,
            result,
            waited: waited.unwrap_or_default(),
            stack,
        });
    }
    if route & HAS_LISTENER != 0 {
        // SAFETY: as this function requires.
        unsafe { listener::on_call(id, data) };
    }
}

/// What a synchronizing call waited for. Reading that from its arguments is all but free, whereas
/// CUPTI's own synchronization records slow every call of the program.
///
/// # Safety
///
/// `data` is what CUPTI passed for driver call `id`, which has succeeded.
#[cold]
unsafe fn waited(cupti: &Cupti, id: u32, data: &CUpti_CallbackData) -> Waited {
    let mut waited = Waited { context: data.contextUid, ..Waited::default() };
    let Some(call) = DriverCall::from_id(id).filter(|_| !data.functionParams.is_null()) else {
        return waited;
    };
    let context_id = |context: CUcontext| {
        let mut id = data.contextUid;
        if !context.is_null() {
            // SAFETY: the call has just used this context, and `id` is a live integer.
            let _ = unsafe { cupti.cuptiGetContextId(context, &mut id) };
        }
        id
    };
    let stream_id = |stream: CUstream| {
        let (mut id, per_thread) = (0, call.name.ends_with("_ptsz").into());
        // SAFETY: the call has just used this stream, and `id` is a live integer.
        let _ = unsafe { cupti.cuptiGetStreamIdEx(data.context, stream, per_thread, &mut id) };
        id
    };
    // SAFETY: the arguments are the struct of that call, which its `_ptsz` variant shares.
    unsafe {
        match call.kind {
            DriverCallKind::StreamSynchronize => {
                waited.stream =
                    stream_id((*data.functionParams.cast::<cuStreamSynchronize_params>()).hStream);
            }
            DriverCallKind::EventSynchronize => {
                waited.event =
                    (*data.functionParams.cast::<cuEventSynchronize_params>()).hEvent as u64;
            }
            DriverCallKind::StreamWait => {
                let params = &*data.functionParams.cast::<cuStreamWaitEvent_params>();
                (waited.stream, waited.event) = (stream_id(params.hStream), params.hEvent as u64);
            }
            DriverCallKind::ContextSynchronize if call.name.ends_with("_v2") => {
                let context = (*data.functionParams.cast::<cuCtxSynchronize_v2_params>()).ctx;
                waited.context = context_id(context);
            }
            DriverCallKind::ContextWait if call.name.starts_with("cuGreen") => {
                let params = &*data.functionParams.cast::<cuGreenCtxWaitEvent_params>();
                // CUPTI gives no id for a green context's handle.
                (waited.context, waited.event) = (0, params.hEvent as u64);
            }
            DriverCallKind::ContextWait => {
                let params = &*data.functionParams.cast::<cuCtxWaitEvent_params>();
                (waited.context, waited.event) = (context_id(params.hCtx), params.hEvent as u64);
            }
            _ => {}
        }
    }
    waited
}

#[inline]
pub(super) fn this_thread() -> u32 {
    thread_local!(static ID: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    if ID.get() == 0 {
        ID.set(ThreadId::current().0 as u32);
    }
    ID.get()
}
