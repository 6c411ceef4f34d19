//! What can go wrong in loading and calling the libraries.

use std::fmt;
use std::path::PathBuf;

use crate::{CUptiResult, CUresult, Driver, Version};

/// A library that could not be loaded, or a call that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `libcuda` could not be loaded.
    #[error(
        "no NVIDIA driver: {tried}. Install the driver or, in a container, pass the GPU through \
         (`--gpus all`)"
    )]
    #[non_exhaustive]
    NoDriver {
        /// The library that was asked for.
        tried: Attempt,
    },
    /// No usable `libcupti` was found.
    #[error(
        "no usable CUPTI library. Install one (`pip install nvidia-cuda-cupti` for CUDA 13, \
         `nvidia-cuda-cupti-cu12` for CUDA 12) or set CUSCOPE_CUPTI to its file or folder. Tried:{}",
        .tried.iter().map(|attempt| format!("\n  {attempt}")).collect::<String>()
    )]
    #[non_exhaustive]
    NoCupti {
        /// Every place that was looked at, in order.
        tried: Vec<Attempt>,
    },
    /// The loaded library is older than the function.
    #[error("{} (CUDA {version}) has no {function}", .path.display())]
    #[non_exhaustive]
    MissingSymbol {
        /// The function's name.
        function: &'static str,
        /// The library.
        path: PathBuf,
        /// The library's version.
        version: Version,
    },
    /// A CUPTI function returned a status other than success.
    #[error("{function} failed: {name} ({}){}", .status.0, remedy(function, *.status))]
    #[non_exhaustive]
    Cupti {
        /// The function's name.
        function: &'static str,
        /// What it returned.
        status: CUptiResult,
        /// CUPTI's name for that.
        name: &'static str,
    },
    /// A driver function returned a status other than success.
    #[error("{function} failed: {name} ({})", .status.0)]
    #[non_exhaustive]
    Driver {
        /// The function's name.
        function: &'static str,
        /// What it returned.
        status: CUresult,
        /// The driver's name for that.
        name: &'static str,
    },
}

impl Error {
    /// Whether this process has no GPU to use, as opposed to a GPU on which something failed.
    ///
    /// It is true in these cases:
    ///
    /// - The driver's library is missing, or is the toolkit's stub.
    /// - The driver reports no device: the machine has none, or `CUDA_VISIBLE_DEVICES` hides them.
    ///
    /// It is false for a missing CUPTI on a machine that has a GPU, and for a driver that is
    /// installed but broken, such as one that does not match its kernel module. It is also false
    /// when [`Cupti::load_for_host_api`](crate::Cupti::load_for_host_api), which needs no GPU,
    /// fails on a machine with no driver.
    ///
    /// CUPTI has no status for "no device". So unless the error itself settles the question, this
    /// calls [`Driver::has_no_device`], which initializes CUDA.
    pub fn is_no_gpu(&self) -> bool {
        match self {
            Self::NoDriver { .. } => true,
            Self::Driver { status, .. } if means_no_gpu(*status) => true,
            _ => Driver::load().is_ok_and(Driver::has_no_device),
        }
    }

    /// The status, if this is a failed CUPTI call.
    pub fn status(&self) -> Option<CUptiResult> {
        match self {
            Self::Cupti { status, .. } => Some(*status),
            _ => None,
        }
    }
}

pub(crate) fn means_no_gpu(status: CUresult) -> bool {
    matches!(status, CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)
}

/// Advice to append to an error. A CUPTI that is too old for the driver or the GPU has no status
/// for that: its first calls just fail with one of these two.
fn remedy(function: &str, status: CUptiResult) -> &'static str {
    let is_first = function.starts_with("cuptiSubscribe") || function == "cuptiActivityEnable";
    match status {
        CUptiResult::CUPTI_ERROR_NOT_INITIALIZED | CUptiResult::CUPTI_ERROR_INVALID_DEVICE
            if is_first =>
        {
            ". This CUPTI may be too old for the driver or the GPU: set CUSCOPE_CUPTI to a newer one"
        }
        _ => "",
    }
}

/// A file or folder that yielded no library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The file or folder.
    pub path: PathBuf,
    /// Why it could not be used.
    pub reason: String,
}

impl Attempt {
    pub(crate) fn new(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self { path: path.into(), reason: reason.to_string() }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.reason)
    }
}
