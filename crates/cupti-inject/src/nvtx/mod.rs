//! Our implementation of the NVTX functions.
//!
//! CUPTI has an implementation too, but that crashes if NVTX is used before CUDA starts, and is
//! slower. Every library that uses NVTX has its own table of function pointers, and calls
//! [`InitializeInjectionNvtx2`] to have it filled in.

mod abi;
mod event;
mod extension;
mod nccl;
pub(crate) mod ranges;

use std::ffi::{c_char, c_int, c_void};

use cupti_records::{Name, RangeKind, Thread, ThreadId};
use libc::wchar_t;

use self::abi::{Attributes, GetExportTable, Module, Payload};
use self::event::{Fields, Handle};
use self::ranges::depth_or_error;
use crate::panics::catch_panic;
use crate::process_state::ProcessState;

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

unsafe extern "C" fn mark<P: Payload>(payload: *const P) {
    // SAFETY: the caller guarantees that the arguments are valid.
    unsafe { mark_in(None, payload) }
}

unsafe extern "C" fn mark_in<P: Payload>(domain: Handle, payload: *const P) {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ranges::open(domain, unsafe { P::event(payload, domain) }, RangeKind::Mark));
}

unsafe extern "C" fn start<P: Payload>(payload: *const P) -> u64 {
    // SAFETY: the caller guarantees that the arguments are valid.
    unsafe { start_in(None, payload) }
}

unsafe extern "C" fn start_in<P: Payload>(domain: Handle, payload: *const P) -> u64 {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ranges::open(domain, unsafe { P::event(payload, domain) }, RangeKind::Detached))
        .unwrap_or(0)
}

extern "C" fn end(token: u64) {
    catch_panic(|| ranges::close(token, Fields::default()));
}

extern "C" fn end_in(_: Handle, token: u64) {
    end(token);
}

unsafe extern "C" fn push<P: Payload>(payload: *const P) -> c_int {
    // SAFETY: the caller guarantees that the arguments are valid.
    unsafe { push_in(None, payload) }
}

unsafe extern "C" fn push_in<P: Payload>(domain: Handle, payload: *const P) -> c_int {
    // SAFETY: the caller guarantees that the arguments are valid.
    depth_or_error(catch_panic(|| ranges::push(domain, unsafe { P::event(payload, domain) })))
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    depth_or_error(catch_panic(|| ranges::pop(domain, Fields::default())))
}

unsafe extern "C" fn name_category<P: Payload>(category: u32, name: *const P) {
    // SAFETY: the caller guarantees that the arguments are valid.
    unsafe { name_category_in(None, category, name) }
}

unsafe extern "C" fn name_category_in<P: Payload>(domain: Handle, category: u32, name: *const P) {
    catch_panic(|| {
        // SAFETY: the caller guarantees that the arguments are valid.
        ProcessState::get()
            .domains
            .or_default(domain)
            .name_category(category, unsafe { text(name) })
    });
}

unsafe extern "C" fn name_thread<P: Payload>(thread: u32, name: *const P) {
    catch_panic(|| {
        let feed = &ProcessState::get().feed;
        // SAFETY: the caller guarantees that the arguments are valid.
        feed.submit(Thread::new(feed.process(), ThreadId(thread.into()), unsafe { text(name) }));
    });
}

unsafe extern "C" fn register_string<P: Payload>(_: Handle, string: *const P) -> *const c_void {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ProcessState::get().strings.register(unsafe { text(string) }))
        .unwrap_or_default()
}

unsafe extern "C" fn create_domain<P: Payload>(name: *const P) -> Handle {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ProcessState::get().domains.named(unsafe { text(name) }))
}

/// # Safety
/// As for [`Payload::event`].
unsafe fn text<P: Payload>(string: *const P) -> Name {
    // SAFETY: the caller guarantees that the arguments are valid.
    unsafe { P::event(string, None) }.text
}
