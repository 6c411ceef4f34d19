//! Waits for this process's GPU work on another thread, so that the caller can time out.

use std::ptr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cupti_sys::{CUcontext, Driver};

use crate::hub::own_calls;
use crate::os;

/// A wait for all the work that this process has launched so far, on each GPU's primary context and
/// on the caller's current one.
///
/// It starts neither CUDA nor a context, and a [`Session`](crate::Session) does not record it. Like
/// any wait for a whole device, it makes a stream capture that is under way fail.
#[derive(Debug)]
pub struct GpuWait(Receiver<()>);

impl GpuWait {
    /// Begins to wait, on a thread that ends when the work does.
    pub fn start() -> Self {
        let (running, over) = mpsc::channel();
        let mut current: CUcontext = ptr::null_mut();
        if let Some(driver) = Driver::load().ok().filter(|_| !os::is_forked())
            // SAFETY: the pointer is to a live handle. The call fails if CUDA has not started.
            && unsafe { driver.cuCtxGetCurrent(&mut current) }.is_ok()
        {
            let current = current.expose_provenance();
            let wait = move || {
                own_calls(driver, || {
                    wait_for_all(driver, ptr::with_exposed_provenance_mut(current))
                });
                drop(running);
            };
            let thread = thread::Builder::new().name("cupti-wait".into());
            // With no thread there is no wait, and what still runs is recorded as unfinished.
            _ = os::with_signals_blocked(|| thread.spawn(wait));
        }
        Self(over)
    }

    /// Whether the work is over, or ends within `time`. Work that has failed is over.
    pub fn is_over(&self, time: Duration) -> bool {
        self.0.recv_timeout(time) != Err(RecvTimeoutError::Timeout)
    }
}

fn wait_for_all(driver: &Driver, current: CUcontext) -> Option<()> {
    // SAFETY: the handle is one that the driver gave out, and the driver checks it.
    let wait = |context| unsafe {
        driver.cuCtxSetCurrent(context).and_then(|()| driver.cuCtxSynchronize())
    };
    if !current.is_null() {
        _ = wait(current);
    }
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { driver.cuDeviceGetCount(&mut count) }.ok()?;
    for ordinal in 0..count {
        let (mut device, mut flags, mut is_active, mut primary) = (0, 0, 0, ptr::null_mut());
        // SAFETY: the pointers are to live values. Only a context that exists is retained, and that
        // reference is given back.
        unsafe {
            driver.cuDeviceGet(&mut device, ordinal).ok()?;
            driver.cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active).ok()?;
            if is_active != 0 && driver.cuDevicePrimaryCtxRetain(&mut primary, device).is_ok() {
                if primary != current {
                    _ = wait(primary);
                }
                _ = driver.cuDevicePrimaryCtxRelease_v2(device);
            }
        }
    }
    Some(())
}
