//! The driver's library, `libcuda`.

use std::env;
use std::path::Path;
use std::sync::OnceLock;

use crate::error::means_no_gpu;
use crate::library::Library;
use crate::{Attempt, CUresult, Error, Version};

/// The few functions of the CUDA driver that a profiler needs itself.
#[derive(Debug)]
pub struct Driver {
    pub(crate) library: Library,
}

impl Driver {
    /// The process's driver: `CUSCOPE_LIBCUDA` if that is set, or else `libcuda.so.1`.
    ///
    /// It is loaded once, and not initialised.
    pub fn load() -> Result<&'static Self, Error> {
        static LOADED: OnceLock<Driver> = OnceLock::new();
        if let Some(driver) = LOADED.get() {
            return Ok(driver);
        }
        let chosen = env::var_os("CUSCOPE_LIBCUDA").filter(|path| !path.is_empty());
        let driver = Self::open(chosen.unwrap_or_else(|| "libcuda.so.1".into()))?;
        Ok(LOADED.get_or_init(|| driver))
    }

    /// Loads the driver's library at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let library = Library::open(path.as_ref(), Self::FUNCTIONS)
            .and_then(|library| library.require_function("cuDriverGetVersion"))
            .map_err(|tried| Error::NoDriver { tried })?;
        let mut driver = Self { library };
        let mut api = 0;
        // SAFETY: the pointer is to a live integer, and the call needs no `cuInit`.
        unsafe { driver.cuDriverGetVersion(&mut api) }
            .map_err(|error| Error::NoDriver { tried: Attempt::new(driver.path(), error) })?;
        driver.library.version = Version::from_driver_api(api.unsigned_abs());
        Ok(driver)
    }

    /// Where the library is.
    pub fn path(&self) -> &Path {
        &self.library.path
    }

    /// The newest CUDA release that the driver supports.
    pub fn version(&self) -> Version {
        self.library.version
    }

    /// Whether the driver reports that this process has no device. A driver that fails for any
    /// other reason gives `false`.
    ///
    /// This calls `cuInit`. Do not use it inside a CUPTI callback, or before forking a child that
    /// will use CUDA.
    pub fn has_no_device(&self) -> bool {
        let mut count = 0;
        // SAFETY: `cuInit` may be called any number of times, and the pointer is to a live integer.
        match unsafe { self.cuInit(0).and_then(|()| self.cuDeviceGetCount(&mut count)) } {
            Ok(()) => count == 0,
            Err(error) => matches!(error, Error::Driver { status, .. } if means_no_gpu(status)),
        }
    }

    #[inline]
    pub(crate) fn check(&self, function: &'static str, status: CUresult) -> Result<(), Error> {
        if status == CUresult::CUDA_SUCCESS {
            return Ok(());
        }
        let name = self.library.status_name("cuGetErrorName", status.0);
        Err(Error::Driver { function, status, name })
    }
}
