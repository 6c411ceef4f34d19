//! Lets a profiler act around each launch of a program that it does not control.

use std::ffi::CStr;
use std::ptr;
use std::sync::{Arc, Mutex, Once, Weak};

use cupti_sys::{
    CUstream, CUstreamCaptureStatus, Driver, cuLaunchCooperativeKernel_params,
    cuLaunchKernel_params, cuLaunchKernelEx_params,
};

use super::{Context, Cubin, Error, context_bound};
use crate::hub::{Call, DriverCallKind, Hub, Interests, Listener, Phase, Resource, Subscription};
use crate::os;

/// Is called around each launch, on the launching thread. It may block, and may use the profilers.
pub trait LaunchObserver: Send + Sync {
    /// A kernel or a graph is about to be launched.
    fn before(&self, _launch: &Launch<'_>) {}

    /// The call that launches it is about to return.
    fn after(&self, _launch: &Launch<'_>) {}

    /// Whether to call [`Self::module_loaded`], which costs a copy of the module.
    fn wants_modules(&self) -> bool {
        false
    }

    /// A module with line information has been loaded.
    fn module_loaded(&self, _module: Cubin) {}

    /// A context is about to be destroyed, and this is the last time that its profilers work.
    fn context_ending(&self, _context: Context) {}

    /// The process is exiting, and this is the last time that the profilers work.
    fn exiting(&self) {}
}

/// A call that launches a kernel or a graph.
#[derive(Debug)]
pub struct Launch<'a> {
    call: &'a Call<'a>,
    context: Context,
}

impl Launch<'_> {
    /// The context that it launches in.
    pub fn context(&self) -> Context {
        self.context
    }

    /// The kernel's symbol, or `None` for a graph.
    pub fn symbol(&self) -> Option<&CStr> {
        self.call.kernel
    }

    /// Whether it only adds a node to a graph that is being captured, and so runs nothing.
    pub fn is_captured(&self) -> bool {
        let (Some(stream), Ok(driver)) = (self.stream(), Driver::load()) else { return false };
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is the one that the program is launching on, and the status is live.
        let asked = unsafe { driver.cuStreamIsCapturing(stream, &mut status) };
        asked.is_ok() && status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    }

    fn stream(&self) -> Option<CUstream> {
        /// `CU_STREAM_PER_THREAD`, which is what no stream means to a `_ptsz` call.
        const PER_THREAD: CUstream = ptr::without_provenance_mut(2);
        let params = self.call.arguments;
        // SAFETY: the parameters are those of the call so named, which a `_ptsz` variant shares.
        let stream = unsafe {
            match self.call.name.trim_end_matches("_ptsz") {
                "cuLaunchKernel" => params.cast::<cuLaunchKernel_params>().as_ref()?.hStream,
                "cuLaunchKernelEx" => {
                    params.cast::<cuLaunchKernelEx_params>().as_ref()?.config.as_ref()?.hStream
                }
                "cuLaunchCooperativeKernel" => {
                    params.cast::<cuLaunchCooperativeKernel_params>().as_ref()?.hStream
                }
                _ => return None,
            }
        };
        Some(if stream.is_null() && self.call.name.ends_with("_ptsz") {
            PER_THREAD
        } else {
            stream
        })
    }
}

/// Calls `observer` around this process's launches until the subscription is dropped.
pub fn observe(observer: Arc<dyn LaunchObserver>) -> Result<Subscription, Error> {
    let _destruction_listener =
        context_bound::watch_context_destruction().map_err(Error::in_hub)?;
    let relay = Arc::new(Relay { observer, _destruction_listener });
    let mut relays = os::lock(&RELAYS);
    relays.retain(|relay| relay.strong_count() > 0);
    relays.push(Arc::downgrade(&relay));
    drop(relays);
    let interests =
        Interests::calls([DriverCallKind::Launch, DriverCallKind::GraphLaunch]).with_resources();
    Hub::get().and_then(|hub| hub.listen("cupti-counters", interests, relay)).map_err(Error::in_hub)
}

struct Relay {
    observer: Arc<dyn LaunchObserver>,
    /// Its listener calls [`LaunchObserver::context_ending`].
    _destruction_listener: Arc<Subscription>,
}

impl Listener for Relay {
    fn call(&self, call: &Call<'_>) {
        let Some(context) = call.context else { return };
        let launch = Launch { call, context: Context::from_raw(context.as_raw()) };
        match call.phase {
            Phase::Enter => self.observer.before(&launch),
            Phase::Exit => {
                self.observer.after(&launch);
                watch_for_exit();
            }
        }
    }

    fn resource(&self, event: &Resource<'_>) {
        if let Resource::ModuleLoaded(module) = event
            && self.observer.wants_modules()
            && let Some(module) = Cubin::with_lines(module.cubin)
        {
            self.observer.module_loaded(module);
        }
    }
}

static RELAYS: Mutex<Vec<Weak<Relay>>> = Mutex::new(Vec::new());

pub(super) fn notify_observers(notify: impl Fn(&dyn LaunchObserver)) {
    let relays = os::lock(&RELAYS).clone();
    relays.iter().filter_map(Weak::upgrade).for_each(|relay| notify(&*relay.observer));
}

/// Exit handlers run newest first, and the profilers register their own teardown when they are first
/// used. So this one is registered after a launch, to run while they still work.
fn watch_for_exit() {
    extern "C" fn at_exit() {
        // In a forked child, which has none of CUPTI's threads, this does nothing.
        os::run_callback(|| notify_observers(|observer| observer.exiting()));
    }

    static REGISTERED: Once = Once::new();
    // SAFETY: the handler takes no arguments and does not unwind.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}
