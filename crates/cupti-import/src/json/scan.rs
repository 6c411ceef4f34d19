//! Finds where the values in some JSON text begin and end, without decoding them.

use super::Value;

/// The deepest that arrays and objects may nest within one event.
pub(super) const MAX_NESTING: usize = 64;

/// A 1 in each byte of a word.
const ONES: u64 = u64::MAX / 0xff;

/// Why scanning stopped.
#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// The text ends too soon. There may be more to come.
    Short,
    /// The text at this offset is wrong.
    Invalid(usize, Box<str>),
}

/// A position in some text.
pub struct Scanner<'a> {
    text: &'a [u8],
    pub at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// A scanner at `at` in the same text, outside any array or object.
    pub fn restarted(&self, at: usize) -> Self {
        Self { text: self.text, at, depth: 0 }
    }

    /// The text that has not been consumed.
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// Skips white space, and gives the byte after it.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, Fault> {
        loop {
            match self.text.get(self.at) {
                Some(&byte) if byte > b' ' => return Ok(byte),
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => return Err(Fault::Short),
            }
        }
    }

    /// Consumes `byte` if it comes next.
    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> Result<bool, Fault> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    /// Whether exactly the bytes `usual` come next. This is a fast path: the CPU predicts the
    /// branch, whereas a loop over white space has to wait for each byte.
    #[inline(always)]
    fn sees<const N: usize>(&self, usual: &[u8; N]) -> bool {
        self.text.get(self.at..).and_then(<[u8]>::first_chunk) == Some(usual)
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Fault {
        let found = self.text[self.at..].iter().take(20).take_while(|byte| **byte != b'\n');
        let found = String::from_utf8_lossy(&Vec::from_iter(found.copied())).into_owned();
        Fault::Invalid(self.at, format!("expected {what}, but found {found:?}").into())
    }

    /// Consumes what follows an element: a comma, or the `close` of its array or object, or both.
    /// Returns whether another element follows.
    #[inline(always)]
    pub fn separator(&mut self, close: u8) -> Result<bool, Fault> {
        if self.sees(b", \"") {
            self.at += 2;
            return Ok(true);
        }
        let comma = self.take(b',')?;
        if self.take(close)? {
            Ok(false)
        } else if comma {
            Ok(true)
        } else {
            Err(self.expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" }))
        }
    }

    /// Consumes a key and its colon.
    #[inline(always)]
    pub fn key(&mut self) -> Result<Value<'a>, Fault> {
        if self.peek()? != b'"' {
            return Err(self.expected("a key in quotes"));
        }
        let key = self.string()?;
        if self.sees(b": ") {
            self.at += 2;
        } else if !self.take(b':')? {
            return Err(self.expected("`:`"));
        }
        Ok(key)
    }

    /// Consumes any value.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Value<'a>, Fault> {
        match self.peek()? {
            b'"' => self.string(),
            b'{' | b'[' => self.nested(),
            _ => self.word(),
        }
    }

    /// Consumes an object. `member` is called with each key, and must consume its value.
    #[inline(always)]
    pub fn object(
        &mut self,
        mut member: impl FnMut(Value<'a>, &mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.sequence(b'{', b'}', |scanner| member(scanner.key()?, scanner))
    }

    /// Consumes an array. `element` is called to consume each value.
    pub fn array(
        &mut self,
        element: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.sequence(b'[', b']', element)
    }

    #[inline(always)]
    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !self.take(open)? {
            return Err(self.expected(if open == b'{' { "an object" } else { "an array" }));
        }
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let reason = format!("arrays and objects nest deeper than the limit of {MAX_NESTING}");
            return Err(Fault::Invalid(self.at - 1, reason.into()));
        }
        let mut more = !self.take(close)?;
        while more {
            element(self)?;
            more = self.separator(close)?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn nested(&mut self) -> Result<Value<'a>, Fault> {
        let start = self.at;
        if self.text[start] == b'{' {
            self.object(|_, scanner| scanner.value().map(drop))?;
        } else {
            self.array(|scanner| scanner.value().map(drop))?;
        }
        Ok(Value(&self.text[start..self.at]))
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Value<'a>, Fault> {
        let (start, mut at) = (self.at, self.at + 1);
        loop {
            let rest = self.text.get(at..).ok_or(Fault::Short)?;
            at += find_quote_or_backslash(rest).ok_or(Fault::Short)?;
            if self.text[at] == b'"' {
                self.at = at + 1;
                return Ok(Value(&self.text[start..self.at]));
            }
            at += 2;
        }
    }

    /// Consumes a number or a literal. A number is checked further if it is ever used.
    #[inline(always)]
    fn word(&mut self) -> Result<Value<'a>, Fault> {
        let rest = &self.text[self.at..];
        let numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
        let mut length = leading_digits(rest);
        length += rest[length..].iter().position(|byte| !numeric(byte)).ok_or(Fault::Short)?;
        if length == 0 || !rest[length - 1].is_ascii_digit() {
            length = self.literal()?;
        }
        self.at += length;
        Ok(Value(&rest[..length]))
    }

    /// The length of the literal here. C and Python each spell the numbers that JSON lacks.
    fn literal(&self) -> Result<usize, Fault> {
        let rest = &self.text[self.at..];
        let within = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let length = rest.iter().position(|byte| !within(byte)).ok_or(Fault::Short)?;
        match rest[..length].strip_prefix(b"-").unwrap_or(&rest[..length]) {
            b"true" | b"false" | b"null" | b"inf" | b"nan" | b"Infinity" | b"NaN" => Ok(length),
            _ => Err(self.expected("a value")),
        }
    }
}

/// Most strings are keys of a few bytes, too short for a call of `memchr` to be worth its overhead.
#[inline(always)]
fn find_quote_or_backslash(text: &[u8]) -> Option<usize> {
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let mut at = 0;
    for bytes in text.as_chunks().0.iter().take(3) {
        let word = u64::from_le_bytes(*bytes);
        let found = zero_bytes(word ^ (ONES * 0x22)) | zero_bytes(word ^ (ONES * 0x5c));
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    memchr::memchr2(b'"', b'\\', &text[at..]).map(|found| at + found)
}

/// How many digits `text` starts with, looking at whole words only.
#[inline(always)]
fn leading_digits(text: &[u8]) -> usize {
    let mut at = 0;
    for bytes in text.as_chunks().0 {
        let values = u64::from_le_bytes(*bytes) ^ (ONES * 0x30);
        let above_nine = (values | values.wrapping_add(ONES * 0x76)) & (ONES << 7);
        if above_nine != 0 {
            return at + above_nine.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at
}
