//! NVTX's payload extension: its structs and its functions.
//!
//! Tracing NCCL needs this extension for two reasons. The arguments of its calls come as payloads,
//! and it closes some ranges with `nvtxRangePopPayload`, which does nothing unless the tool
//! implements the extension.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use cupti_records::{Name, RangeKind, Value};

use super::event::{Event, Handle};
use super::ranges::{self, depth_or_error};
use crate::nvtx_registry::{Entry, FieldValue};
use crate::panics::catch_panic;
use crate::process_state::ProcessState;

const PAYLOAD_MODULE: u16 = 2;
/// The high byte of the compatibility id of every version whose structs are those below.
const MAJOR_VERSION: u16 = 1;
/// The limit on the entries read from one schema or enumeration, and on the payloads of one event.
const MAX_ENTRIES: usize = 256;

/// `nvtxExtModuleInfo_t`, as far as it is used.
#[repr(C)]
struct Module {
    nvtx_version: u16,
    struct_size: u16,
    id: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut *const (),
}

/// `nvtxPayloadData_t`.
#[repr(C)]
pub(super) struct PayloadData {
    schema: u64,
    size: usize,
    bytes: *const u8,
}

/// `nvtxPayloadSchemaAttr_t`. A field whose bit is not in `mask` may not have been set.
#[repr(C)]
struct SchemaAttributes {
    mask: u64,
    name: *const c_char,
    type_: u64,
    flags: u64,
    entries: *const SchemaEntry,
    entry_count: usize,
    static_size: usize,
    packing: usize,
    id: u64,
}

/// `nvtxPayloadSchemaEntry_t`.
#[repr(C)]
struct SchemaEntry {
    flags: u64,
    type_id: u64,
    name: *const c_char,
    description: *const c_char,
    detail: u64,
    offset: u64,
    unused: [*const c_void; 2],
}

/// `nvtxPayloadEnumAttr_t`, with a `mask` like that of a schema.
#[repr(C)]
struct EnumAttributes {
    mask: u64,
    name: *const c_char,
    entries: *const EnumEntry,
    entry_count: usize,
    size: usize,
    id: u64,
}

/// `nvtxPayloadEnum_t`.
#[repr(C)]
struct EnumEntry {
    name: *const c_char,
    value: u64,
    is_flag: i8,
}

/// Called by NVTX on the first use of each of its extensions, if `NVTX_INJECTION64_PATH` names this
/// library. The functions that get no handler do nothing.
///
/// # Safety
/// `module` must be null or NVTX's.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const Module) -> c_int {
    let functions = [
        register_schema as *const (),
        register_enumeration as _,
        mark as _,
        push as _,
        pop as _,
        start as _,
        end as _,
        is_enabled as _,
    ];
    // SAFETY: NVTX's module has that many segments, and a segment that many slots. Each function has
    // the signature that NVTX gives its place in the list.
    unsafe {
        let is_known = |it: &&Module| {
            (it.id, it.compatibility >> 8) == (PAYLOAD_MODULE, MAJOR_VERSION)
                && it.segment_count > 0
        };
        let segment = module.as_ref().filter(is_known).and_then(|it| it.segments.as_ref());
        if let Some(segment) = segment.filter(|it| !it.slots.is_null()) {
            for (index, function) in functions.into_iter().take(segment.slot_count).enumerate() {
                segment.slots.add(index).write_volatile(function);
            }
        }
    }
    1
}

// In all that follows, the pointers are null or as NVTX's documentation requires.

unsafe extern "C" fn register_schema(domain: Handle, it: *const SchemaAttributes) -> u64 {
    // SAFETY: only the fields in the mask are read. With no count, an entry of type 0 ends the list.
    let register = || unsafe {
        let has = |bit: u32| (*it).mask >> bit & 1 != 0;
        let is_a_struct = !has(2) || matches!((*it).type_, 1 | 2);
        let count = if has(5) { (*it).entry_count } else { usize::MAX };
        let count = if is_a_struct && has(4) && !(*it).entries.is_null() { count } else { 0 };
        let entries = (0..count.min(MAX_ENTRIES)).map(|index| &*(*it).entries.add(index));
        let entries = entries.take_while(|entry| entry.type_id != 0).map(|entry| {
            let SchemaEntry { flags, type_id, name, detail, offset, .. } = *entry;
            Entry { flags, type_id, name: text(name), detail, offset }
        });
        let (id, packing) = (has(8).then(|| (*it).id), if has(7) { (*it).packing } else { 0 });
        let schemas = &ProcessState::get().domains.or_default(domain).schemas;
        schemas.add_schema(id, &Vec::from_iter(entries), packing)
    };
    if it.is_null() { 0 } else { catch_panic(register).unwrap_or(0) }
}

