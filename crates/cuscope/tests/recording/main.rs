//! `record`, `ctl`, `collect` and `doctor`, run as users run them, on the test double of CUDA.
#![cfg(feature = "record")]

mod collecting;
mod collectives;
mod control;
mod endings;
mod harmless;
mod health;
mod hostile;
mod job;
mod nvtx;
mod refusals;
mod survival;
mod trace;
mod tracing;
mod untraced;
