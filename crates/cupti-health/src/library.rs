//! Loads NVML, once for the process.

use std::env;
use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

const FILE: &str = "libnvidia-ml.so.1";
/// Names another file to load.
const VARIABLE: &str = "CUSCOPE_NVML";
/// `NVML_ERROR_GPU_NOT_FOUND`, for which nvml-wrapper has no variant.
const GPU_NOT_FOUND: u32 = 28;

static NVML: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();

/// Why there can be no records of health.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The library is missing or cannot be loaded. This holds the loader's message.
    #[error(
        "NVML cannot be loaded ({0}). It comes with the driver; a container needs `utility` in \
         NVIDIA_DRIVER_CAPABILITIES"
    )]
    NotLoaded(String),
    /// It is there, and does not work. This holds its message.
    #[error("NVML does not work ({0}); see what `nvidia-smi` says")]
    Failed(String),
}

impl Unavailable {
    /// Whether the machine has no NVIDIA driver or no GPU: NVML's library, which is installed with
    /// the driver, is missing, or NVML reports that the driver is not loaded or found no GPU. A
    /// broken driver and a missing permission do not count.
    ///
    /// This crate never loads CUDA, which has two consequences. `CUDA_VISIBLE_DEVICES` has no
    /// effect here. And a container that is given a GPU without NVML looks like one with no GPU.
    pub fn is_no_gpu(&self) -> bool {
        match self {
            Self::NotLoaded(_) => true,
            // The variant holds only a message. NVML is started once, and its status is kept.
            Self::Failed(_) => matches!(
                NVML.get(),
                Some(Err(NvmlError::DriverNotLoaded | NvmlError::UnexpectedVariant(GPU_NOT_FOUND)))
            ),
        }
    }

    fn of(error: &NvmlError) -> Self {
        match error {
            NvmlError::LibloadingError(error) => Self::NotLoaded(error.to_string()),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// Loads and initializes NVML. It is never shut down, because a thread may be blocked inside it.
pub(crate) fn load() -> Result<&'static Nvml, Unavailable> {
    let loaded = NVML.get_or_init(|| {
        let file = env::var_os(VARIABLE).filter(|it| !it.is_empty()).unwrap_or(FILE.into());
        Nvml::builder().lib_path(&file).init()
    });
    loaded.as_ref().map_err(Unavailable::of)
}

/// Loads NVML and gives the driver's version, or says why health cannot be read here.
///
/// It blocks for as long as NVML does.
pub fn check() -> Result<String, Unavailable> {
    load()?.sys_driver_version().map_err(|error| Unavailable::of(&error))
}
