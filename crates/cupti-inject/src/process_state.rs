//! The state that this library keeps for the process that it is in.
//!
//! NVTX may be used long before CUDA starts, so this state exists before any session. A forked
//! child leaks its parent's state and creates its own, because the parent's locks may be held by
//! threads that do not exist in the child.

use std::error::Error;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::Instant;

use cupti_records::{Feed, Loss, LossCause, ProcessId, now_ns, with_causes};
use cupti_safe::Session;

use crate::nvtx_registry::{Domains, Strings};
use crate::panics::locked;
use crate::schedule::Schedule;
use crate::settings::{Settings, SettingsError};

static STATE: AtomicPtr<ProcessState> = AtomicPtr::new(ptr::null_mut());
static CUDA_STARTED: AtomicBool = AtomicBool::new(false);
/// CUDA does not work in a child forked after it started, so nothing there will ever be traced.
static FORKED_FROM_CUDA: AtomicBool = AtomicBool::new(false);

/// What the tracer and the NVTX functions share. It is never freed.
pub(crate) struct ProcessState {
    pub settings: Result<Settings, SettingsError>,
    pub feed: Feed,
    pub domains: Domains,
    pub strings: Strings,
    switch: Mutex<Switch>,
}

/// Whether tracing is on. One lock covers the schedule and the session, so that they always agree.
/// Until there is a session, only the feed of NVTX ranges is paused and resumed.
pub(crate) struct Switch {
    pub schedule: Schedule,
    pub session: Option<Arc<Session>>,
    pub tracing: bool,
}

impl ProcessState {
    /// This process's state, which is created on first use.
    pub fn get() -> &'static Self {
        let mut state = STATE.load(Acquire);
        if state.is_null() {
            let created = Box::into_raw(Box::new(Self::new()));
            let race = STATE.compare_exchange(ptr::null_mut(), created, AcqRel, Acquire);
            state = race.err().unwrap_or(created);
        }
        // SAFETY: `STATE` only ever holds pointers from `Box::into_raw`, and none is freed.
        unsafe { &*state }
    }

    fn new() -> Self {
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler does only what a forked child may, and this library is never unmapped.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });

        let settings = Settings::from_environment();
        let mut schedule = Schedule::new(settings.as_ref().unwrap_or(&Settings::default()));
        schedule.ctl_override = FORKED_FROM_CUDA.load(Relaxed).then_some(false);
        let switch = Mutex::new(Switch { schedule, session: None, tracing: true });
        let feed = Feed::new(ProcessId::random());
        let (domains, strings) = Default::default();
        let state = Self { settings, feed, domains, strings, switch };
        state.update_schedule(|_| ());
        state
    }

    pub fn switch(&self) -> MutexGuard<'_, Switch> {
        locked(&self.switch)
    }

    /// Applies `change` to the schedule, and then pauses or resumes tracing to match the result.
    pub fn update_schedule(&self, change: impl FnOnce(&mut Schedule)) {
        let mut switch = self.switch();
        change(&mut switch.schedule);
        let tracing = switch.schedule.is_tracing(Instant::now());
        if tracing == std::mem::replace(&mut switch.tracing, tracing) {
            return;
        }
        self.feed.set_paused(!tracing);
        if let Some(session) = &switch.session {
            let outcome = if tracing { session.resume() } else { session.pause() };
            outcome.unwrap_or_else(|error| self.feed.submit(self.unavailable(&error)));
        }
    }

    /// The loss record that shows the user why something is not traced.
    pub fn unavailable(&self, error: &dyn Error) -> Loss {
        let detail = Vec::from_iter(with_causes(error).lines().map(str::trim)).join(" ");
        Loss::new(self.feed.process(), now_ns(), LossCause::Unavailable, 0).with_detail(detail)
    }
}

/// Turns NVTX off in the children that are forked from now on.
pub(crate) fn note_cuda_started() {
    CUDA_STARTED.store(true, Relaxed);
}

extern "C" fn in_child() {
    STATE.store(ptr::null_mut(), Release);
    FORKED_FROM_CUDA.store(CUDA_STARTED.load(Relaxed), Relaxed);
}