unsafe extern "C" fn register_enumeration(domain: Handle, it: *const EnumAttributes) -> u64 {
    // SAFETY: only the fields in the mask are read, and the list has that many entries.
    let register = || unsafe {
        let has = |bit: u32| (*it).mask >> bit & 1 != 0;
        let count =
            if has(2) && has(3) && !(*it).entries.is_null() { (*it).entry_count } else { 0 };
        let entries = (0..count.min(MAX_ENTRIES)).map(|index| &*(*it).entries.add(index));
        let names = entries.filter_map(|entry| Some((entry.value, text(entry.name)?)));
        let (id, size) = (has(5).then(|| (*it).id), if has(4) { (*it).size } else { 4 });
        ProcessState::get().domains.or_default(domain).schemas.add_enumeration(
            id,
            size,
            names.collect(),
        )
    };
    if it.is_null() { 0 } else { catch_panic(register).unwrap_or(0) }
}

unsafe extern "C" fn mark(domain: Handle, data: *const PayloadData, count: usize) {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ranges::open(domain, unsafe { event(domain, data, count) }, RangeKind::Mark));
}

unsafe extern "C" fn push(domain: Handle, data: *const PayloadData, count: usize) -> c_int {
    // SAFETY: the caller guarantees that the arguments are valid.
    depth_or_error(catch_panic(|| ranges::push(domain, unsafe { event(domain, data, count) })))
}

unsafe extern "C" fn pop(domain: Handle, data: *const PayloadData, count: usize) -> c_int {
    depth_or_error(catch_panic(|| {
        // SAFETY: the caller guarantees that the arguments are valid.
        ranges::pop(domain, unsafe { event(domain, data, count) }.fields)
    }))
}

unsafe extern "C" fn start(domain: Handle, data: *const PayloadData, count: usize) -> u64 {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ranges::open(domain, unsafe { event(domain, data, count) }, RangeKind::Detached))
        .unwrap_or(0)
}

unsafe extern "C" fn end(domain: Handle, token: u64, data: *const PayloadData, count: usize) {
    // SAFETY: the caller guarantees that the arguments are valid.
    catch_panic(|| ranges::close(token, unsafe { event(domain, data, count) }.fields));
}

extern "C" fn is_enabled(_: Handle) -> u8 {
    1
}

/// Copies the fields of `count` payloads. One that is the event's message becomes its text.
///
/// # Safety
/// `data` must be null, or point to that many payloads that are valid as NVTX requires.
pub(super) unsafe fn event(domain: Handle, data: *const PayloadData, count: usize) -> Event {
    let (state, mut event) = (ProcessState::get(), Event::default());
    for index in 0..if data.is_null() { 0 } else { count.min(MAX_ENTRIES) } {
        // SAFETY: there are that many.
        let PayloadData { schema, size, bytes } = unsafe { data.add(index).read() };
        // A size of `SIZE_MAX` means that only the payload's content gives its length. Those are
        // skipped.
        let is_bounded = !bytes.is_null() && isize::try_from(size).is_ok();
        let schema = state.domains.or_default(domain).schemas.get(schema).filter(|_| is_bounded);
        let Some(schema) = schema else { continue };
        // SAFETY: the payload has that many bytes, of which only those of fields are read.
        let payload = unsafe { slice::from_raw_parts(bytes, size) };
        for (name, is_message, field_value) in schema.read(payload) {
            // SAFETY: the program's schema says that it is a C string, or a handle of ours.
            let field_value = unsafe {
                match field_value {
                    FieldValue::TextPointer(address) => {
                        let Some(text) = text(ptr::with_exposed_provenance(address)) else {
                            continue;
                        };
                        FieldValue::Value(text.into())
                    }
                    FieldValue::RegisteredText(address) => {
                        let handle = ptr::with_exposed_provenance(address);
                        FieldValue::Value(state.strings.text(handle, &state.feed).into())
                    }
                    field_value => field_value,
                }
            };
            match field_value {
                FieldValue::Value(Value::Text(text)) if is_message => event.text = text,
                field_value => event.fields.0.push((name.clone(), field_value)),
            }
        }
    }
    event
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> Option<Name> {
    // SAFETY: the string ends in a zero.
    (!string.is_null()).then(|| Name::from_bytes(unsafe { CStr::from_ptr(string) }.to_bytes()))
}
