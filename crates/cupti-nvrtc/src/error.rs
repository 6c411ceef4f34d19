//! What can go wrong between a source text and a running kernel.

use cudarc::driver::DriverError;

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

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}
