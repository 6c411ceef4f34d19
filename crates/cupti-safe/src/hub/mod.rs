//! The one owner of CUPTI's per-process state.
//!
//! CUPTI has one subscriber, one pair of buffer callbacks and one profiler for the whole process.
//! Sessions, counter collectors and samplers share them by being clients of the [`Hub`].

mod buffers;
mod callbacks;
mod graphs;
mod listener;
pub mod nccl;
mod nodes;
mod subscriber;
mod tracing;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub(crate) use buffers::{BufferSettings, Consumer};
pub(crate) use callbacks::drain_calls;
use cupti_sys::{
    CUpti_Profiler_DeInitialize_Params, CUpti_Profiler_Initialize_Params, Cupti, Driver,
};
pub use cupti_sys::{CallKind, DriverCallKind};
pub(crate) use graphs::{
    Event as GraphEvent, Sampler as GraphSampler, has_device_graphs, own_calls,
};
pub use listener::{Call, ContextHandle, Interests, Listener, Module, Phase, Resource};
pub(crate) use nodes::NodeStacks;
pub(crate) use tracing::Plan;

use self::subscriber::Subscriber;
use self::tracing::Tracing;
use crate::activity::ClockReading;
use crate::{Error, os};

/// Shares CUPTI among its clients in this process.
///
/// It holds CUPTI's subscriber for as long as any client needs it, and no longer, so that other
/// profilers can run in between.
#[derive(Debug)]
pub struct Hub {
    cupti: &'static Cupti,
    driver: &'static Driver,
    state: Mutex<State>,
    profiler_leases: Mutex<usize>,
}

#[derive(Debug, Default)]
struct State {
    subscriber: Option<Subscriber>,
    tracing: Option<Tracing>,
    suspensions: usize,
    /// Each listener's interests, with the number of its [`Subscription`].
    interests: Vec<(u64, Interests)>,
    next_subscription: u64,
}

