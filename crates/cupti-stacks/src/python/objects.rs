//! Reads Python's strings, containers and instances, calling nothing in the interpreter.
//!
//! Each read first checks the object's type, so that a stale pointer gives `None`.

use cupti_records::Name;

use super::layout::Layout;
use crate::memory::Memory;

/// The most bytes of a `bytes` or items of a container.
const MAX_LENGTH: usize = 1 << 22;
/// The most characters of a string. The code that Inductor generates can have tens of millions.
const MAX_CHARACTERS: usize = 1 << 26;

/// In a class, after its header: `tp_basicsize`, `tp_flags` and `tp_dictoffset`.
const CLASS_SIZE: usize = 16;
const CLASS_FLAGS: usize = 152;
const CLASS_DICTIONARY_OFFSET: usize = 272;
/// Among those flags: an instance's dictionary is before it, and its values are after it.
const MANAGED_DICTIONARY: usize = 1 << 4;
const INLINE_VALUES: usize = 1 << 2;
/// From 3.13, in an array of values: the byte that says whether it is in use.
const VALUES_ARE_VALID: usize = 3;

/// The addresses of the types whose objects are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Types {
    pub code: usize,
    pub string: usize,
    pub bytes: usize,
    pub int: usize,
    pub tuple: usize,
    pub list: usize,
    pub dictionary: usize,
}

/// Reads the objects of one interpreter.
pub(crate) struct Objects<'a, M> {
    pub memory: &'a mut M,
    pub layout: &'static Layout,
    pub types: &'a Types,
}

/// Where the characters of a string are.
pub(super) struct Characters {
    pub address: usize,
    pub count: usize,
    pub bytes_each: usize,
}

