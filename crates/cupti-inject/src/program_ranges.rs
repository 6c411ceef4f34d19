//! Lets a traced program open ranges with attributes directly, without NVTX. The Python package
//! uses this under `cuscope record`.
//!
//! Both sides are here: the C functions that the injected library exports, and [`Injected`], which
//! calls them. The caller may have been built from another release, so their signatures must never
//! change.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::slice;

use cupti_records::{Attributes, Name, ProcessId, Value};

use crate::nvtx::ranges;
use crate::panics::catch_panic;
use crate::process_state::ProcessState;
use crate::settings::{self, Settings};

const INT: u64 = 0;
const FLOAT: u64 = 1;
const BOOL: u64 = 2;
const TEXT: u64 = 3;

#[derive(Clone, Copy)]
#[repr(C)]
struct Text {
    start: *const u8,
    length: usize,
}

impl Text {
    fn of(text: &str) -> Self {
        Self { start: text.as_ptr(), length: text.len() }
    }

    /// # Safety
    /// It was made from a string that is still alive.
    unsafe fn read(self) -> Name {
        // SAFETY: by this function's contract.
        Name::from_bytes(unsafe { slice::from_raw_parts(self.start, self.length) })
    }
}

#[repr(C)]
struct Attribute {
    key: Text,
    type_: u64,
    bits: u64,
    text: Text,
}

type Open = unsafe extern "C" fn(Text, *const Attribute, usize) -> u64;
type Close = extern "C" fn(u64);
type Identify = extern "C" fn() -> i64;

/// # Safety
/// `attributes` is the start of a slice of `count`, and all the texts are alive.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuscope_open_range(
    name: Text,
    attributes: *const Attribute,
    count: usize,
) -> u64 {
    // SAFETY: by this function's contract.
    let open = || unsafe {
        let attributes = slice::from_raw_parts(attributes, count).iter().map(|it| {
            let value = match it.type_ {
                INT => Value::Int(it.bits as i64),
                FLOAT => Value::Float(f64::from_bits(it.bits)),
                BOOL => Value::Bool(it.bits != 0),
                _ => Value::Text(it.text.read()),
            };
            (it.key.read(), value)
        });
        ranges::open_without_nvtx(name.read(), &attributes.collect())
    };
    catch_panic(open).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuscope_close_range(token: u64) {
    catch_panic(|| ranges::close_with(token, Attributes::new()));
}

#[unsafe(no_mangle)]
extern "C" fn cuscope_process_id() -> i64 {
    catch_panic(|| ProcessState::get().feed.process().0).unwrap_or(0)
}

/// The copy of this library that `cuscope record` has put into the calling process.
#[derive(Clone, Debug)]
pub struct Injected {
    settings: Settings,
    open: Open,
    close: Close,
    identify: Identify,
}

impl Injected {
    /// Finds the injected library, and loads it if the CUDA driver has not done so yet.
    ///
    /// Returns `None` if the environment does not name both the library and a trace folder, or if
    /// the library is from a release that lacks these functions.
    pub fn find() -> Option<Self> {
        let settings = Settings::from_environment().ok();
        let settings = settings.filter(|it| !it.output.as_os_str().is_empty())?;
        let path = settings::injected_library_path()?;
        let path = CString::new(path.into_vec()).ok()?;
        // SAFETY: the driver is to load the same library, which is never closed here.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        let function = |name: &CStr| {
            // SAFETY: the handle is live, and the name ends in a zero.
            let found =
                (!library.is_null()).then(|| unsafe { libc::dlsym(library, name.as_ptr()) });
            found.filter(|address| !address.is_null())
        };
        // SAFETY: these are the functions above, with their signatures.
        unsafe {
            use std::mem::transmute;
            Some(Self {
                settings,
                open: transmute::<*mut c_void, Open>(function(c"cuscope_open_range")?),
                close: transmute::<*mut c_void, Close>(function(c"cuscope_close_range")?),
                identify: transmute::<*mut c_void, Identify>(function(c"cuscope_process_id")?),
            })
        }
    }

    /// The settings with which this process is traced.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The id that this process has in the trace.
    pub fn process(&self) -> ProcessId {
        ProcessId((self.identify)())
    }

    /// Opens a range on this thread, and gives the token that [closes](Self::close_range) it.
    pub fn open_range(&self, name: &str, attributes: &Attributes) -> u64 {
        let attributes = Vec::from_iter(attributes.iter().map(|(key, value)| {
            let (type_, bits, text) = match value {
                Value::Int(value) => (INT, *value as u64, ""),
                Value::Float(value) => (FLOAT, value.to_bits(), ""),
                Value::Bool(value) => (BOOL, u64::from(*value), ""),
                Value::Text(text) => (TEXT, 0, text.as_str()),
                _ => (TEXT, 0, ""),
            };
            Attribute { key: Text::of(key), type_, bits, text: Text::of(text) }
        }));
        // SAFETY: the slice and the texts outlive the call.
        unsafe { (self.open)(Text::of(name), attributes.as_ptr(), attributes.len()) }
    }

    /// Closes a range, from any thread.
    pub fn close_range(&self, token: u64) {
        (self.close)(token);
    }
}
