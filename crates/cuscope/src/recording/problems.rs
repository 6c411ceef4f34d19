//! Reports a failure that is being retried, such as a full disk, while the user can still fix it.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use cupti_records::with_causes;

use super::RecordError;

/// Further distinct problems are not reported.
const MAX_REPORTED: usize = 32;

type Listener = Box<dyn Fn(&RecordError) + Send + Sync>;

/// Passes each problem on once, however often it comes back.
#[derive(Default)]
pub(super) struct ProblemReporter {
    listener: Option<Listener>,
    reported: Mutex<HashSet<String>>,
}

impl ProblemReporter {
    pub fn new(listener: impl Fn(&RecordError) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), reported: Mutex::default() }
    }

    pub fn report(&self, problem: &RecordError) {
        let Some(listener) = &self.listener else { return };
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < MAX_REPORTED && reported.insert(with_causes(problem)) {
            listener(problem);
        }
    }
}

impl fmt::Debug for ProblemReporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProblemReporter").field("reported", &self.reported).finish_non_exhaustive()
    }
}
