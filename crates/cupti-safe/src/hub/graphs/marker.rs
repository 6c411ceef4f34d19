//! A marker is an empty graph. It runs before and after a launch for which CUPTI has no usable
//! times, and the two marker records give that launch its start and end.
//!
//! Markers are the only work that the tracer puts on a program's stream. Each of the program's
//! graphs has its own marker, because CUDA serializes the launches of one graph: a shared marker
//! would make independent streams wait for each other.

use std::cell::Cell;
use std::ptr;

use cupti_sys::{
    CUcontext, CUgraphExec, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus, Driver,
};

thread_local!(static IS_CALLING: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is inside a call of ours, whose callbacks say nothing about the program.
#[inline]
pub(in crate::hub) fn is_own_call() -> bool {
    IS_CALLING.get()
}

/// Runs the tracer's own driver calls. They are not recorded, and they run in relaxed capture mode
/// so that another thread's stream capture does not forbid them.
pub(crate) fn own_calls<T>(driver: &Driver, calls: impl FnOnce() -> Option<T>) -> Option<T> {
    IS_CALLING.set(true);
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a live mode, and the second call gives the thread its own back.
    let mut exchange = || unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode) };
    let outcome = exchange().ok().and_then(|()| (calls(), exchange()).0);
    IS_CALLING.set(false);
    outcome
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Marker {
    graph: CUgraphExec,
}

// SAFETY: the handle is an opaque token that the driver accepts from any thread.
unsafe impl Send for Marker {}

impl Marker {
    /// Creates a marker in this thread's context. `GRAPH_TRACE` must be on.
    pub(super) fn new(driver: &Driver) -> Option<Self> {
        let (mut empty, mut graph) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointers are to live handles, and `empty` is not used after it is destroyed.
        own_calls(driver, || unsafe {
            driver.cuGraphCreate(&mut empty, 0).ok()?;
            let made = driver.cuGraphInstantiateWithFlags(&mut graph, empty, 0);
            let _ = driver.cuGraphDestroy(empty);
            made.ok().map(|()| Self { graph })
        })
    }

    /// Whether a marker of `context` can run on `stream`, and would not become part of a capture.
    ///
    /// # Safety
    ///
    /// The program is passing `stream` to the driver on this thread.
    pub(super) unsafe fn can_run(driver: &Driver, context: CUcontext, stream: CUstream) -> bool {
        let not_capturing = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut status, mut owner) = (not_capturing, ptr::null_mut());
        // SAFETY: as this function requires, and the pointers are to live values.
        let asked = own_calls(driver, || unsafe {
            driver.cuStreamIsCapturing(stream, &mut status).ok()?;
            (status == not_capturing).then(|| driver.cuStreamGetCtx(stream, &mut owner).ok())?
        });
        asked.is_some() && owner == context
    }

    /// # Safety
    ///
    /// [`Self::can_run`] holds for `stream`, and the program's graph still exists.
    pub(super) unsafe fn run(self, driver: &Driver, stream: CUstream) -> bool {
        // SAFETY: as this function requires. The marker lives as long as the program's graph.
        own_calls(driver, || unsafe { driver.cuGraphLaunch(self.graph, stream) }.ok()).is_some()
    }

    /// # Safety
    ///
    /// The program's graph still exists, and so does its context. The marker is not used again.
    pub(super) unsafe fn destroy(self, driver: &Driver) {
        // SAFETY: as this function requires. The driver waits for a run by itself, and does not block.
        own_calls(driver, || unsafe { driver.cuGraphExecDestroy(self.graph) }.ok());
    }
}
