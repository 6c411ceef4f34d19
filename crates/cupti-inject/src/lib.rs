#![doc = include_str!("../README.md")]
//!
//! # Layers
//!
//! A module imports only from the rows below its own. `.ci/checks/layers` fails on a cycle.
//!
//! ```text
//! entry points   lib (InitializeInjection)     program_ranges (cuscope_open_range)
//! tracing        tracer (start-up, control)    nvtx (InitializeInjectionNvtx2)
//! services       counters    spool_sink    hooks    untraced    last_thread
//! shared state   process_state    file_thread    exit    hang
//! data           schedule    nvtx_registry
//! base           settings    panics    thread_names
//! ```
//!
//! `tracer` starts the services when CUDA starts. NVTX may be used long before that, so `tracer`
//! and `nvtx` never call each other. Both work on the `ProcessState`, which is created on first
//! use.
#![allow(unsafe_code, reason = "this crate is called from C, and hooks the end of the process")]

mod counters;
mod exit;
mod file_thread;
mod hang;
mod hooks;
mod last_thread;
mod nvtx;
mod nvtx_registry;
mod panics;
mod process_state;
mod program_ranges;
mod schedule;
mod settings;
mod spool_sink;
mod thread_names;
mod tracer;
mod untraced;

use std::ffi::c_int;
use std::sync::Once;

pub use counters::{Replay, sample_stalls};
pub use cupti_safe::{Activity, GraphNodes, Stacks, UuidPrefix};
pub use program_ranges::Injected;
pub use settings::{Capture, Settings, SettingsError};
pub use untraced::{Untraced, UntracedListener};
pub use {cupti_records, cupti_safe, cupti_spool, regex_lite};

use crate::panics::catch_panic;
use crate::process_state::ProcessState;

/// The part of a program to trace. This is [`Capture`] under a name that cannot be confused with
/// `cupti_safe::Capture`, which reads a file of raw CUPTI buffers.
pub type CaptureRange = Capture;

/// Called by the driver, as CUDA starts, if `CUDA_INJECTION64_PATH` names this library.
///
/// It always reports success: the program must run whether or not it can be traced.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static STARTED: Once = Once::new();
    catch_panic(|| STARTED.call_once(tracer::start));
    1
}

/// Stops or resumes taking stacks, for a benchmark that compares the two within one process.
#[unsafe(no_mangle)]
extern "C" fn cuscope_take_stacks(take: c_int) {
    catch_panic(|| {
        ProcessState::get().switch().session.as_ref().map(|it| it.take_stacks(take != 0))
    });
}