impl<M: Memory> Objects<'_, M> {
    #[inline]
    pub(super) fn check(&mut self, object: usize, type_: usize) -> Option<()> {
        (self.memory.word(object, self.layout.header - 8)? == type_).then_some(())
    }

    #[inline]
    fn length(&mut self, object: usize, type_: usize) -> Option<usize> {
        self.check(object, type_)?;
        self.memory.word(object, self.layout.header).filter(|length| *length <= MAX_LENGTH)
    }

    #[inline]
    pub(super) fn characters(&mut self, string: usize) -> Option<Characters> {
        self.check(string, self.types.string)?;
        let count =
            self.memory.word(string, self.layout.header).filter(|it| *it <= MAX_CHARACTERS)?;
        let flags = self.layout.string_flags(self.memory.int(string, self.layout.header + 16)?);
        let (bytes_each, is_compact, is_ascii) =
            (flags as usize & 7, flags & 8 != 0, flags & 16 != 0);
        let address = string.wrapping_add(self.layout.string_start(is_ascii));
        (is_compact && bytes_each.is_power_of_two()).then_some(Characters {
            address,
            count,
            bytes_each,
        })
    }

    /// The first `most` characters of a string.
    pub(crate) fn string(&mut self, string: usize, most: usize) -> Option<Name> {
        let Characters { address, count, bytes_each } = self.characters(string)?;
        let units = self.memory.bytes(address, count.min(most) * bytes_each)?;
        if bytes_each == 1 && units.is_ascii() {
            return Some(Name::from_bytes(&units));
        }
        let mut text = Vec::with_capacity(units.len());
        for unit in units.chunks(bytes_each) {
            let mut bytes = [0; 4];
            bytes[..bytes_each].copy_from_slice(unit);
            match u32::from_le_bytes(bytes) {
                // Python's stand-ins for the bytes of a path that are not UTF-8.
                escape @ 0xdc80..=0xdcff => text.push(escape as u8),
                code => {
                    let letter = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
                    text.extend(letter.encode_utf8(&mut bytes).bytes());
                }
            }
        }
        Some(Name::from_bytes(&text))
    }

    /// The address and the length of the content of a `bytes`.
    #[inline]
    pub(super) fn bytes(&mut self, bytes: usize) -> Option<(usize, usize)> {
        let length = self.length(bytes, self.types.bytes)?;
        Some((bytes.wrapping_add(self.layout.header + 16), length))
    }

    /// An `int` from 1 to 2³⁰, which is stored as one digit.
    pub(crate) fn small_int(&mut self, int: usize) -> Option<u32> {
        let one_digit = if self.layout.minor >= 12 { 1 } else { 0 };
        let size = self.length(int, self.types.int)?;
        (size >> (3 * one_digit) == 1).then_some(())?;
        self.memory.int(int, self.layout.header + 8)?.try_into().ok()
    }

    /// The items of a tuple or a list.
    pub(crate) fn items(&mut self, sequence: usize) -> Option<Vec<usize>> {
        let after_length = self.layout.header + 8;
        let (count, first) = match self.length(sequence, self.types.list) {
            Some(count) => (count, self.memory.word(sequence, after_length)?),
            None => {
                let hash_bytes = if self.layout.minor >= 14 { 8 } else { 0 };
                let first = sequence.wrapping_add(after_length + hash_bytes);
                (self.length(sequence, self.types.tuple)?, first)
            }
        };
        (0..count).map(|index| self.memory.word(first, 8 * index)).collect()
    }

    /// The names in a dictionary's keys object, each with its value. The values of a split
    /// dictionary are in an array of their own, at `values`, which is otherwise 0.
    fn entries_of(&mut self, keys: usize, values: usize) -> Option<Vec<[usize; 2]>> {
        let (count, entries, entry_bytes) = if self.layout.minor >= 11 {
            let [_, index_bytes_log2, kind] = self.memory.array(keys.wrapping_add(8))?;
            let index_bytes = 1usize.checked_shl(index_bytes_log2.into())?;
            // Where all keys are strings, an entry leaves out the hash.
            (
                self.memory.word(keys, 24)?,
                index_bytes.checked_add(32)?,
                if kind == 0 { 24 } else { 16 },
            )
        } else {
            let slots = self.memory.word(keys, 8).filter(|slots| *slots <= MAX_LENGTH)?;
            let slot_bytes =
                [0xff, 0xffff].iter().fold(1, |bytes, most| bytes << u8::from(slots > *most));
            (self.memory.word(keys, 32)?, 40 + slots * slot_bytes, 24)
        };
        let entries =
            self.memory.bytes(keys.wrapping_add(entries), count.min(MAX_LENGTH) * entry_bytes)?;
        // From 3.13 the array begins with its capacity and some flags.
        let first_value = if self.layout.minor >= 13 { 8 } else { 0 };
        let entries = entries.chunks(entry_bytes).enumerate().filter_map(|(index, entry)| {
            let [name, mut value] = entry.as_chunks().0.last_chunk()?.map(usize::from_ne_bytes);
            if values != 0 {
                value = self.memory.word(values, first_value + 8 * index)?;
            }
            (value != 0).then_some([name, value])
        });
        Some(entries.collect())
    }

    /// The keys and values of a dictionary.
    pub(crate) fn entries(&mut self, dictionary: usize) -> Option<Vec<[usize; 2]>> {
        self.check(dictionary, self.types.dictionary)?;
        let keys = self.memory.word(dictionary, self.layout.header + 16)?;
        let values = self.memory.word(dictionary, self.layout.header + 24)?;
        self.entries_of(keys, values)
    }

    fn value_of(&mut self, entries: &[[usize; 2]], key: &str) -> Option<usize> {
        let wanted = key.chars().count();
        // What is looked for is usually among the newest.
        entries.iter().rev().find_map(|&[name, value]| {
            (self.characters(name)?.count == wanted && self.string(name, wanted)? == key)
                .then_some(value)
        })
    }

    /// The value of a string key in a dictionary.
    pub(crate) fn lookup(&mut self, dictionary: usize, key: &str) -> Option<usize> {
        let entries = self.entries(dictionary)?;
        self.value_of(&entries, key)
    }

    /// An attribute that is set on an instance of a plain Python class.
    pub(crate) fn attribute(&mut self, instance: usize, name: &str) -> Option<usize> {
        let Layout { minor, header, .. } = *self.layout;
        let class = self.memory.word(instance, header - 8)?;
        let flags = self.memory.word(class, header + CLASS_FLAGS)?;
        let mut before = |words: usize| self.memory.word(instance.wrapping_sub(8 * words), 0);
        // From 3.11 an instance has only an array of values until its `__dict__` is asked for.
        let values = match minor {
            _ if minor < 11 || flags & MANAGED_DICTIONARY == 0 => {
                let offset = self.memory.word(class, header + CLASS_DICTIONARY_OFFSET)?;
                let dictionary = self.memory.word(instance, offset)?;
                return self.lookup(dictionary, name);
            }
            11..=12 => match (before(3)?, minor) {
                (0, 11) => before(4)?,
                (tagged, 12) if tagged & 1 == 1 => tagged.wrapping_add(1),
                (dictionary, _) => return self.lookup(dictionary, name),
            },
            _ => match before(if header == 16 { 3 } else { 1 })? {
                0 if flags & INLINE_VALUES != 0 => {
                    let values =
                        instance.wrapping_add(self.memory.word(class, header + CLASS_SIZE)?);
                    (self.memory.byte(values, VALUES_ARE_VALID)? != 0).then_some(values)?
                }
                dictionary => return self.lookup(dictionary, name),
            },
        };
        let keys_at = match minor {
            11 => 856,
            12..=14 => 864,
            _ => 872,
        };
        let shared_keys = self.memory.word(class, header + keys_at)?;
        let entries = self.entries_of(shared_keys, values)?;
        self.value_of(&entries, name)
    }

    /// The first local of the frame at `frame`, which in a method is `self`.
    pub(crate) fn first_local(&mut self, frame: usize) -> Option<usize> {
        let offset = match self.layout.minor {
            9 => 360,
            10 => 352,
            11..=13 => 72,
            _ => 80,
        };
        // From 3.14 the lowest bits say how the reference is counted.
        Some(self.memory.word(frame, offset)? & !3)
    }

    /// A global of a module.
    pub(crate) fn global(&mut self, module: usize, name: &str) -> Option<usize> {
        let globals = self.memory.word(module, self.layout.header)?;
        self.lookup(globals, name)
    }

    /// An attribute that a class itself defines.
    pub(crate) fn class_attribute(&mut self, class: usize, name: &str) -> Option<usize> {
        let attributes = self.memory.word(class, self.layout.header + 248)?;
        self.lookup(attributes, name)
    }
}
