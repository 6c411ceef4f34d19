//! Repairs the events that PyTorch's profiler has written without escaping, so that they are valid
//! JSON.
//!
//! The profiler pastes text between quotes as it is, or leaves the quotes out:
//!
//! | as written | as read |
//! | --- | --- |
//! | `"name": "load "train" split"` | `load "train" split` |
//! | `"name": "C:\data\"` | `C:\data\` |
//! | `"Process Group Description": default_pg,` | `default_pg` |
//! | `"Process Group Description": ,` | null |
//!
//! That happens only in an event's name and arguments. Other faults are damage, and are not mended.

use super::scan::MAX_NESTING;
use super::{Fault, Scanner};

/// The keys that an event may have.
const EVENT_KEYS: &[&[u8]] =
    &[b"ph", b"cat", b"name", b"pid", b"tid", b"ts", b"dur", b"args", b"id", b"s", b"bp", b"cname"];
/// Keys that begin another event or header member. A string that would run over one of them has no
/// closing quote.
const NEXT_PIECE: &[&[u8]] = &[b"ph", b"traceEvents", b"baseTimeNanoseconds"];
const LONGEST_KEY: usize = 200;

/// Why the text could not be repaired.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The text ends too soon.
    Short,
    /// The end of a string cannot be determined.
    UnterminatedString,
    /// The fault is of another kind.
    Damaged,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        if fault == Fault::Short { Self::Short } else { Self::Damaged }
    }
}

/// The kind of container that a value is directly inside.
#[derive(Clone, Copy, PartialEq)]
enum Container {
    Event,
    Object,
    Array,
}

struct Mender<'a, 'b> {
    scanner: &'b mut Scanner<'a>,
    out: Vec<u8>,
    /// The containers around the current value, the outermost first.
    around: Vec<Container>,
    /// The keys that the event has had.
    seen: Vec<&'a [u8]>,
    /// Whether a string so far had a quote or a backslash that was not escaped.
    has_mended: bool,
}

/// Consumes an event, and returns it as valid JSON.
pub fn event(scanner: &mut Scanner<'_>) -> Result<Vec<u8>, Failure> {
    let mut mender = Mender {
        scanner,
        out: Vec::new(),
        around: Vec::new(),
        seen: Vec::new(),
        has_mended: false,
    };
    match mender.sequence(Container::Event) {
        // A later error may only mean that the end of a repaired string was guessed wrongly.
        Err(Failure::Damaged) if mender.has_mended => Err(Failure::UnterminatedString),
        mended => mended.map(|()| mender.out),
    }
}

/// Consumes the value of a member of the top-level object, and returns it as valid JSON.
pub fn member(scanner: &mut Scanner<'_>) -> Result<Vec<u8>, Failure> {
    let around = vec![Container::Object];
    let mut mender =
        Mender { scanner, out: Vec::new(), around, seen: Vec::new(), has_mended: false };
    mender.value()?;
    // The scanner needs a byte after a number to know that it has ended.
    mender.out.push(b' ');
    Ok(mender.out)
}

/// Skips an event: moves from its start to just before the comma that precedes the next event.
pub fn skip_event(scanner: &mut Scanner<'_>) -> Result<(), Fault> {
    let text = scanner.rest();
    let mut ends = memchr::memchr_iter(b'}', text);
    let end = ends.find(|at| begins_next_event(&text[at + 1..]) == Ok(true));
    end.map(|at| scanner.at += at + 1).ok_or(Fault::Short)
}

fn begins_next_event(text: &[u8]) -> Result<bool, Fault> {
    let mut scanner = Scanner::new(text);
    Ok(scanner.take(b',')?
        && scanner.take(b'{')?
        && key(&mut scanner)?.is_some_and(|key| EVENT_KEYS.contains(&key)))
}

/// Consumes a key and its colon, if that is what comes next.
fn key<'a>(scanner: &mut Scanner<'a>) -> Result<Option<&'a [u8]>, Fault> {
    if !scanner.take(b'"')? {
        return Ok(None);
    }
    let rest = scanner.rest();
    let Some(length) = rest.iter().take(LONGEST_KEY).position(|it| matches!(it, b'"' | b'\n'))
    else {
        return if rest.len() < LONGEST_KEY { Err(Fault::Short) } else { Ok(None) };
    };
    scanner.at += length;
    Ok((scanner.rest()[0] == b'"' && scanner.take(b'"')? && scanner.take(b':')?)
        .then(|| &rest[..length]))
}

