//! Record what a CUDA program does on the GPU, and analyse the trace.

#[cfg(feature = "record")]
pub mod recording;
pub mod render;
pub mod trace;
