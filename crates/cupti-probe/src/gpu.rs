//! The device under test, and the compiler for its kernels.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::CudaContext;
use cupti_nvrtc::Compiler;

/// What every check starts from.
#[derive(Debug)]
pub struct Gpu {
    /// The device's primary context. cudarc's automatic synchronization between streams is off, so
    /// each check synchronizes its own streams.
    pub context: Arc<CudaContext>,
    /// Shared by the checks, so that each source compiles once.
    pub compiler: Compiler,
}

impl Gpu {
    /// Opens device `ordinal`.
    pub fn open(ordinal: usize) -> Result<Self> {
        let context = cupti_nvrtc::open_device(ordinal)
            .with_context(|| format!("cannot open GPU {ordinal}"))?;
        // cudarc would add events and waits of its own, which no check could count.
        // SAFETY: a check that uses memory on two streams orders them itself, before it frees it.
        unsafe { context.disable_event_tracking() };
        Ok(Self { context, compiler: Compiler::new()? })
    }
}
