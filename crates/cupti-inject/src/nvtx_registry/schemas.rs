//! The schemas that a program registers for NVTX payloads, and the decoding of payloads with them.
//!
//! Numbers, enumerations and strings become attributes. Arrays, unions and nested schemas are
//! skipped. After a field of unknown size, only fields with an explicit offset can be read.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cupti_records::{Name, Value};

use crate::panics::locked;

/// The limit on a domain's schemas, and on its enumerations. Payloads of later schemas are not
/// read.
const MAX_SCHEMAS: usize = 4096;
/// The ids that a program may choose. The tool gives out those after them.
const STATIC_IDS: std::ops::Range<u64> = 1 << 24..1 << 32;

// The flags of an entry.
const POINTER: u64 = 1 << 1;
const ELSEWHERE: u64 = 3 << 2;
const ARRAY: u64 = 7 << 4;
const FIXED_SIZE: u64 = 1 << 4;
const ZERO_TERMINATED: u64 = 2 << 4;
const DEEP_COPY: u64 = 1 << 8;
const HIDDEN: u64 = 1 << 9;
const ROLE: u64 = 3 << 10;
const MESSAGE: u64 = 1 << 10;

/// One entry of a schema, as the program gives it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub flags: u64,
    pub type_id: u64,
    pub name: Option<Name>,
    /// The length of an array or a string.
    pub detail: u64,
    /// 0 means that the field follows the previous one, aligned as in C.
    pub offset: u64,
}

#[derive(Clone, Debug)]
enum Type {
    Signed,
    Unsigned,
    Float,
    Enumeration(Arc<Enumeration>),
    /// Text in the payload itself, up to a zero.
    Text,
    TextPointer,
    RegisteredText,
}

#[derive(Debug)]
struct Field {
    name: Name,
    is_message: bool,
    type_: Type,
    bytes: std::ops::Range<usize>,
}

#[derive(Debug)]
struct Enumeration {
    size: usize,
    names: Vec<(u64, Name)>,
}

/// What a payload holds in one field.
#[derive(Debug, PartialEq)]
pub(crate) enum FieldValue {
    Value(Value),
    /// Separate from other numbers, because a `Value` stores one above `i64::MAX` as text.
    Unsigned(u64),
    /// The address of a C string that the program asks to have copied.
    TextPointer(usize),
    /// The handle of a registered string.
    RegisteredText(usize),
}

#[derive(Debug)]
pub(crate) struct Schema(Vec<Field>);

impl Schema {
    /// The fields that lie within `payload`, each with whether it is the event's message.
    pub fn read<'a>(
        &'a self,
        payload: &'a [u8],
    ) -> impl Iterator<Item = (&'a Name, bool, FieldValue)> {
        self.0
            .iter()
            .filter_map(|field| Some((&field.name, field.is_message, field.read(payload)?)))
    }
}

impl Field {
    fn read(&self, payload: &[u8]) -> Option<FieldValue> {
        if let Type::Text = self.type_ {
            let text = payload.get(self.bytes.start..self.bytes.end.min(payload.len()))?;
            let text = text.split(|byte| *byte == 0).next()?;
            return Some(FieldValue::Value(Name::from_bytes(text).into()));
        }
        let (bytes, mut word) = (payload.get(self.bytes.clone())?, [0; 8]);
        word.get_mut(..bytes.len())?.copy_from_slice(bytes);
        let (bits, unused) = (u64::from_le_bytes(word), 64 - 8 * bytes.len() as u32);
        Some(match &self.type_ {
            Type::Signed => FieldValue::Value((((bits << unused) as i64) >> unused).into()),
            Type::Float if bytes.len() == 4 => {
                FieldValue::Value(f32::from_bits(bits as u32).into())
            }
            Type::Float => FieldValue::Value(f64::from_bits(bits).into()),
            Type::Enumeration(enumeration) => {
                let named = enumeration.names.iter().find(|it| it.0 << unused >> unused == bits);
                named.map_or(FieldValue::Unsigned(bits), |(_, name)| {
                    FieldValue::Value(name.clone().into())
                })
            }
            Type::TextPointer => FieldValue::TextPointer(bits as usize),
            Type::RegisteredText => FieldValue::RegisteredText(bits as usize),
            Type::Unsigned | Type::Text => FieldValue::Unsigned(bits),
        })
    }
}

