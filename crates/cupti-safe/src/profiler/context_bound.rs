//! Keeps a profiler from being used after its CUDA context is destroyed.
//!
//! CUPTI calls back before a context is destroyed, whether by `cuCtxDestroy` or by the reset or
//! last release of a primary context. The callback drops that context's profilers, each under the
//! same lock that its methods take. So they can never be used with a later context at the same
//! address.
//!
//! If another tool holds CUPTI's callbacks, each call instead checks that the thread's context has
//! the id that the profiler began with. That cannot notice a destruction during the call itself.

use std::sync::{Arc, Mutex, Weak};

use super::{Context, Error, launches};
use crate::hub::{Hub, Interests, Listener, Resource, Subscription};
use crate::os::{self, lock};

/// CUPTI state that belongs to a context, and is released when it is dropped.
pub(super) trait ContextState: Send + 'static {
    /// The context may be gone: dropping must neither call CUPTI nor free what CUPTI points at.
    fn abandon(&mut self);
}

/// Never frees `memory`, and keeps it where a leak checker finds it.
pub(super) fn leak_reachably(memory: impl Send + 'static) {
    static KEPT: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
    lock(&KEPT).push(Box::new(memory));
}

/// Gives access to `T` only while its context is alive.
#[derive(Debug)]
pub(super) struct ContextBound<T: ContextState> {
    /// `None` once the context has ended.
    state: Arc<Mutex<Option<T>>>,
    context: Context,
    context_id: u64,
    callbacks: Option<Arc<Subscription>>,
}

impl<T: ContextState> ContextBound<T> {
    /// Runs `make` on the calling thread's context, whose destruction waits for it.
    pub fn new(make: impl FnOnce(Context) -> Result<T, Error>) -> Result<Self, Error> {
        let (context, callbacks) = (Context::current()?, watch_context_destruction().ok());
        let state = Arc::new(Mutex::new(None));
        let mut slot = lock(&state);
        let mut all = lock(&STATES);
        all.retain(|(_, state)| state.strong_count() > 0);
        all.push((context, Arc::downgrade(&state) as _));
        drop(all);
        // A context that was destroyed before now stays current, and has no id.
        let context_id = Context::current_id()?;
        *slot = Some(make(context)?);
        drop(slot);
        Ok(Self { state, context, context_id, callbacks })
    }

    /// Runs `work`, for which the context's destruction waits. It must not run the caller's code.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R, Error>) -> Result<R, Error> {
        self.check()?;
        let ended = || Error::Profiler("the profiler's CUDA context was destroyed".into());
        work(lock(&self.state).as_mut().ok_or_else(ended)?)
    }

    /// Fails if the context may have ended with no callback to say so.
    fn check(&self) -> Result<(), Error> {
        if os::is_forked() {
            return Err(Error::in_hub(crate::Error::Forked));
        }
        let is_current = || {
            Context::current().ok() == Some(self.context)
                && Context::current_id().ok() == Some(self.context_id)
        };
        if self.callbacks.is_some() || is_current() {
            return Ok(());
        }
        Err(Error::Profiler(
            "the profiler's CUDA context was destroyed, or is not current on this thread, as it must \
             be while another tool holds CUPTI's callbacks"
                .into(),
        ))
    }

    /// Releases the state now. Later calls are errors.
    pub fn release(&mut self) {
        if os::is_forked() {
            // The lock may be held by a thread that the child does not have.
            return std::mem::forget(self.state.clone());
        }
        let mut state = lock(&self.state);
        if let Some(state) = state.as_mut().filter(|_| self.check().is_err()) {
            state.abandon();
        }
        *state = None;
    }
}

impl<T: ContextState> Drop for ContextBound<T> {
    fn drop(&mut self) {
        self.release();
    }
}

trait Release: Send + Sync {
    fn release(&self);
}

impl<T: ContextState> Release for Mutex<Option<T>> {
    fn release(&self) {
        *lock(self) = None;
    }
}

static STATES: Mutex<Vec<(Context, Weak<dyn Release>)>> = Mutex::new(Vec::new());

/// The one subscription to the ends of contexts. Observers hold it too, so that a profiler which is
/// made or dropped inside a callback does not change CUPTI's callbacks there.
pub(super) fn watch_context_destruction() -> Result<Arc<Subscription>, crate::Error> {
    static SHARED: Mutex<Weak<Subscription>> = Mutex::new(Weak::new());
    let hub = Hub::get()?;
    let mut shared = lock(&SHARED);
    if let Some(subscription) = shared.upgrade() {
        return Ok(subscription);
    }
    let interests = Interests::default().with_resources();
    let subscription =
        Arc::new(hub.listen("cupti-counters", interests, Arc::new(DestructionListener))?);
    *shared = Arc::downgrade(&subscription);
    Ok(subscription)
}

struct DestructionListener;

impl Listener for DestructionListener {
    fn resource(&self, event: &Resource<'_>) {
        let Resource::ContextEnding(context) = event else { return };
        let context = Context::from_raw(context.as_raw());
        // Observers go first, to take their last results. One that panics must not stop the rest.
        os::run_callback(|| {
            launches::notify_observers(|observer| observer.context_ending(context))
        });
        let ending = Vec::from_iter(lock(&STATES).extract_if(.., |(owner, _)| *owner == context));
        ending.iter().filter_map(|(_, state)| state.upgrade()).for_each(|state| state.release());
    }
}
