//! Reads Python's strings, bytes, tuples and dictionaries, calling nothing in the interpreter.
//!
//! Each read first checks the object's type, so that a stale pointer gives `None`.

use cupti_records::Name;

use super::layout::Layout;
use crate::memory::Memory;

/// The most characters of a string, bytes of a `bytes` or items of a container.
const MAX_LENGTH: usize = 1 << 22;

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
        let count = self.length(string, self.types.string)?;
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

    /// The value of a string key in a dictionary that is not an instance's `__dict__`.
    pub(crate) fn lookup(&mut self, dictionary: usize, key: &str) -> Option<usize> {
        self.check(dictionary, self.types.dictionary)?;
        let keys = self.memory.word(dictionary, self.layout.header + 16)?;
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
        let wanted = key.chars().count();
        let entries =
            self.memory.bytes(keys.wrapping_add(entries), count.min(MAX_LENGTH) * entry_bytes)?;
        // What is looked for is usually among the newest.
        entries.chunks(entry_bytes).rev().find_map(|entry| {
            let [name, value] = *entry.as_chunks().0.last_chunk()?;
            let name = usize::from_ne_bytes(name);
            let matches = self.length(name, self.types.string)? == wanted
                && self.string(name, wanted)? == key;
            matches.then(|| usize::from_ne_bytes(value))
        })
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
