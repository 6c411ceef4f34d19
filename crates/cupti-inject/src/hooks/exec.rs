//! Adds our environment variables back when the program starts another, so that it is traced too.
//!
//! Launchers often give a worker a new environment, with only the variables that they know.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, ptr};

use crate::settings;

/// A null-terminated array of C strings, such as `argv` or `envp`. A null pointer is an empty list.
pub(super) type List = *const *const c_char;

/// The size of the copied environment, which is on the stack because a hook may not allocate. A
/// longer environment is passed on unchanged, and the recorder reports that process as untraced.
const MAX_VARIABLES: usize = 1024;

/// Our variables as they were when tracing started, each as `NAME=value`.
static OURS: OnceLock<Vec<CString>> = OnceLock::new();

pub(super) fn remember_our_variables() {
    let entries = env::vars_os().filter_map(|(name, value)| {
        let name = name.as_bytes();
        settings::is_our_variable(name)
            .then(|| CString::new([name, b"=", value.as_bytes()].concat()).ok())?
    });
    _ = OURS.set(entries.collect());
}

/// The environment of this process.
pub(super) fn current() -> List {
    unsafe extern "C" {
        static mut environ: List;
    }
    // SAFETY: libc's own `execv` reads it in the same way.
    unsafe { environ }
}

/// Saves the records, and then calls `exec` as [`with_our_variables`] does.
///
/// # Safety
/// `variables` must be a valid [`List`].
pub(super) unsafe fn replace(variables: List, exec: impl FnOnce(List) -> c_int) -> c_int {
    crate::exit::flush();
    // SAFETY: the caller guarantees that the arguments are valid.
    unsafe { with_our_variables(variables, exec) }
}

/// Calls `start` with `variables`, or with a copy that has ours too if they were left out.
///
/// # Safety
/// `variables` must be a valid [`List`].
pub(super) unsafe fn with_our_variables(
    variables: List,
    start: impl FnOnce(List) -> c_int,
) -> c_int {
    // SAFETY: the caller says that the list is valid, and it is not read past its null.
    let entry =
        |index| unsafe { variables.as_ref().and_then(|_| (*variables.add(index)).as_ref()) };
    // SAFETY: each entry is a C string.
    let theirs = (0..).map_while(entry).map(|entry| unsafe { CStr::from_ptr(entry) });
    let is_set = |name: &[u8]| theirs.clone().any(|entry| name_of(entry) == name);
    let ours = OURS.get().map_or(&[][..], Vec::as_slice);
    let is_other_tool = |entry: &CStr| {
        name_of(entry) == settings::CUDA_INJECTION.as_bytes()
            && !ours.iter().any(|own| **own == *entry)
    };
    let is_deliberate = is_set(settings::OUTPUT.as_bytes()) || theirs.clone().any(is_other_tool);
    if is_deliberate || theirs.clone().count() + ours.len() >= MAX_VARIABLES {
        return start(variables);
    }
    let missing = ours.iter().map(CString::as_c_str).filter(|entry| !is_set(name_of(entry)));
    start_with_copy(theirs.clone().chain(missing), start)
}

/// A function of its own, so that the usual case takes no room on the stack.
#[inline(never)]
fn start_with_copy<'a>(
    entries: impl Iterator<Item = &'a CStr>,
    start: impl FnOnce(List) -> c_int,
) -> c_int {
    let mut copy = [ptr::null(); MAX_VARIABLES];
    copy.iter_mut().zip(entries).for_each(|(slot, entry)| *slot = entry.as_ptr());
    start(copy.as_ptr())
}

fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|byte| *byte == b'=').next().unwrap_or_default()
}
