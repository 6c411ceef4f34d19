#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "the ring is memory that a GPU writes while the host reads it")]
#![allow(unexpected_cfgs, reason = "`--cfg loom` swaps the memory for a model of it")]

mod batch;
mod config;
mod consumer;
mod cpu;
mod error;
#[cfg(feature = "gpu")]
mod gpu;
mod layout;
#[cfg_attr(loom, path = "memory_model.rs")]
mod memory;
mod shared;
#[cfg(feature = "spans")]
mod spans;
mod synthetic;
mod window;

pub use batch::{Batch, Message, Messages};
pub use config::{Config, WhenFull};
pub use consumer::{Consumer, Counts};
pub use cpu::{CpuProducer, Reservation};
#[cfg(feature = "gpu")]
pub use cupti_nvrtc;
#[cfg(feature = "gpu")]
pub use cupti_nvrtc::cudarc;
#[cfg(feature = "spans")]
pub use cupti_records;
pub use error::{Error, WaitError};
#[cfg(feature = "gpu")]
pub use gpu::{DeviceRing, GpuProducer, Metrics};
pub use shared::SharedConsumer;
#[cfg(feature = "spans")]
pub use spans::SpanRecorder;
pub use synthetic::{SharedVerifier, Verified, Verifier};

/// The same type as [`Batch`], under a name that `cupti-records` does not also use.
pub type MessageBatch<'a> = Batch<'a>;

/// The text of `ring.cuh`, with which a kernel sends messages. It needs no other file, and suits
/// both NVRTC and nvcc.
pub const HEADER: &str =
    concat!(include_str!("../kernels/ring_tickets.cuh"), include_str!("../kernels/ring.cuh"));

/// The text of `ring_spans.cuh`, with which a kernel times itself. It includes `ring.cuh`.
pub const SPANS_HEADER: &str = include_str!("../kernels/ring_spans.cuh");
