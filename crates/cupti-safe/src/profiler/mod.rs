//! Hardware counters: the range profiler, PM sampling and PC sampling, and the catalogue of metrics.
//!
//! These types follow CUPTI's own, and yield plain numbers. `cupti-counters` builds collectors and
//! samplers on them that yield records. They need CUPTI 12.6 or later.

mod availability;
mod chip;
mod context_bound;
mod error;
mod gpu;
mod launches;
mod near;
mod passes;
mod pc;
mod pm;
mod range;
mod range_object;
mod schedule;
mod source;
mod suffixes;

pub use chip::{Chip, ChipSpec, MetricInfo, Purpose};
pub use error::Error;
pub use gpu::{Context, Gpu};
pub use launches::{Launch, LaunchObserver, observe};
pub use pc::{PcSample, PcSampler};
pub use pm::{PmSample, PmSampler};
pub use range::{RangeProfiler, RangeValues, Ranges};
pub use schedule::Schedule;
pub use source::{Cubin, SourceLine};

use std::ffi::{CStr, c_char};

/// Calls a CUPTI function that takes one parameter struct, with these fields set, and returns the
/// struct for its outputs. It must be used in an `unsafe` block whose SAFETY comment covers the
/// fields.
macro_rules! call {
    ($cupti:expr, $function:ident($params:ident { $($field:ident: $value:expr),* $(,)? })) => {{
        let mut params = cupti_sys::$params::new();
        $(params.$field = $value;)*
        $cupti.$function(&mut params).map(|()| params)
    }};
}
use call;

/// Copies a string of CUPTI's. Null is the empty string.
///
/// # Safety
///
/// `pointer` must be null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}