/// The schemas and enumerations of one domain.
#[derive(Debug, Default)]
pub(crate) struct Schemas {
    schemas: Mutex<HashMap<u64, Arc<Schema>>>,
    enumerations: Mutex<HashMap<u64, Arc<Enumeration>>>,
}

impl Schemas {
    pub fn get(&self, id: u64) -> Option<Arc<Schema>> {
        locked(&self.schemas).get(&id).cloned()
    }

    /// Registers a schema. Its fields are aligned to at most `packing` bytes, or naturally if that
    /// is 0.
    pub fn add_schema(&self, id: Option<u64>, entries: &[Entry], packing: usize) -> u64 {
        let (mut fields, mut next) = (Vec::new(), Some(0usize));
        for (index, entry) in entries.iter().enumerate() {
            let (type_, size, alignment) = self.layout(entry);
            let alignment = if packing == 0 { alignment } else { alignment.min(packing) };
            let given = usize::try_from(entry.offset).ok().filter(|offset| *offset > 0);
            let start = given.or_else(|| next?.checked_next_multiple_of(alignment));
            next = start.zip(size).and_then(|(start, size)| start.checked_add(size));
            if let (Some(start), Some(type_), 0) = (start, type_, entry.flags & HIDDEN) {
                fields.push(Field {
                    name: entry.name.clone().unwrap_or_else(|| format!("payload {index}").into()),
                    is_message: entry.flags & ROLE == MESSAGE,
                    type_,
                    bytes: start..next.unwrap_or(usize::MAX),
                });
            }
        }
        register(&self.schemas, id, Schema(fields))
    }

    pub fn add_enumeration(&self, id: Option<u64>, size: usize, names: Vec<(u64, Name)>) -> u64 {
        register(&self.enumerations, id, Enumeration { size: size.clamp(1, 8), names })
    }

    /// The entry's type (`None` if it is skipped), its size (`None` if that varies) and its
    /// alignment.
    fn layout(&self, entry: &Entry) -> (Option<Type>, Option<usize>, usize) {
        let (flags, length) = (entry.flags, usize::try_from(entry.detail).ok());
        let is_text = matches!(entry.type_id, 75 | 76);
        if flags & (POINTER | ELSEWHERE) != 0 {
            // Follow only pointers to C strings that the schema says to copy. Any other pointer may
            // be stale, or point into GPU memory.
            let is_to_copy = flags & DEEP_COPY != 0 || flags & ROLE == MESSAGE;
            let is_c_string = matches!(flags & ARRAY, 0 | ZERO_TERMINATED) && entry.detail == 0;
            let is_read = is_text && is_to_copy && is_c_string && flags & ELSEWHERE == 0;
            return (is_read.then_some(Type::TextPointer), Some(8), 8);
        }
        if is_text {
            return match (flags & ARRAY, length) {
                (0 | FIXED_SIZE, Some(1..)) => (Some(Type::Text), length, 1),
                (ZERO_TERMINATED, Some(0)) => (Some(Type::Text), None, 1),
                _ => (None, None, 1),
            };
        }
        let Some((type_, size)) = self.scalar(entry.type_id) else { return (None, None, 1) };
        match flags & ARRAY {
            0 => (type_, Some(size), size),
            FIXED_SIZE => (None, length.and_then(|length| length.checked_mul(size)), size),
            _ => (None, None, size),
        }
    }

