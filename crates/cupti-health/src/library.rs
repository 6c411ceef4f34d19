//! Loads NVML, once for the process.

use std::env;
use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

const FILE: &str = "libnvidia-ml.so.1";
/// Names another file to load.
const VARIABLE: &str = "CUSCOPE_NVML";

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
    fn of(error: NvmlError) -> Self {
        match error {
            NvmlError::LibloadingError(error) => Self::NotLoaded(error.to_string()),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// It is never shut down, since a thread may be blocked inside it.
pub(crate) fn load() -> Result<&'static Nvml, Unavailable> {
    static NVML: OnceLock<Result<Nvml, Unavailable>> = OnceLock::new();
    let loaded = NVML.get_or_init(|| {
        let file = env::var_os(VARIABLE).filter(|it| !it.is_empty()).unwrap_or(FILE.into());
        Nvml::builder().lib_path(&file).init().map_err(Unavailable::of)
    });
    loaded.as_ref().map_err(Clone::clone)
}

/// Loads NVML and gives the driver's version, or says why health cannot be read here.
///
/// It blocks for as long as NVML does.
pub fn check() -> Result<String, Unavailable> {
    load()?.sys_driver_version().map_err(Unavailable::of)
}
