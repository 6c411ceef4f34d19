//! Safe views of CUPTI's callbacks, for clients that must act on the program's own threads.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::slice;
use std::sync::{Arc, Mutex};

use cupti_sys::{
    CUcontext, CUpti_ApiCallbackSite, CUpti_CallbackData, CUpti_CallbackIdResource as Event,
    CUpti_ModuleResourceData, CUpti_ResourceData, CallKind, DriverCall,
};

use crate::os;

/// Receives callbacks for driver calls and resource events, on the thread that causes them. A panic
/// in a listener is caught.
pub trait Listener: Send + Sync {
    /// A call of one of the kinds in [`Interests::calls`] is being entered or left.
    fn call(&self, _call: &Call<'_>) {}

    /// A resource was created or is about to be destroyed. Do not call CUDA or flush a session from
    /// here.
    fn resource(&self, _event: &Resource<'_>) {}
}

/// The callbacks that a [`Listener`] wants.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Interests {
    /// The kinds of driver call.
    pub calls: Vec<CallKind>,
    /// Whether it wants [`Resource`] events.
    pub resources: bool,
}

impl Interests {
    /// These kinds of call, and no resources.
    pub fn calls(kinds: impl IntoIterator<Item = CallKind>) -> Self {
        Self { calls: kinds.into_iter().collect(), resources: false }
    }

    /// Adds resource events.
    #[must_use]
    pub fn with_resources(mut self) -> Self {
        self.resources = true;
        self
    }
}

/// Whether a callback is at the entry or the exit of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The driver has not run yet.
    Enter,
    /// The driver is about to return.
    Exit,
}

/// A CUDA context that is alive for the length of a callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextHandle<'a>(CUcontext, PhantomData<&'a ()>);

impl ContextHandle<'_> {
    fn new(context: CUcontext) -> Option<Self> {
        (!context.is_null()).then_some(Self(context, PhantomData))
    }

    /// The driver's handle, which is not null.
    pub fn as_raw(self) -> CUcontext {
        self.0
    }
}

/// A driver call in progress.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The function, with its suffixes.
    pub name: &'static str,
    /// What it does.
    pub kind: CallKind,
    /// Whether this is its entry or its exit.
    pub phase: Phase,
    /// The thread's current context.
    pub context: Option<ContextHandle<'a>>,
    /// The symbol of the kernel that it launches.
    pub kernel: Option<&'a CStr>,
    /// The function's `…_params` struct.
    pub arguments: *const std::ffi::c_void,
}

/// A module of GPU code.
#[derive(Debug)]
#[non_exhaustive]
pub struct Module<'a> {
    /// The context that holds it.
    pub context: ContextHandle<'a>,
    /// CUPTI's id for it.
    pub id: u32,
    /// Its machine code.
    pub cubin: &'a [u8],
}

/// A step in the life of one of the driver's resources.
#[derive(Debug)]
#[non_exhaustive]
pub enum Resource<'a> {
    /// `cuInit` has done its work.
    DriverReady,
    /// A context was created.
    ContextCreated(ContextHandle<'a>),
    /// A context is about to be destroyed.
    ContextEnding(ContextHandle<'a>),
    /// A module was loaded.
    ModuleLoaded(Module<'a>),
    /// A module is about to be unloaded.
    ModuleEnding(Module<'a>),
}

pub(super) const RESOURCE_EVENTS: [Event; 5] = [
    Event::CUPTI_CBID_RESOURCE_CU_INIT_FINISHED,
    Event::CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
    Event::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    Event::CUPTI_CBID_RESOURCE_MODULE_LOADED,
    Event::CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
];

struct Entry {
    number: u64,
    interests: Interests,
    listener: Arc<dyn Listener>,
}

static LISTENERS: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

pub(super) fn add(number: u64, interests: Interests, listener: Arc<dyn Listener>) {
    os::lock(&LISTENERS).push(Entry { number, interests, listener });
}

pub(super) fn remove(number: u64) -> Option<Arc<dyn Listener>> {
    let mut entries = os::lock(&LISTENERS);
    let index = entries.iter().position(|entry| entry.number == number)?;
    Some(entries.remove(index).listener)
}

/// Listeners run with no lock held, so that they may use the hub themselves.
fn interested(wants: impl Fn(&Interests) -> bool) -> Vec<Arc<dyn Listener>> {
    let entries = os::lock(&LISTENERS);
    entries.iter().filter(|it| wants(&it.interests)).map(|it| it.listener.clone()).collect()
}

/// # Safety
///
/// `data` is what CUPTI passed for driver call `id`.
#[cold]
pub(super) unsafe fn on_call(id: u32, data: &CUpti_CallbackData) {
    let Some(&DriverCall { name, kind, .. }) = DriverCall::from_id(id) else { return };
    let entering = data.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_ENTER;
    let has_symbol = kind == CallKind::Launch && !data.symbolName.is_null();
    let call = Call {
        name,
        kind,
        phase: if entering { Phase::Enter } else { Phase::Exit },
        context: ContextHandle::new(data.context),
        // SAFETY: for a launch, CUPTI sets the symbol to null or to a C string.
        kernel: has_symbol.then(|| unsafe { CStr::from_ptr(data.symbolName) }),
        arguments: data.functionParams,
    };
    for listener in interested(|interests| interests.calls.contains(&kind)) {
        listener.call(&call);
    }
}

/// # Safety
///
/// `data` is what CUPTI passed for `event`.
pub(super) unsafe fn on_resource(event: Event, data: Option<&CUpti_ResourceData>) {
    let context = || ContextHandle::new(data?.context);
    let module = || {
        // SAFETY: a module event's descriptor is null or this struct.
        let module =
            unsafe { data?.resourceDescriptor.cast::<CUpti_ModuleResourceData>().as_ref()? };
        // SAFETY: the cubin has that many bytes until the callback returns.
        let cubin = (!module.pCubin.is_null())
            .then(|| unsafe { slice::from_raw_parts(module.pCubin.cast(), module.cubinSize) })?;
        Some(Module { context: context()?, id: module.moduleId, cubin })
    };
    let resource = match event {
        Event::CUPTI_CBID_RESOURCE_CU_INIT_FINISHED => Some(Resource::DriverReady),
        Event::CUPTI_CBID_RESOURCE_CONTEXT_CREATED => context().map(Resource::ContextCreated),
        Event::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
            context().map(Resource::ContextEnding)
        }
        Event::CUPTI_CBID_RESOURCE_MODULE_LOADED => module().map(Resource::ModuleLoaded),
        Event::CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING => module().map(Resource::ModuleEnding),
        _ => None,
    };
    let Some(resource) = resource else { return };
    for listener in interested(|interests| interests.resources) {
        listener.resource(&resource);
    }
}
