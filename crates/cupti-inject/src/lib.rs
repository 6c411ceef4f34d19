#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate is called from C, and hooks the end of the process")]

mod counters;
mod exit;
mod file_thread;
mod hang;
mod hooks;
mod host;
mod last_thread;
mod nvtx;
mod outlet;
mod program_ranges;
mod schedule;
mod settings;
mod tracer;
mod untraced;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

pub use counters::{Replay, sample_stalls};
pub use program_ranges::Injected;
pub use settings::{Capture, Settings, SettingsError};
pub use untraced::{Untraced, UntracedListener};

/// Called by the driver, as CUDA starts, if `CUDA_INJECTION64_PATH` names this library.
///
/// It always reports success: the program must run whether or not it can be traced.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static STARTED: Once = Once::new();
    contained(|| STARTED.call_once(tracer::start));
    1
}

/// Stops or resumes taking stacks, for a benchmark that compares the two within one process.
#[unsafe(no_mangle)]
extern "C" fn cuscope_take_stacks(take: c_int) {
    contained(|| host::Host::get().gate().session.as_ref().map(|it| it.take_stacks(take != 0)));
}

/// Runs `work`, and keeps a panic from reaching the program.
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
