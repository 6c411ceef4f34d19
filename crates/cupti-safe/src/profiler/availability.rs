//! The counter availability image, in which the driver says which counters a GPU has.
//!
//! The host API needs it for a chip that is newer than the library.

use std::ptr;
use std::sync::Arc;

use super::{Context, Gpu, Purpose, call, range_object};

/// The image for `purpose`, or `None` if it cannot be had now.
pub(super) fn image(gpu: &Gpu, purpose: Purpose) -> Option<Arc<[u8]>> {
    // NVIDIA does not support the query during a measurement.
    if range_object::is_measuring_on(gpu.ordinal()) {
        return None;
    }
    match purpose {
        Purpose::Replay => of_current_context(gpu),
        Purpose::Sampling => of_device(gpu),
    }
}

fn of_current_context(gpu: &Gpu) -> Option<Arc<[u8]>> {
    if Context::current_device().ok()? != gpu.ordinal() {
        return None;
    }
    read(|bytes, image| {
        // SAFETY: the image is null or has that many bytes. No context means the thread's own.
        let found = unsafe {
            call!(
                gpu.cupti(),
                cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params {
                    counterAvailabilityImageSize: bytes,
                    pCounterAvailabilityImage: image,
                })
            )
        };
        Some(found.ok()?.counterAvailabilityImageSize)
    })
}

fn of_device(gpu: &Gpu) -> Option<Arc<[u8]>> {
    read(|bytes, image| {
        // SAFETY: the image is null or has that many bytes, and the device exists.
        let found = unsafe {
            call!(
                gpu.cupti(),
                cuptiPmSamplingGetCounterAvailability(
                    CUpti_PmSampling_GetCounterAvailability_Params {
                        deviceIndex: gpu.ordinal() as usize,
                        counterAvailabilityImageSize: bytes,
                        pCounterAvailabilityImage: image,
                    }
                )
            )
        };
        Some(found.ok()?.counterAvailabilityImageSize)
    })
}

/// `query` gives the size when it gets no buffer, and fills a buffer of that size.
fn read(query: impl Fn(usize, *mut u8) -> Option<usize>) -> Option<Arc<[u8]>> {
    let mut image = vec![0; query(0, ptr::null_mut()).filter(|bytes| *bytes > 0)?];
    query(image.len(), image.as_mut_ptr())?;
    Some(image.into())
}
