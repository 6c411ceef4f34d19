//! NVTX's C structs, and the code that copies a call's arguments out of them.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{ptr, slice};

use cupti_records::{Name, Value};
use libc::wchar_t;

use super::event::{Event, Handle};
use super::extension;
use crate::process_state::ProcessState;

/// `NVTX_PAYLOAD_TYPE_EXT`.
const EXTENDED_PAYLOAD: i32 = 0xDFBD_0009_u32.cast_signed();

pub(super) type GetExportTable = unsafe extern "C" fn(id: u32) -> *const Callbacks;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub(super) struct Callbacks {
    struct_size: usize,
    /// Gives an array of pointers to the function pointers that NVTX calls through.
    get_function_table:
        unsafe extern "C" fn(Module, *mut *const *mut *const (), *mut c_uint) -> c_int,
}

/// `NvtxCallbackModule`.
#[repr(C)]
pub(super) enum Module {
    Core = 1,
    Domains = 5,
}

/// Puts `functions` into a module's table under their ids, and says whether there is such a table.
///
/// # Safety
/// `get_export_table` must be NVTX's, and each function must have the signature of its id.
pub(super) unsafe fn fill(
    get_export_table: GetExportTable,
    module: Module,
    functions: &[(usize, *const ())],
) -> bool {
    const CALLBACKS: u32 = 1;
    let (mut table, mut length) = (ptr::null(), 0);
    // SAFETY: NVTX returns null or its static table, and then an array of `length` slots.
    unsafe {
        let Some(callbacks) = get_export_table(CALLBACKS).as_ref() else { return false };
        if (callbacks.get_function_table)(module, &mut table, &mut length) == 0 || table.is_null() {
            return false;
        }
        let slots = slice::from_raw_parts(table, length as usize);
        for &(id, function) in functions {
            if let Some(slot) = slots.get(id).filter(|slot| !slot.is_null()) {
                slot.write_volatile(function);
            }
        }
    }
    true
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub(super) struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    color_type: i32,
    color: u32,
    payload_type: i32,
    /// For the payload extension, how many payloads `payload` points to.
    payload_count: i32,
    /// A union, of which a program may have set only the first four bytes.
    payload: std::mem::MaybeUninit<u64>,
    message_type: i32,
    message: *const c_void,
}

/// What the `A`, `W` and `Ex` forms of an NVTX function point to.
pub(super) trait Payload {
    /// # Safety
    /// `pointer` must not be null, and must be valid as NVTX's documentation requires.
    unsafe fn read(pointer: *const Self, domain: Handle) -> Event;

    /// Copies the text or the attributes behind `pointer`. A null pointer gives an empty event.
    ///
    /// # Safety
    /// `pointer` must be null, or valid as NVTX's documentation requires.
    unsafe fn event(pointer: *const Self, domain: Handle) -> Event
    where
        Self: Sized,
    {
        // SAFETY: it is not null, and the caller vouches for the rest.
        if pointer.is_null() { Event::default() } else { unsafe { Self::read(pointer, domain) } }
    }
}

impl Payload for c_char {
    unsafe fn read(string: *const Self, _: Handle) -> Event {
        // SAFETY: the string ends in a zero.
        Event::named(Name::from_bytes(unsafe { CStr::from_ptr(string) }.to_bytes()))
    }
}

impl Payload for wchar_t {
    unsafe fn read(string: *const Self, _: Handle) -> Event {
        // SAFETY: the string ends in a zero, and its units have 32 bits.
        let units = unsafe { slice::from_raw_parts(string.cast::<u32>(), libc::wcslen(string)) };
        let letter = |unit: &u32| char::from_u32(*unit).unwrap_or(char::REPLACEMENT_CHARACTER);
        Event::named(String::from_iter(units.iter().map(letter)).into())
    }
}

impl Payload for Attributes {
    unsafe fn read(attributes: *const Self, domain: Handle) -> Event {
        // SAFETY: the types say which member of each union is set, and a registered string is a
        // handle of ours. `size` is not checked: the struct has only ever had one, and a
        // program may leave it at zero.
        unsafe {
            let Self { category, payload_type, ref payload, message_type, message, .. } =
                *attributes;
            let mut event = match message_type {
                1 => c_char::event(message.cast(), domain),
                2 => wchar_t::event(message.cast(), domain),
                3 => Event::named(
                    ProcessState::get().strings.text(message, &ProcessState::get().feed),
                ),
                _ => Event::default(),
            };
            let payload = payload.as_ptr();
            event.category = category;
            event.payload = match payload_type {
                1 => Some(Value::from(*payload)),
                2 => Some(Value::from(*payload.cast::<i64>())),
                3 => Some(Value::from(*payload.cast::<f64>())),
                4 => Some(Value::from(*payload.cast::<u32>())),
                5 => Some(Value::from(*payload.cast::<i32>())),
                6 => Some(Value::from(*payload.cast::<f32>())),
                _ => None,
            };
            if payload_type == EXTENDED_PAYLOAD {
                let count = usize::try_from((*attributes).payload_count).unwrap_or(0);
                let extended = extension::event(domain, *payload.cast(), count);
                event.fields = extended.fields;
                if event.text.is_empty() {
                    event.text = extended.text;
                }
            }
            event
        }
    }
}
