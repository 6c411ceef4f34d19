//! Delivers the warnings about one trace, only once however often it is opened.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Clones share whether they have warned, since the first source that is opened may never be read.
#[derive(Clone, Default)]
pub(super) struct Warnings {
    /// If this is `None`, warnings go to stderr.
    pub listener: Option<Listener>,
    has_warned: Arc<AtomicBool>,
}

impl Warnings {
    pub fn is_first_time(&self) -> bool {
        !self.has_warned.swap(true, Relaxed)
    }

    /// Delivers `warning`. On stderr it is prefixed with `label`.
    pub fn give(&self, label: &str, warning: &str) {
        match &self.listener {
            Some(listener) => listener(warning),
            None => _ = writeln!(io::stderr(), "cuscope: {label}{warning}"),
        }
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warnings").field("has_warned", &self.has_warned).finish_non_exhaustive()
    }
}
