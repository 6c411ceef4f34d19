//! CUPTI's library, `libcupti`.

use std::path::Path;
use std::sync::OnceLock;

use crate::library::Library;
use crate::search::major_version;
use crate::{Attempt, CUptiResult, Driver, Error, Search, Version};

/// CUPTI's functions.
#[derive(Debug)]
pub struct Cupti {
    pub(crate) library: Library,
    api_version: u32,
}

static LOADED: OnceLock<Cupti> = OnceLock::new();

impl Cupti {
    /// The process's CUPTI, found by [`Search::this_process`] and loaded once.
    ///
    /// The driver is loaded first, because some versions of CUPTI crash without one.
    pub fn load() -> Result<&'static Self, Error> {
        Self::load_once(Some(Driver::load()?))
    }

    /// Like [`Self::load`], but also works on a machine with no driver.
    ///
    /// Without a driver only the `cuptiProfilerHost…` functions may be called, and
    /// [`Self::version`] knows only the major version.
    pub fn load_for_host_api() -> Result<&'static Self, Error> {
        Self::load_once(Driver::load().ok())
    }

    fn load_once(driver: Option<&Driver>) -> Result<&'static Self, Error> {
        if let Some(cupti) = LOADED.get() {
            return Ok(cupti);
        }
        let cupti = Search::this_process().load(driver)?;
        Ok(LOADED.get_or_init(|| cupti))
    }

    pub(crate) fn open(path: &Path, driver: Option<&Driver>) -> Result<Self, Attempt> {
        let library = Library::open(path, Self::FUNCTIONS)?.require_function("cuptiGetVersion")?;
        let mut cupti = Self { library, api_version: 0 };
        cupti.library.version = if driver.is_some() {
            let mut api = 0;
            // SAFETY: the pointer is to a live integer, and a driver is there.
            unsafe { cupti.cuptiGetVersion(&mut api) }.map_err(|e| Attempt::new(path, e))?;
            cupti.api_version = api;
            Version::from_cupti_api(api)
        } else {
            Version::new(major_version(cupti.path()).unwrap_or(0), 0)
        };
        Ok(cupti)
    }

    /// Where the library is.
    pub fn path(&self) -> &Path {
        &self.library.path
    }

    /// The CUDA release that it belongs to.
    pub fn version(&self) -> Version {
        self.library.version
    }

    /// What `cuptiGetVersion` returned, such as 26 or 130001; 0 if there is no driver.
    pub fn api_version(&self) -> u32 {
        self.api_version
    }

    /// Whether this version has `function`, one of the methods' names.
    pub fn has(&self, function: &str) -> bool {
        self.library.named(function).is_some()
    }

    /// Loads the `libnvperf` libraries that lie beside CUPTI. Call it before any counter function.
    ///
    /// CUPTI asks the system's loader for them by name, which fails for a wheel's copy unless they
    /// are loaded already. They are large, so tracing leaves them alone.
    pub fn load_counter_libraries(&self) -> Result<(), Error> {
        for name in ["libnvperf_host.so", "libnvperf_target.so"] {
            let path = self.path().with_file_name(name);
            if path.exists() {
                Library::open(&path, &[]).map_err(|tried| Error::NoCupti { tried: vec![tried] })?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check(&self, function: &'static str, status: CUptiResult) -> Result<(), Error> {
        if status == CUptiResult::CUPTI_SUCCESS {
            return Ok(());
        }
        let name = self.library.status_name("cuptiGetResultString", status.0);
        Err(Error::Cupti { function, status, name })
    }
}
