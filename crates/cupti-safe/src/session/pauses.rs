//! Puts each pause in the stream, so that a reader does not take it for an idle GPU.

use std::sync::Mutex;

use cupti_records::{Feed, Overhead, Span, now_ns};

use crate::os;

/// When the current pause began, if there is one.
#[derive(Debug)]
pub(super) struct Pauses(Mutex<Option<i64>>);

impl Pauses {
    pub(super) fn new(paused: bool) -> Self {
        Self(paused.then(now_ns).into())
    }

    pub(super) fn begin(&self) {
        os::lock(&self.0).get_or_insert_with(now_ns);
    }

    pub(super) fn end(&self, feed: &Feed) {
        // A forked child may have the lock held, and has no stream.
        if !os::is_forked()
            && let Some(start_ns) = os::lock(&self.0).take()
        {
            let span = Span::between(start_ns, now_ns());
            feed.submit(Overhead::new(feed.process(), span, Overhead::TRACING_OFF));
        }
    }
}
