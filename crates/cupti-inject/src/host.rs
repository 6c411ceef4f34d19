//! The state that this library keeps for the process that it is in.
//!
//! NVTX may be used long before CUDA starts, so this exists before any session. A forked child
//! abandons its parent's, whose locks may be held by threads that it does not have.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Instant;

use cupti_records::{Feed, ProcessId};
use cupti_safe::Session;

use crate::nvtx::{Domains, Strings};
use crate::schedule::Schedule;
use crate::{Settings, SettingsError};

static HOST: AtomicPtr<Host> = AtomicPtr::new(ptr::null_mut());
static CUDA_STARTED: AtomicBool = AtomicBool::new(false);
/// CUDA does not work in a child forked after it started, so nothing there will ever be traced.
static FORKED_FROM_CUDA: AtomicBool = AtomicBool::new(false);

pub(crate) struct Host {
    pub settings: Result<Settings, SettingsError>,
    pub feed: Feed,
    pub domains: Domains,
    pub strings: Strings,
    gate: Mutex<Gate>,
}

/// Keeps the session, or the feed alone, in step with the schedule.
pub(crate) struct Gate {
    pub schedule: Schedule,
    pub session: Option<Arc<Session>>,
    pub tracing: bool,
}

impl Host {
    /// This process's host, made on first use.
    pub fn get() -> &'static Self {
        let mut host = HOST.load(Acquire);
        if host.is_null() {
            let made = Box::into_raw(Box::new(Self::new()));
            let race = HOST.compare_exchange(ptr::null_mut(), made, AcqRel, Acquire);
            host = race.err().unwrap_or(made);
        }
        // SAFETY: `HOST` only ever holds pointers from `Box::into_raw`, and none is freed.
        unsafe { &*host }
    }

    fn new() -> Self {
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler does only what a forked child may, and this library is never unmapped.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });

        let settings = Settings::read(std::env::var_os);
        let mut schedule = Schedule::new(settings.as_ref().unwrap_or(&Settings::default()));
        schedule.ordered = FORKED_FROM_CUDA.load(Relaxed).then_some(false);
        let gate = Mutex::new(Gate { schedule, session: None, tracing: true });
        let feed = Feed::new(ProcessId::random());
        let (domains, strings) = Default::default();
        let host = Self { settings, feed, domains, strings, gate };
        host.steer(|_| ());
        host
    }

    pub fn gate(&self) -> MutexGuard<'_, Gate> {
        locked(&self.gate)
    }

    /// Changes the schedule, and pauses or resumes to suit it before returning.
    pub fn steer(&self, change: impl FnOnce(&mut Schedule)) {
        let mut gate = self.gate();
        change(&mut gate.schedule);
        let tracing = gate.schedule.is_tracing(Instant::now());
        if tracing == std::mem::replace(&mut gate.tracing, tracing) {
            return;
        }
        self.feed.set_paused(!tracing);
        if let Some(session) = &gate.session {
            let outcome = if tracing { session.resume() } else { session.pause() };
            outcome
                .unwrap_or_else(|error| self.feed.submit(crate::tracer::unavailable(self, &error)));
        }
    }
}

/// Turns NVTX off in the children that are forked from now on.
pub(crate) fn note_cuda_started() {
    CUDA_STARTED.store(true, Relaxed);
}

extern "C" fn in_child() {
    HOST.store(ptr::null_mut(), Release);
    FORKED_FROM_CUDA.store(CUDA_STARTED.load(Relaxed), Relaxed);
}

/// Locks, whatever happened to an earlier holder: giving up would help nobody here.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
