//! Tells the user of a failure that is being retried, while there is still time to mend it.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use cupti_records::with_causes;

use super::RecordError;

/// After this many different ones, the user knows enough.
const MAX_TOLD: usize = 32;

type Listener = Box<dyn Fn(&RecordError) + Send + Sync>;

/// Passes each problem on once, however often it comes back.
#[derive(Default)]
pub(super) struct Problems {
    listener: Option<Listener>,
    told: Mutex<HashSet<String>>,
}

impl Problems {
    pub fn new(listener: impl Fn(&RecordError) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), told: Mutex::default() }
    }

    pub fn tell(&self, problem: &RecordError) {
        let Some(listener) = &self.listener else { return };
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        if told.len() < MAX_TOLD && told.insert(with_causes(problem)) {
            listener(problem);
        }
    }
}

impl fmt::Debug for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Problems").field("told", &self.told).finish_non_exhaustive()
    }
}
