//! What can go wrong between a source text and a running kernel.

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, DriverError};

/// A failure to compile, load or launch.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no NVIDIA driver.
    #[error("no NVIDIA driver: libcuda.so.1 cannot be loaded")]
    NoDriver,
    /// No usable NVRTC was found.
    #[error(
        "no usable NVRTC; install it (pip install nvidia-cuda-nvrtc) and set CUSCOPE_NVRTC to its \
         path. Tried:\n  {}", tried.join("\n  ")
    )]
    NoNvrtc {
        /// Each library that was tried, with the reason it failed.
        tried: Vec<String>,
    },
    /// NVRTC refused the program.
    #[error("cannot compile {name} ({status}):\n{log}")]
    Compile {
        /// The source's name.
        name: String,
        /// NVRTC's name for the failure.
        status: String,
        /// The compiler's messages.
        log: String,
    },
    /// A text of the source has a NUL byte, where C would cut it short.
    #[error("cannot compile {name}: its text, an option or a header has a NUL byte")]
    NulByte {
        /// The source's name.
        name: String,
    },
    /// The kernel was not named when its source was compiled.
    #[error("the kernel {kernel} was not declared with Source::kernel")]
    UnknownKernel {
        /// The name that was asked for.
        kernel: String,
    },
    /// A kernel's parameters are not those of its Rust declaration.
    #[error("{kernel} takes parameters of {found:?} bytes, but is declared with {declared:?}")]
    Signature {
        /// The kernel.
        kernel: String,
        /// The size of each parameter in Rust.
        declared: Vec<usize>,
        /// The size of each parameter in the compiled code.
        found: Vec<usize>,
    },
    /// A call to the driver failed.
    #[error("the CUDA driver answered {:?}", .0.0)]
    Driver(DriverError),
}

impl Error {
    /// Whether this process has no GPU to use: there is no driver, only the toolkit's stub of one,
    /// or no visible device.
    ///
    /// [`Error::NoNvrtc`] never counts, because compiling needs no GPU. So call
    /// [`open_device`](crate::open_device) before [`Compiler::new`](crate::Compiler::new). A wrong
    /// ordinal and a driver that is installed but broken do not count either.
    pub fn is_no_gpu(&self) -> bool {
        let Self::Driver(DriverError(status)) = self else { return matches!(self, Self::NoDriver) };
        match status {
            CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => true,
            // A driver that starts with no device refuses every ordinal. The version is read first
            // because cudarc panics if there is no driver.
            CUresult::CUDA_ERROR_INVALID_DEVICE => {
                crate::driver_version().is_ok() && matches!(CudaContext::device_count(), Ok(0))
            }
            _ => false,
        }
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}
