//! Why counters could not be read, in five kinds that a harness can report as results.

use cupti_sys::{CUptiResult as Status, Driver};

use crate::os;

/// A failure to read counters. None of them ever shows as a reading of zero.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver keeps its counters for administrators.
    #[error(
        "no permission to read GPU counters ({cause}). Run as root (in a container, with \
         `--cap-add SYS_ADMIN`), or load the nvidia module with \
         NVreg_RestrictProfilingToAdminUsers=0"
    )]
    #[non_exhaustive]
    Permission {
        /// The call that was refused.
        cause: String,
    },
    /// The chip has no such metric.
    #[error("{chip} has no metric {name:?}{}", suggest(.near))]
    #[non_exhaustive]
    Metric {
        /// The name that was asked for.
        name: String,
        /// The chip, such as `GH100`.
        chip: String,
        /// The nearest names that it does have.
        near: Vec<String>,
    },
    /// The chip has each of these metrics, and cannot collect them in one measurement.
    #[error("{chip} cannot collect {name:?} together with {}. Measure it separately", .others.join(", "))]
    #[non_exhaustive]
    Conflict {
        /// The first metric that conflicts with those before it.
        name: String,
        /// The chip, such as `GH100`.
        chip: String,
        /// The metric that it conflicts with, or all the metrics before it if no single one is the
        /// cause.
        others: Vec<String>,
    },
    /// There is no profiler to be had: no driver, an old CUPTI, or another tool holds the counters.
    #[error("GPU counters are unavailable: {0}")]
    Profiler(String),
    /// A measurement began and yielded no result.
    #[error("collecting GPU counters failed: {0}")]
    Collection(String),
    /// The name of a range or a metric cannot be given to CUPTI.
    #[error("{name:?} is not a valid name: {reason}")]
    #[non_exhaustive]
    InvalidName {
        /// The name.
        name: String,
        /// What is wrong with it.
        reason: &'static str,
    },
}

impl Error {
    /// Whether this is an [`Error::Profiler`] in a process that has no GPU: there is no driver, only
    /// a stub of one, or no visible device. On a machine that has a GPU, a missing CUPTI, a missing
    /// permission and a thread with no CUDA context do not count.
    ///
    /// The variant holds only a message, so this asks the driver, which initializes CUDA (see
    /// [`Driver::has_no_device`]). On a machine with no GPU it is therefore true for every
    /// `Profiler` error, including one for an unknown chip name.
    pub fn is_no_gpu(&self) -> bool {
        matches!(self, Self::Profiler(_))
            && !os::is_forked()
            && Driver::load().map_or_else(|error| error.is_no_gpu(), Driver::has_no_device)
    }

    /// A stable identifier for programs to match on, such as `gpu_counter_permission_error`.
    pub fn machine_name(&self) -> &'static str {
        match self {
            Self::Permission { .. } => "gpu_counter_permission_error",
            Self::Metric { .. } | Self::Conflict { .. } => "gpu_counter_metric_error",
            Self::Profiler(_) => "gpu_counter_profiler_error",
            Self::Collection(_) => "gpu_counter_collection_error",
            Self::InvalidName { .. } => "gpu_counter_invalid_name",
        }
    }

    /// The machine name, `: ` and the message. It is the detail of a loss that this error caused.
    pub fn detail(&self) -> String {
        format!("{}: {self}", self.machine_name())
    }

    /// The machine name and the message of a [`detail`](Self::detail), if `text` is one.
    pub fn split_detail(text: &str) -> Option<(&str, &str)> {
        text.split_once(": ").filter(|(name, _)| name.starts_with("gpu_counter_"))
    }

    /// A short title for people.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Permission { .. } => "GPU counters: insufficient privileges",
            Self::Metric { .. } | Self::Conflict { .. } => "GPU counters: metric unavailable",
            Self::Profiler(_) => "GPU counters: profiler unavailable or busy",
            Self::Collection(_) => "GPU counters: collection failed",
            Self::InvalidName { .. } => "GPU counters: invalid name",
        }
    }

    /// Classifies the failure of a call that prepares a measurement.
    pub(super) fn in_setup(error: cupti_sys::Error) -> Self {
        // A device that another process is profiling answers with any of these.
        Self::by_status(&error).unwrap_or_else(|| match error.status() {
            Some(Status::CUPTI_ERROR_UNKNOWN | Status::CUPTI_ERROR_INVALID_OPERATION) => {
                Self::busy(&error)
            }
            _ => Self::Profiler(error.to_string()),
        })
    }

    /// Classifies the failure of a call that takes or reads a measurement.
    pub(super) fn in_collection(error: cupti_sys::Error) -> Self {
        Self::by_status(&error).unwrap_or_else(|| Self::Collection(error.to_string()))
    }

    /// Converts an error from the hub.
    pub(super) fn in_hub(error: crate::Error) -> Self {
        Self::Profiler(error.to_string())
    }

    /// The failures that mean the same whichever call has them.
    fn by_status(error: &cupti_sys::Error) -> Option<Self> {
        if let cupti_sys::Error::MissingSymbol { .. } = error {
            return Some(Self::Profiler(format!("they need CUPTI 12.6 or later, and {error}")));
        }
        match error.status()? {
            Status::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES
            | Status::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => {
                Some(Self::Permission { cause: error.to_string() })
            }
            Status::CUPTI_ERROR_HARDWARE_BUSY => Some(Self::busy(error)),
            _ => None,
        }
    }

    fn busy(error: &cupti_sys::Error) -> Self {
        Self::Profiler(format!(
            "{error}. Another profiler may hold them: stop it, or for DCGM run \
             `dcgmi profile --pause`"
        ))
    }
}

fn suggest(near: &[String]) -> String {
    if near.is_empty() { String::new() } else { format!(". Did you mean {}?", near.join(", ")) }
}

/// `name` as CUPTI takes it.
pub(super) fn c_name(name: &str) -> Result<std::ffi::CString, Error> {
    let invalid = |reason| Error::InvalidName { name: name.chars().take(80).collect(), reason };
    match name.len() {
        0 => Err(invalid("it is empty")),
        256.. => Err(invalid("it is longer than 255 bytes")),
        _ => std::ffi::CString::new(name).map_err(|_| invalid("it holds a NUL")),
    }
}