    /// How one of NVTX's `NVTX_PAYLOAD_ENTRY_TYPE_…` is read, and its size on 64-bit Linux.
    fn scalar(&self, type_id: u64) -> Option<(Option<Type>, usize)> {
        let (type_, size) = match type_id {
            1 | 11 => (Type::Signed, 1),
            2 | 12 | 25 | 32 => (Type::Unsigned, 1),
            3 | 13 => (Type::Signed, 2),
            4 | 14 | 26 => (Type::Unsigned, 2),
            5 | 15 | 24 => (Type::Signed, 4),
            6 | 16 | 27 | 68 | 69 | 71 | 73 => (Type::Unsigned, 4),
            7 | 9 | 17 => (Type::Signed, 8),
            8 | 10 | 18 | 22 | 23 | 70 | 72 | 74 => (Type::Unsigned, 8),
            19 | 43 | 52 => (Type::Float, 4),
            20 | 44 => (Type::Float, 8),
            80 => (Type::RegisteredText, 8),
            42 | 50 => return Some((None, 2)),
            21 | 33 | 34 | 45 => return Some((None, 16)),
            id => {
                let enumeration = locked(&self.enumerations).get(&id)?.clone();
                let size = enumeration.size;
                (Type::Enumeration(enumeration), size)
            }
        };
        Some((Some(type_), size))
    }
}

/// Gives the id that the program asked for or a new one, or 0 for a failure.
fn register<T>(known: &Mutex<HashMap<u64, Arc<T>>>, id: Option<u64>, item: T) -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(STATIC_IDS.end);
    let id = id.filter(|id| STATIC_IDS.contains(id));
    let (id, mut known) = (id.unwrap_or_else(|| NEXT_ID.fetch_add(1, Relaxed)), locked(known));
    if known.len() >= MAX_SCHEMAS && !known.contains_key(&id) {
        return 0;
    }
    known.insert(id, Arc::new(item));
    id
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn entry(type_id: u64, flags: u64, detail: u64, offset: u64) -> Entry {
        Entry { flags, type_id, name: None, detail, offset }
    }

    fn read(entries: &[Entry], packing: usize, payload: &[u8]) -> Vec<FieldValue> {
        let schemas = Schemas::default();
        schemas.add_enumeration(Some(1 << 24), 4, vec![(u64::MAX, "minus one".into())]);
        let schema = schemas.get(schemas.add_schema(None, entries, packing)).unwrap();
        schema.read(payload).map(|(.., field_value)| field_value).collect()
    }

    #[test]
    fn fields_with_no_offset_are_aligned_as_c_does() {
        let entries = [entry(11, 0, 0, 0), entry(14, FIXED_SIZE, 2, 0), entry(1 << 24, 0, 0, 0)];
        let expected = [FieldValue::Value((-2).into()), FieldValue::Value("minus one".into())];
        assert_eq!(read(&entries, 0, &[0xfe, 0, 1, 1, 2, 2, 0, 0, 255, 255, 255, 255]), expected);
        assert_eq!(read(&entries, 1, &[0xfe, 1, 1, 2, 2, 255, 255, 255, 255]), expected);
    }

    #[test]
    fn what_follows_a_field_of_unknown_size_needs_an_offset() {
        let entries = [entry(75, ZERO_TERMINATED, 0, 0), entry(12, 0, 0, 0), entry(12, 0, 0, 4)];
        assert_eq!(
            read(&entries, 0, b"hi\0\x01\x02"),
            [FieldValue::Value("hi".into()), FieldValue::Unsigned(2)]
        );
    }

    #[test]
    fn only_a_pointer_to_text_that_is_to_be_copied_is_followed() {
        let entries = [POINTER, POINTER | DEEP_COPY].map(|flags| entry(75, flags, 0, 0));
        assert_eq!(read(&entries, 0, &[[1; 8], [0; 8]].concat()), [FieldValue::TextPointer(0)]);
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn any_schema_reads_any_payload(
            entries in prop::collection::vec(
                (0..82_u64, 0..1_u64 << 12, prop_oneof![0..9_u64, any::<u64>()],
                 prop_oneof![0..40_u64, any::<u64>()], any::<bool>()),
                0..8,
            ),
            packing in prop_oneof![0..9_usize, any::<usize>()],
            payload in prop::collection::vec(any::<u8>(), 0..48),
        ) {
            let entries = Vec::from_iter(entries.into_iter().map(|(id, flags, detail, at, plain)| {
                entry(id, if plain { 0 } else { flags }, detail, at)
            }));
            prop_assert!(read(&entries, packing, &payload).len() <= entries.len());
        }
    }
}
