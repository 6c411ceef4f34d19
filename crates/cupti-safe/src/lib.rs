#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "this crate faces C")]

mod activity;
#[cfg(feature = "capture")]
mod capture;
mod collectives;
mod devices;
mod error;
pub mod hub;
mod os;
mod process;
pub mod profiler;
mod session;
mod share;
mod wait;

pub use activity::Activity;
#[cfg(feature = "capture")]
pub use capture::Capture;
pub use cupti_records;
pub use cupti_records as records;
pub use cupti_records::{Record, Sink, Source};
pub use cupti_stacks;
pub use cupti_stacks::Stacks;
pub use cupti_sys;
pub use devices::UuidPrefix;
pub use error::Error;
pub use os::with_signals_blocked;
pub use process::this_process;
pub use session::{Session, SessionBuilder};
pub use share::GraphNodes;
pub use wait::GpuWait;

/// The same type as [`Capture`], under a name that no other cuscope crate uses.
#[cfg(feature = "capture")]
pub type CaptureReplay = Capture;