impl Hub {
    /// The process's hub. The first call loads the driver and CUPTI.
    pub fn get() -> Result<&'static Self, Error> {
        static HUB: OnceLock<Hub> = OnceLock::new();
        if os::is_forked() {
            return Err(Error::Forked);
        }
        let (driver, cupti) = (Driver::load()?, Cupti::load()?);
        Ok(HUB.get_or_init(|| Self {
            cupti,
            driver,
            state: Mutex::default(),
            profiler_leases: 0.into(),
        }))
    }

    /// CUPTI's functions.
    pub fn cupti(&self) -> &'static Cupti {
        self.cupti
    }

    /// The driver's functions.
    pub fn driver(&self) -> &'static Driver {
        self.driver
    }

    /// What to add to a recent timestamp of CUPTI's to put it on the wall clock, measured now. It
    /// is exactly 0 where CUPTI uses the wall clock, which it does not on WSL.
    pub fn clock_offset_ns(&self) -> i64 {
        ClockReading::take(self.cupti).map_or(0, |reading| reading.offset_ns)
    }

    /// The CUDA version that the driver supports, as records have it: 13000 is 13.0.
    pub(crate) fn driver_version(&self) -> u32 {
        let version = self.driver.version();
        version.major * 1000 + version.minor * 10
    }

    /// Calls `listener` on the program's threads until the subscription is dropped.
    ///
    /// `holder` is the name that another profiler sees when it finds CUPTI in use.
    pub fn listen(
        &'static self,
        holder: &str,
        interests: Interests,
        listener: Arc<dyn Listener>,
    ) -> Result<Subscription, Error> {
        let mut state = self.subscribed(holder)?;
        let number = state.next_subscription;
        state.next_subscription += 1;
        listener::add(number, interests.clone(), listener);
        state.interests.push((number, interests));
        let outcome = self.reconcile(&mut state);
        drop(state);
        let subscription = Subscription { hub: self, number };
        outcome.map(|()| subscription)
    }

    /// Stops activity tracing until the guard is dropped. Tracing a kernel adds instructions to it,
    /// which a counter pass must not count.
    pub fn suspend_tracing(&'static self) -> Result<Suspension, Error> {
        let suspension = Suspension { hub: self };
        self.change(|state| state.suspensions += 1).map(|()| suspension)
    }

    /// Keeps CUPTI's profiler initialised until the lease is dropped.
    ///
    /// Deinitialising it is global, and would break every other collector and sampler.
    pub fn lease_profiler(&'static self) -> Result<ProfilerLease, cupti_sys::Error> {
        let mut leases = os::lock(&self.profiler_leases);
        if *leases == 0 {
            os::watch_for_forks();
            self.cupti.load_counter_libraries()?;
            // SAFETY: the struct carries its own size, and has no other input.
            unsafe {
                self.cupti.cuptiProfilerInitialize(&mut CUpti_Profiler_Initialize_Params::new())?
            };
        }
        *leases += 1;
        Ok(ProfilerLease { hub: self })
    }

    /// Subscribes to CUPTI if that has not been done, and returns the locked state.
    fn subscribed(&self, holder: &str) -> Result<MutexGuard<'_, State>, Error> {
        subscriber::let_injected_tool_go_first(self.driver);
        let mut state = os::lock(&self.state);
        if state.subscriber.is_none() {
            state.subscriber = Some(Subscriber::take(self.cupti, holder)?);
            os::watch_for_forks();
        }
        Ok(state)
    }

    fn change(&self, edit: impl FnOnce(&mut State)) -> Result<(), Error> {
        if os::is_forked() {
            return Err(Error::Forked);
        }
        let mut state = os::lock(&self.state);
        edit(&mut state);
        self.reconcile(&mut state)
    }

    /// Turns on what the clients now need, and turns off the rest.
    fn reconcile(&self, state: &mut State) -> Result<(), Error> {
        if state.tracing.is_none() && state.interests.is_empty() {
            state.subscriber = None;
        }
        let State { subscriber: Some(subscriber), tracing, suspensions, interests, .. } = state
        else {
            return Ok(());
        };
        let running = tracing.as_ref().is_some_and(|it| !it.paused) && *suspensions == 0;
        // Call tracing starts before GPU tracing and stops after it, so that every record of GPU
        // work has a record of the call that launched it.
        if !running && let Some(tracing) = tracing {
            tracing.update_graph_sampler(*suspensions > 0);
            tracing.disable(self.cupti);
        }
        let plan = tracing.as_ref().filter(|_| running).map(|tracing| &tracing.plan);
        let graphs = tracing.as_ref().map(|it| it.graph_callbacks(running)).unwrap_or_default();
        let interests = interests.iter().map(|(_, interests)| interests);
        let sampler = tracing.as_ref().and_then(|tracing| tracing.sampler);
        sampler.filter(|_| !graphs.kernel_launches).inspect(|it| it.track_kernel_launches(false));
        subscriber.select(plan, graphs, interests)?;
        sampler.inspect(|it| it.track_kernel_launches(graphs.kernel_launches));
        if running && let Some(tracing) = tracing {
            tracing.enable(self.cupti)?;
            tracing.update_graph_sampler(false);
        }
        Ok(())
    }
}

/// Keeps a [`Listener`] registered.
#[derive(Debug)]
#[must_use = "the listener is removed when this is dropped"]
pub struct Subscription {
    hub: &'static Hub,
    number: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // The listener is dropped outside the lock: it may hold guards of this hub.
        let mut removed = None;
        let _ = self.hub.change(|state| {
            state.interests.retain(|(number, _)| *number != self.number);
            removed = listener::remove(self.number);
        });
    }
}

/// Keeps activity tracing off.
#[derive(Debug)]
#[must_use = "tracing resumes when this is dropped"]
pub struct Suspension {
    hub: &'static Hub,
}

impl Drop for Suspension {
    fn drop(&mut self) {
        if let Err(error) = self.hub.change(|state| state.suspensions -= 1) {
            buffers::report_failure(&error.to_string());
        }
    }
}

/// Keeps CUPTI's profiler initialised.
#[derive(Debug)]
#[must_use = "the profiler may be deinitialised when this is dropped"]
pub struct ProfilerLease {
    hub: &'static Hub,
}

impl Drop for ProfilerLease {
    fn drop(&mut self) {
        if os::is_forked() {
            return;
        }
        let mut leases = os::lock(&self.hub.profiler_leases);
        *leases -= 1;
        if *leases == 0 {
            let mut params = CUpti_Profiler_DeInitialize_Params::new();
            // SAFETY: the struct carries its own size, and no client is left to use the profiler.
            let _ = unsafe { self.hub.cupti.cuptiProfilerDeInitialize(&mut params) };
        }
    }
}