impl Mender<'_, '_> {
    fn sequence(&mut self, kind: Container) -> Result<(), Failure> {
        let [open, close] = if kind == Container::Array { *b"[]" } else { *b"{}" };
        if !self.scanner.take(open)? || self.around.len() >= MAX_NESTING {
            return Err(Failure::Damaged);
        }
        self.around.push(kind);
        self.out.push(open);
        let mut more = !self.scanner.take(close)?;
        while more {
            let mut is_text = true;
            if kind != Container::Array {
                let key = self.scanner.key()?;
                self.out.extend([key.0, b":"].concat());
                if kind == Container::Event {
                    self.seen.push(key.raw());
                    is_text = matches!(key.raw(), b"name" | b"args");
                }
            }
            if is_text {
                self.value()?
            } else {
                self.out.extend(self.scanner.value()?.0)
            }
            more = self.scanner.separator(close)?;
            self.out.extend(more.then_some(b','));
        }
        self.out.push(close);
        self.around.pop();
        Ok(())
    }

    fn value(&mut self) -> Result<(), Failure> {
        match self.scanner.peek()? {
            b'{' => self.sequence(Container::Object),
            b'[' => self.sequence(Container::Array),
            b'"' => self.string(),
            _ => self.bare(),
        }
    }

    /// Repairs a string. It ends at the first quote that is followed by text that could validly
    /// come next.
    ///
    /// If the string has unescaped quotes, its content may itself be JSON. A quote outside that
    /// content's brackets is then preferred.
    fn string(&mut self) -> Result<(), Failure> {
        let text = &self.scanner.rest()[1..];
        let (mut end, mut is_first, mut depth) = (Err(Failure::Short), true, 0);
        for (at, byte) in text.iter().enumerate() {
            depth += i64::from(b"{[".contains(byte)) - i64::from(b"}]".contains(byte));
            if *byte != b'"' {
                continue;
            }
            let is_escaped =
                text[..at].iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1;
            if self.can_go_on(&text[at + 1..])? {
                let is_sure = is_first || depth <= 0;
                if is_sure || end.is_err() {
                    end = Ok((at, is_escaped));
                }
                if is_sure {
                    break;
                }
            }
            is_first &= is_escaped;
            let next = key(&mut Scanner::new(&text[at..]))?;
            // A later member's string is not the end of this one.
            if next.is_some_and(|key| NEXT_PIECE.contains(&key) || end.is_ok() && key == b"ts") {
                end = end.or(Err(Failure::UnterminatedString));
                break;
            }
        }
        let (length, ends_in_backslash) = end?;
        self.scanner.at += length + 2;
        self.has_mended |= !is_first || ends_in_backslash;
        self.quote(&text[..length], ends_in_backslash);
        Ok(())
    }

    /// Repairs a value without quotes: a number, a literal, unquoted text, or nothing at all.
    fn bare(&mut self) -> Result<(), Failure> {
        let (text, mut length) = (self.scanner.rest(), 0);
        loop {
            match *text.get(length).ok_or(Failure::Short)? {
                b',' | b'}' | b']' if self.can_go_on(&text[length..])? => break,
                b'\n' | b'\r' | b'\t' => {}
                ..b' ' => return Err(Failure::Damaged),
                // A comma is missing.
                b'"' if key(&mut Scanner::new(&text[length..]))?.is_some() => {
                    return Err(Failure::Damaged);
                }
                _ => {}
            }
            length += 1;
        }
        let word = text[..length].trim_ascii_end();
        match Scanner::new(text).value() {
            _ if word.is_empty() => self.out.extend(b"null"),
            Ok(value) if value.0 == word => self.out.extend(word),
            _ => self.quote(word, true),
        }
        self.scanner.at += length;
        Ok(())
    }

