//! Finds functions and data in libraries that the program has loaded.

use std::ffi::{CStr, c_void};
use std::ptr;

/// A handle for `dlsym`: one library, which is then never unloaded, or the global scope.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library(*mut c_void);

impl Library {
    pub(crate) const GLOBAL: Self = Self(ptr::null_mut());

    /// The first loaded library whose file name starts with `prefix`. This waits until it is
    /// fully loaded.
    pub(crate) fn loaded(prefix: &str) -> Option<Self> {
        cupti_hooks::loaded_libraries(prefix).iter().find_map(|path| {
            // SAFETY: the path is a C string, and with this flag no code is loaded or run.
            let handle =
                unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            (!handle.is_null()).then_some(Self(handle))
        })
    }

    pub(crate) fn address(self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is never closed, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            // SAFETY: it has no preconditions. It clears our error, so that the program does not
            // see it.
            unsafe { libc::dlerror() };
        }
        (!address.is_null()).then(|| address.expose_provenance())
    }

    /// # Safety
    ///
    /// `F` must be the function pointer type of the symbol.
    pub(crate) unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller guarantees the type.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}
