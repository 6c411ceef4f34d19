//! A shared library that stays loaded, and its table of functions.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::{fmt, mem};

use crate::{Attempt, Error, Version};

/// A loaded library. It is never unloaded, because CUPTI and the driver leave threads and exit
/// handlers behind.
pub(crate) struct Library {
    /// The name of each function, and its address if the library has it.
    functions: Vec<(&'static str, Option<NonNull<c_void>>)>,
    pub path: PathBuf,
    pub version: Version,
}

// SAFETY: the pointers are to code, which any thread may call, and are never changed.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// Loads `path`, or what the system's loader finds for a bare name.
    ///
    /// Every function is looked up now, as `dlsym` takes a lock that a callback must not wait for.
    pub fn open(path: &Path, names: &[&'static str]) -> Result<Self, Attempt> {
        let c_path =
            CString::new(path.as_os_str().as_bytes()).map_err(|e| Attempt::new(path, e))?;
        // SAFETY: the path is a C string. The library's initialisers are trusted as its user's own.
        let handle = unsafe { libc::dlopen(c_path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        if handle.is_null() {
            // SAFETY: after a failure `dlerror` gives this thread's message, which is copied at once.
            let message = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            let prefix = format!("{}: ", path.display());
            return Err(Attempt::new(path, message.strip_prefix(&prefix).unwrap_or(&message)));
        }
        let look_up = |name: &str| {
            let name = CString::new(name).ok()?;
            // SAFETY: the handle is open for good, and the name is a C string.
            NonNull::new(unsafe { libc::dlsym(handle, name.as_ptr()) })
        };
        Ok(Self {
            functions: names.iter().map(|&name| (name, look_up(name))).collect(),
            path: path.to_owned(),
            version: Version::new(0, 0),
        })
    }

    /// Checks that the library defines `function`, and learns the path behind a bare name.
    pub fn require_function(mut self, function: &str) -> Result<Self, Attempt> {
        let Some(address) = self.named(function) else {
            return Err(Attempt::new(self.path, format!("it has no {function}")));
        };
        // SAFETY: `Dl_info` is plain data, and on success its file name is a C string that lives as
        // long as the library.
        unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            if libc::dladdr(address.as_ptr(), &mut info) != 0 && !info.dli_fname.is_null() {
                self.path = OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into();
            }
        }
        Ok(self)
    }

    pub fn named(&self, function: &str) -> Option<NonNull<c_void>> {
        self.functions.iter().find(|(name, _)| *name == function)?.1
    }

    #[inline]
    pub fn function(&self, slot: usize) -> Result<NonNull<c_void>, Error> {
        let (function, address) = self.functions[slot];
        address.ok_or_else(|| Error::MissingSymbol {
            function,
            path: self.path.clone(),
            version: self.version,
        })
    }

    /// The name of a status, from `cuptiGetResultString` or `cuGetErrorName`.
    ///
    /// This calls the C function directly. The generated method would call back here if it failed.
    #[cold]
    pub fn status_name(&self, function: &str, status: u32) -> &'static str {
        type Function = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        const UNKNOWN: &str = "unknown status";
        let Some(address) = self.named(function) else { return UNKNOWN };
        let mut name = ptr::null();
        // SAFETY: both functions have this signature, and yield null or a static C string.
        unsafe {
            mem::transmute::<*mut c_void, Function>(address.as_ptr())(status, &mut name);
            if name.is_null() { UNKNOWN } else { CStr::from_ptr(name).to_str().unwrap_or(UNKNOWN) }
        }
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.version)
    }
}