    /// Appends `text` as a string. Its backslashes begin escapes, unless it `is_verbatim`.
    fn quote(&mut self, text: &[u8], is_verbatim: bool) {
        self.out.push(b'"');
        let mut is_escaped = false;
        for &byte in text {
            if byte == b'"' && !is_escaped || byte == b'\\' && is_verbatim {
                self.out.push(b'\\');
            }
            self.out.push(byte);
            is_escaped = byte == b'\\' && !is_escaped && !is_verbatim;
        }
        self.out.push(b'"');
    }

    /// Whether `text` is what may follow the current value.
    fn can_go_on(&self, text: &[u8]) -> Result<bool, Fault> {
        let mut scanner = Scanner::new(text);
        for &kind in self.around.iter().rev() {
            let has_comma = scanner.take(b',')?;
            if scanner.take(if kind == Container::Array { b']' } else { b'}' })? {
                continue;
            }
            return Ok(has_comma
                && (kind == Container::Array
                    || key(&mut scanner)?.is_some_and(|key| {
                        kind == Container::Object
                            || EVENT_KEYS.contains(&key) && !self.seen.contains(&key)
                    })));
        }
        // All is closed: the file ends, or the list of events, or the next event begins.
        let rest = scanner.rest();
        if self.around[0] != Container::Event {
            return Ok(true);
        }
        // PyTorch writes the name first, so an event does not end with it.
        if self.seen.last() == Some(&&b"name"[..]) && !self.seen.contains(&&b"ts"[..]) {
            return Ok(false);
        }
        scanner.take(b',')?;
        Ok(scanner.peek()? == b']' || begins_next_event(rest)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Object;

    /// The name and the argument `a` of an event with these members.
    fn mended(members: &str) -> Result<[String; 2], Failure> {
        let text = format!(r#"{{"ph": "X", {members}, "ts": 1}}, {{"ph": "X", "name": "next"}}]"#);
        let mut scanner = Scanner::new(text.as_bytes());
        let json = event(&mut scanner)?;
        assert!(scanner.rest().starts_with(br#", {"ph": "X", "name": "next""#));
        let event = Object::scan(&mut Scanner::new(&json)).unwrap();
        let argument = event.find("args").and_then(|it| it.object()?.find("a"));
        let text = |it: crate::json::Value<'_>| String::from_utf8(it.text().into()).unwrap();
        Ok([event.find("name"), argument].map(|it| it.map(text).unwrap_or_default()))
    }

    #[test]
    fn unescaped_and_unquoted_text_is_repaired() {
        for name in [
            r#"say "hi""#,
            r#"6" nail"#,
            r#"a", "b"#,
            r#"req {"model": "x", "id": "a1", "args": 2}"#,
            r#"{"name": "x", "y": "z"}"#,
            r"C:\new\",
            "\"\n\"",
        ] {
            assert_eq!(mended(&format!(r#""name": "{name}""#)).unwrap()[0], name);
        }
        for (written, meant) in [
            ("", ""),
            ("default_pg", "default_pg"),
            (r#"my "pg""#, r#"my "pg""#),
            (r#""{"a": "b", "c": 1}""#, r#"{"a": "b", "c": 1}"#),
            ("12 monkeys, or [13]", "12 monkeys, or [13]"),
            ("-1.5e3 ", "-1.5e3"),
            (r#""f("x");g("y")""#, r#"f("x");g("y")"#),
            (r#""a\tb "c"""#, "a\tb \"c\""),
            ("[1, two]", "[1, two]"),
        ] {
            for after in ["", r#", "b": 2"#] {
                let members = format!(r#""name": "n", "args": {{"a": {written}{after}}}"#);
                assert_eq!(mended(&members), Ok(["n".into(), meant.into()]));
            }
        }
    }

    #[test]
    fn damage_other_than_missing_escapes_is_not_repaired() {
        assert_eq!(mended(r#""dur": soon"#), Err(Failure::Damaged));
        assert_eq!(mended(r#""cat": "a" "name": "b""#), Err(Failure::Damaged));
        assert_eq!(mended(r#""args": {"a": 1 "b": 2}"#), Err(Failure::Damaged));
        assert_eq!(mended(r#""name": "no end"#), Err(Failure::UnterminatedString));
    }
}
