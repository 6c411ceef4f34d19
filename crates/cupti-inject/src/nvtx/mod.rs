//! NVTX, through a function table of our own.
//!
//! CUPTI's own handler crashes if NVTX is used before CUDA starts, and costs more. Every library
//! that uses NVTX has its own copy of the table, and calls [`InitializeInjectionNvtx2`] for it.

mod abi;
mod domains;
mod extension;
mod nccl;
pub(crate) mod ranges;
mod recent;
mod schemas;
mod strings;

use std::ffi::{c_char, c_int, c_void};

use cupti_records::{Name, RangeKind, Thread, ThreadId};
use libc::wchar_t;

use self::abi::{Attributes, GetExportTable, Module, Payload};
use self::domains::Domain;
pub(crate) use self::domains::Domains;
use self::ranges::Fields;
pub(crate) use self::strings::Strings;
use crate::contained;
use crate::host::Host;

/// Called by NVTX, on its first use, if `NVTX_INJECTION64_PATH` names this library.
///
/// # Safety
/// `get_export_table` must be NVTX's.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: GetExportTable) -> c_int {
    macro_rules! numbered {
        ($($id:literal => $function:expr,)+) => { &[$(($id, $function as *const ())),+] };
    }
    let core = numbered! {
        1 => mark::<Attributes>, 2 => mark::<c_char>, 3 => mark::<wchar_t>,
        4 => start::<Attributes>, 5 => start::<c_char>, 6 => start::<wchar_t>, 7 => end,
        8 => push::<Attributes>, 9 => push::<c_char>, 10 => push::<wchar_t>, 11 => pop,
        12 => name_category::<c_char>, 13 => name_category::<wchar_t>,
        14 => name_thread::<c_char>, 15 => name_thread::<wchar_t>,
    };
    let domains = numbered! {
        1 => mark_in::<Attributes>, 2 => start_in::<Attributes>, 3 => end_in,
        4 => push_in::<Attributes>, 5 => pop_in,
        8 => name_category_in::<c_char>, 9 => name_category_in::<wchar_t>,
        10 => register_string::<c_char>, 11 => register_string::<wchar_t>,
        12 => create_domain::<c_char>, 13 => create_domain::<wchar_t>,
    };
    // SAFETY: each function has the signature that NVTX gives its id. NVTX makes no-ops of the rest.
    unsafe {
        // NVTX 1 has no domains.
        abi::fill(get_export_table, Module::Domains, domains);
        abi::fill(get_export_table, Module::Core, core).into()
    }
}

// In all that follows, the pointers are null or as NVTX's documentation requires: strings end in a
// zero, and handles came from us.

type Handle = Option<&'static Domain>;

unsafe extern "C" fn mark<P: Payload>(payload: *const P) {
    // SAFETY: passed on as given.
    unsafe { mark_in(None, payload) }
}

unsafe extern "C" fn mark_in<P: Payload>(domain: Handle, payload: *const P) {
    // SAFETY: passed on as given.
    contained(|| ranges::open(domain, unsafe { P::event(payload, domain) }, RangeKind::Mark));
}

unsafe extern "C" fn start<P: Payload>(payload: *const P) -> u64 {
    // SAFETY: passed on as given.
    unsafe { start_in(None, payload) }
}

unsafe extern "C" fn start_in<P: Payload>(domain: Handle, payload: *const P) -> u64 {
    // SAFETY: passed on as given.
    contained(|| ranges::open(domain, unsafe { P::event(payload, domain) }, RangeKind::Detached))
        .unwrap_or(0)
}

extern "C" fn end(token: u64) {
    contained(|| ranges::close(token, Fields::default()));
}

extern "C" fn end_in(_: Handle, token: u64) {
    end(token);
}

unsafe extern "C" fn push<P: Payload>(payload: *const P) -> c_int {
    // SAFETY: passed on as given.
    unsafe { push_in(None, payload) }
}

unsafe extern "C" fn push_in<P: Payload>(domain: Handle, payload: *const P) -> c_int {
    // SAFETY: passed on as given.
    level(contained(|| ranges::push(domain, unsafe { P::event(payload, domain) })))
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    level(contained(|| ranges::pop(domain, Fields::default())))
}

/// The depth of a range from 0, or a negative number for an error.
fn level(depth: Option<Option<usize>>) -> c_int {
    depth.flatten().map_or(-1, |depth| depth as c_int)
}

unsafe extern "C" fn name_category<P: Payload>(category: u32, name: *const P) {
    // SAFETY: passed on as given.
    unsafe { name_category_in(None, category, name) }
}

unsafe extern "C" fn name_category_in<P: Payload>(domain: Handle, category: u32, name: *const P) {
    contained(|| {
        // SAFETY: passed on as given.
        Host::get().domains.or_default(domain).name_category(category, unsafe { text(name) })
    });
}

unsafe extern "C" fn name_thread<P: Payload>(thread: u32, name: *const P) {
    contained(|| {
        let feed = &Host::get().feed;
        // SAFETY: passed on as given.
        feed.submit(Thread::new(feed.process(), ThreadId(thread.into()), unsafe { text(name) }));
    });
}

unsafe extern "C" fn register_string<P: Payload>(_: Handle, string: *const P) -> *const c_void {
    // SAFETY: passed on as given.
    contained(|| Host::get().strings.register(unsafe { text(string) })).unwrap_or_default()
}

unsafe extern "C" fn create_domain<P: Payload>(name: *const P) -> Handle {
    // SAFETY: passed on as given.
    contained(|| Host::get().domains.named(unsafe { text(name) }))
}

/// # Safety
/// As for [`Payload::event`].
unsafe fn text<P: Payload>(string: *const P) -> Name {
    // SAFETY: passed on as given.
    unsafe { P::event(string, None) }.text
}
