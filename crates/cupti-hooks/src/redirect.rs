//! Makes every object in the process, now and later, call our hooks in place of some functions.
//!
//! The driver loads us too late for our symbols to take precedence, and `LD_PRELOAD` would put us
//! into every shell and helper that a job starts. So this takes three steps:
//!
//! 1. It changes each function's entry in the symbol table of the object that exports it. From then
//!    on the loader gives out the hook: to `dlsym`, to lazy binding, and to a library that is loaded
//!    later, before that library's constructors run.
//! 2. It waits for any `dlopen` that began earlier.
//! 3. It replaces the old addresses that objects already hold. An object that another thread is
//!    relocating at that moment holds none, because of the first two steps, so it is not touched.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::elf::{Object, for_each_object};

/// A function of a shared library, and its replacement.
#[derive(Debug)]
pub struct Hook {
    /// The function's symbol.
    pub name: &'static CStr,
    /// The address of the function to call in its place.
    pub replacement: usize,
    /// What the program would call without us, which may be another tool's hook. 0 if there is none.
    pub original: &'static AtomicUsize,
}

/// Fills in each hook's `original`.
pub fn find_originals(hooks: &[Hook]) {
    for_each_object(|object| {
        for hook in hooks.iter().filter(|hook| hook.original.load(SeqCst) == 0) {
            if let Some(offset) = object.export(hook.name) {
                hook.original.store(object.base.wrapping_add(offset.load(Relaxed)), SeqCst);
            }
        }
    });
}

/// Installs the hooks, and says whether they also reach the libraries that are loaded later.
///
/// # Safety
/// Each replacement must be callable exactly as the function of that name is, and the library
/// that has the original must be fully loaded. Neither may ever be unloaded.
pub unsafe fn redirect(hooks: &[Hook]) -> bool {
    let mut reaches_later = true;
    for_each_object(|object| {
        let is_here =
            |hook: &&Hook| object.segment_contains(hook.original.load(SeqCst), libc::PF_X);
        for hook in hooks.iter().filter(is_here) {
            let [old, new] = [hook.original.load(SeqCst), hook.replacement]
                .map(|address| address.wrapping_sub(object.base));
            // SAFETY: the caller vouches that the object is loaded. The loader adds the base to this
            // offset, and gets the replacement.
            let replace = |offset| unsafe { object.replace(offset, old, new) };
            reaches_later &= object.export(hook.name).is_some_and(replace);
        }
    });
    if !reaches_later {
        // Without step 1, step 3 could change the protection of a page that the loader is still
        // writing to.
        return false;
    }
    wait_for_loader();
    // SAFETY: the caller vouches for the replacements.
    for_each_object(|object| unsafe { redirect_imports(object, hooks) });
    true
}

fn wait_for_loader() {
    // SAFETY: all zeros is a valid `Dl_info`, and any address may be asked about. The call takes the
    // lock that `dlopen` holds until its library is complete.
    unsafe { libc::dladdr(wait_for_loader as *const _, &mut std::mem::zeroed()) };
}

/// # Safety
/// As for [`redirect`], whose first two steps must be done.
unsafe fn redirect_imports(object: &Object<'_>, hooks: &[Hook]) {
    if object.segment_contains(redirect as *const () as usize, libc::PF_X) {
        return;
    }
    for slot in object.import_slots() {
        let address = slot.load(Relaxed);
        if address != 0
            && let Some(hook) = hooks.iter().find(|hook| hook.original.load(Relaxed) == address)
        {
            // SAFETY: an object that holds the original address is fully loaded, and the replacement
            // can be called as that function.
            unsafe { object.replace(slot, address, hook.replacement) };
        }
    }
}
