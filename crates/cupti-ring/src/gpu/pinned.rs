//! Pins host pages and maps them into a CUDA context, and frees them only when no kernel can write
//! to them.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cupti_nvrtc::cudarc::driver::sys::{self, CUresult};
use cupti_nvrtc::cudarc::driver::{CudaContext, DriverError};

use crate::Error;
use crate::memory::{Memory, Pages};

/// An owner of pages.
pub(crate) trait PageOwner {
    fn pages(&self) -> &Pages;

    /// Called once the GPU can no longer write to the pages.
    fn on_gpu_finished(&self) {}
}

impl PageOwner for Pages {
    fn pages(&self) -> &Pages {
        self
    }
}

impl PageOwner for Arc<Memory> {
    fn pages(&self) -> &Pages {
        &self.pages
    }

    fn on_gpu_finished(&self) {
        self.finished.store(true, std::sync::atomic::Ordering::Release);
    }
}

/// Pages that are pinned and mapped into a context. Dropping it waits for all of that context's
/// kernels, since any of them may have been given the address.
#[derive(Debug)]
pub(crate) struct Pinned<T: PageOwner> {
    pub(crate) owner: ManuallyDrop<T>,
    pub(crate) context: Arc<CudaContext>,
    /// Where kernels see the pages.
    pub(crate) address: u64,
}

impl<T: PageOwner> Pinned<T> {
    pub(crate) fn new(owner: T, context: &Arc<CudaContext>) -> Result<Self, Error> {
        let (start, bytes) = (owner.pages().start().cast(), owner.pages().len());
        context.bind_to_thread()?;
        // SAFETY: the pages are mapped, and `drop` keeps them so for as long as a kernel may run.
        unsafe { sys::cuMemHostRegister_v2(start, bytes, sys::CU_MEMHOSTREGISTER_DEVICEMAP) }
            .result()?;
        let mut pinned =
            Self { owner: ManuallyDrop::new(owner), context: context.clone(), address: 0 };
        // SAFETY: the pages are registered, and the result goes to a live integer.
        unsafe { sys::cuMemHostGetDevicePointer_v2(&mut pinned.address, start, 0) }.result()?;
        Ok(pinned)
    }

    /// Waits until no kernel of the context is running. Returns false if the driver fails in a way
    /// that leaves that unknown.
    pub(crate) fn wait_for_kernels(&self) -> bool {
        // Clears any error that cudarc saved from a destructor. Otherwise `synchronize` would
        // return that error without waiting.
        _ = self.context.check_err();
        self.context.synchronize().map_or_else(is_fatal, |()| true)
    }
}

impl<T: PageOwner> Drop for Pinned<T> {
    fn drop(&mut self) {
        // Better to leak the pages than to free what a kernel may still write.
        if self.wait_for_kernels() {
            self.owner.on_gpu_finished();
            // SAFETY: `new` registered these pages, and no kernel runs. In a failed context this
            // fails too, but then no kernel will ever run.
            _ = unsafe { sys::cuMemHostUnregister(self.owner.pages().start().cast()) };
            // SAFETY: this is the owner's last use.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

/// Whether the error means that all of a context's kernels have stopped for good.
pub(crate) fn is_fatal(error: DriverError) -> bool {
    matches!(
        error.0,
        CUresult::CUDA_ERROR_ASSERT
            | CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED
            | CUresult::CUDA_ERROR_DEINITIALIZED
            | CUresult::CUDA_ERROR_ECC_UNCORRECTABLE
            | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
            | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUresult::CUDA_ERROR_INVALID_PC
            | CUresult::CUDA_ERROR_LAUNCH_FAILED
            | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
            | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
    )
}
