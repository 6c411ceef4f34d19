//! Shared, immutable text, so that a record costs no allocation of its own.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;

/// A string that is cheap to clone, compare and hash, however long it is.
///
/// Template kernels have names of several kilobytes and run millions of times, so the text is
/// shared and its hash is computed once.
#[derive(Clone)]
pub struct Name(Arc<Text>);

struct Text {
    hash: u64,
    text: Box<str>,
}

impl Name {
    /// Copies `text`. To share one copy among many records, use an [`Interner`].
    pub fn new(text: impl Into<Box<str>>) -> Self {
        let text = text.into();
        let hash = foldhash::fast::FixedState::default().hash_one(&text);
        Self(Arc::new(Text { hash, text }))
    }

    /// Reads bytes that ought to be UTF-8. Each byte that is not becomes `\xNN`, so two names that
    /// differ only there still differ.
    ///
    /// ```
    /// assert_eq!(cupti_records::Name::from_bytes(b"caf\xe9"), r"caf\xe9");
    /// ```
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::new(escape_invalid(bytes))
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// The address of the shared text, as a cheap cache key. Clones have the same address, and no
    /// other name has it while any of them exists.
    #[inline]
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

fn escape_invalid(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            write!(text, "\\x{byte:02x}").expect("a String accepts any text");
        }
    }
    text.into()
}

impl Default for Name {
    fn default() -> Self {
        static EMPTY: LazyLock<Name> = LazyLock::new(|| Name::new(""));
        EMPTY.clone()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        self
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&Name> for Name {
    fn from(name: &Name) -> Self {
        name.clone()
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash && self.0.text == other.0.text)
    }
}

impl Eq for Name {}

impl PartialEq<str> for Name {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Name {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other)
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Hands out one [`Name`] per distinct string.
///
/// It starts afresh once it holds 8 MiB, so a program that numbers its ranges (`step 1`,
/// `step 2`, …) cannot make it grow for ever. Names that were handed out stay valid and equal.
#[derive(Debug, Default)]
pub struct Interner {
    names: HashMap<Box<[u8]>, Name>,
    bytes: usize,
}

impl Interner {
    const CAPACITY_BYTES: usize = 8 << 20;
    const BYTES_PER_ENTRY: usize = 96;

    /// An interner that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name for `text`, which is read as [`Name::from_bytes`] reads it.
    pub fn intern(&mut self, text: impl AsRef<[u8]>) -> Name {
        let text = text.as_ref();
        if let Some(name) = self.names.get(text) {
            return name.clone();
        }
        if self.bytes > Self::CAPACITY_BYTES {
            self.names.clear();
            self.bytes = 0;
        }
        let name = Name::from_bytes(text);
        self.bytes += text.len() + name.len() + Self::BYTES_PER_ENTRY;
        self.names.insert(text.into(), name.clone());
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interning_the_same_text_twice_shares_one_allocation() {
        let mut names = Interner::new();
        assert!(Arc::ptr_eq(&names.intern("gemm").0, &names.intern(b"gemm").0));
    }

    #[test]
    fn endless_distinct_names_take_bounded_memory() {
        let mut names = Interner::new();
        let first = names.intern("step 0");
        for step in 0..100_000 {
            names.intern(format!("step {step}"));
        }
        assert!(names.names.len() < 100_000);
        assert_eq!(names.intern("step 0"), first);
    }

    #[test]
    fn invalid_bytes_keep_names_apart() {
        assert_eq!(Name::from_bytes(b"a\xff\n\"\xc3\xa9"), "a\\xff\n\"é");
        assert_ne!(Name::from_bytes(b"a\xff"), Name::from_bytes(b"a\xfe"));
    }
}
