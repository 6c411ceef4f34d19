//! Graphs: tracing them whole without crashing CUPTI, and noticing those that a kernel may launch.
//!
//! CUPTI crashes in `cuGraphLaunch` if `GRAPH_TRACE` is on and the graph was instantiated while it
//! was off. So only [`WholeGraphs`] turns that kind on, and by two rules:
//!
//! - It goes on before the driver has started, when no graph can exist, or not at all.
//! - It stays on until the session ends. Runs launched during a pause are dropped from the buffers.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cupti_sys::{
    CUgraphInstantiate_flags, CUpti_ActivityKind, CUpti_ApiCallbackSite, CUpti_CallbackData,
    CUresult, CallKind, Cupti, Driver, DriverCall, Error, cuGraphInstantiateWithFlags_params,
    cuGraphInstantiateWithParams_params,
};

use crate::activity::graph_run_correlation;
use crate::os;

pub(super) const GRAPH_TRACE: CUpti_ActivityKind =
    CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE;

/// Held from asking the driver until the kind is on. An instantiation waits for it, so another
/// thread cannot start CUDA and make a graph in between.
static ENABLING: Mutex<()> = Mutex::new(());

/// One bit for each of the newest 2²⁴ correlation ids: whether it is of a graph launched during a
/// pause. Only the pages with such a launch take memory.
static LAUNCHED_IN_PAUSE: [AtomicU64; 1 << 18] = [const { AtomicU64::new(0) }; 1 << 18];

/// It is never cleared, since the graph may outlive the session that saw it made.
static HAS_DEVICE_GRAPHS: AtomicBool = AtomicBool::new(false);

/// Keeps `GRAPH_TRACE` on, until it is dropped.
#[derive(Debug)]
pub(super) struct WholeGraphs(&'static Cupti);

impl WholeGraphs {
    /// `None` if a graph may exist already. Instantiations must be reaching [`on_call`].
    pub(super) fn enable(cupti: &'static Cupti, driver: &Driver) -> Result<Option<Self>, Error> {
        let _enabling = os::lock(&ENABLING);
        // SAFETY: the pointer is to a live integer. The call does not start the driver, and is
        // refused in the same way inside the `cuInit` that loads an injected library.
        let answer = unsafe { driver.cuDeviceGetCount(&mut 0) };
        let Err(Error::Driver { status: CUresult::CUDA_ERROR_NOT_INITIALIZED, .. }) = answer else {
            return Ok(None);
        };
        // SAFETY: the buffer callbacks are registered, and no graph has been instantiated.
        unsafe { cupti.cuptiActivityEnable(GRAPH_TRACE)? };
        Ok(Some(Self(cupti)))
    }
}

impl Drop for WholeGraphs {
    fn drop(&mut self) {
        // SAFETY: it takes a plain value, and any graph may be launched with the kind off.
        let _ = unsafe { self.0.cuptiActivityDisable(GRAPH_TRACE) };
    }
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

/// Takes note of either end of a graph's launch or instantiation.
///
/// # Safety
///
/// `data` is what CUPTI passed for driver call `id`.
pub(super) unsafe fn on_call(id: u32, data: &CUpti_CallbackData, paused: bool) {
    let Some(call) = DriverCall::from_id(id) else { return };
    if call.kind == CallKind::GraphLaunch {
        // At the entry, since the run may be delivered before the exit. At the exit again, since
        // that is where it is decided whether the call is recorded.
        let (word, bit) = pause_bit(data.correlationId);
        if (word.load(Relaxed) & bit != 0) != paused {
            word.fetch_xor(bit, Relaxed);
        }
    } else if data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER {
        drop(os::lock(&ENABLING));
    } else {
        let device_launch = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
        // SAFETY: as this function requires, and this is the exit.
        let flags = unsafe { instantiated_with(call, data) };
        if flags.is_some_and(|flags| flags & u64::from(device_launch.0) != 0) {
            HAS_DEVICE_GRAPHS.store(true, Relaxed);
        }
    }
}

/// The flags of an instantiation that has some and has succeeded.
///
/// # Safety
///
/// `data` is what CUPTI passed at the exit of `call`.
unsafe fn instantiated_with(call: &DriverCall, data: &CUpti_CallbackData) -> Option<u64> {
    // SAFETY: the arguments are the struct of that call, which its `_ptsz` variant shares. The
    // driver has accepted them, so what they point to is valid.
    unsafe {
        if *data.functionReturnValue.cast::<CUresult>().as_ref()? != CUresult::CUDA_SUCCESS {
            return None;
        }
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
