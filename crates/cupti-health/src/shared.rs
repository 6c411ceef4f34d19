//! What a sampler and its threads share. No lock is held during a call into NVML.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use cupti_records::{Batch, DeviceUuid, ProcessId, Record, Sink, StreamError};

use crate::reader;

/// A process that uses a GPU, and so gets its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct User {
    pub process: ProcessId,
    pub ordinal: u32,
    /// Whether the next reading is its last.
    pub has_ended: bool,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    /// Each of these GPUs has a thread, which removes the entry as it ends.
    pub users: BTreeMap<DeviceUuid, Vec<User>>,
    /// How many threads have removed their entry and are still releasing NVML resources.
    pub closing: usize,
    pub is_finished: bool,
}

#[derive(Default)]
pub(crate) struct Output {
    pub sink: Option<Box<dyn Sink>>,
    pub failure: Option<StreamError>,
    pub is_paused: Option<Box<dyn Fn() -> bool + Send>>,
}

pub(crate) struct Shared {
    pub interval: Duration,
    state: Mutex<State>,
    /// Signals that a user, a thread or the sampler has ended.
    pub changed: Condvar,
    output: Mutex<Output>,
}

impl Shared {
    pub fn new(interval: Duration) -> Self {
        let (state, changed, output) = Default::default();
        Self { interval, state, changed, output }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn output(&self) -> MutexGuard<'_, Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(self: &Arc<Self>, process: ProcessId, ordinal: u32, uuid: DeviceUuid) {
        let (mut state, user) = (self.state(), User { process, ordinal, has_ended: false });
        if state.is_finished {
            return;
        }
        if let Some(users) = state.users.get_mut(&uuid) {
            if !users.contains(&user) {
                users.push(user);
            }
            return;
        }
        let (shared, builder) = (self.clone(), thread::Builder::new().name("cupti-health".into()));
        if builder.spawn(move || reader::run(&shared, uuid)).is_ok() {
            state.users.insert(uuid, vec![user]);
        }
    }

    pub fn end(&self, process: ProcessId) {
        let mut state = self.state();
        let own = state.users.values_mut().flatten().filter(|user| user.process == process);
        own.for_each(|user| user.has_ended = true);
        self.changed.notify_all();
    }

    pub fn wants_samples(&self) -> bool {
        let output = self.output();
        output.sink.is_some() && !output.is_paused.as_ref().is_some_and(|is_paused| is_paused())
    }

    /// A sink that fails is dropped.
    pub fn send(&self, records: Vec<Record>) {
        let mut output = self.output();
        if let Some(sink) = output.sink.as_mut().filter(|_| !records.is_empty())
            && let Err(error) = sink.write(&Batch::new(records))
        {
            (output.sink, output.failure) = (None, Some(error));
        }
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Shared").field("state", &self.state).finish_non_exhaustive()
    }
}
