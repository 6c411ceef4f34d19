//! Decodes the values that are wanted. Numbers are exact, and may be in quotes.

use std::borrow::Cow;

use cupti_records::{Interner, Name};

use super::{Fault, Scanner};

/// The text of one value, as the scanner found it.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(pub(super) &'a [u8]);

impl<'a> Value<'a> {
    pub const EMPTY: Self = Self(b"\"\"");

    /// The value whose [`written`](Self::written) text is this.
    #[inline]
    pub fn scanned(text: &'a [u8]) -> Self {
        Self(text)
    }

    #[inline]
    pub fn written(self) -> &'a [u8] {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    /// A string without its quotes, escapes and all, or any other value as it is written.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        if self.0[0] == b'"' { &self.0[1..self.0.len() - 1] } else { self.0 }
    }

    /// A string's content, or any other value on one line, spaced as PyTorch spaces it.
    pub fn text(self) -> Cow<'a, [u8]> {
        match self.0[0] {
            b'"' if memchr::memchr(b'\\', self.0).is_some() => unescape(self.raw()).into(),
            b'[' | b'{' => respace(self.0).into(),
            _ => self.raw().into(),
        }
    }

    pub fn name(self, names: &mut Interner) -> Name {
        names.intern(self.text())
    }

    /// The number times 10 to the power of `scale`, rounded to a whole one.
    #[inline]
    pub fn scaled(self, scale: u32) -> Option<i128> {
        let text = self.raw().trim_ascii();
        let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
        let magnitude = plain_decimal(unsigned, scale).or_else(|| any_decimal(unsigned, scale))?;
        Some(if text[0] == b'-' { -magnitude } else { magnitude })
    }

    /// The elements of an array, which may be in quotes.
    pub fn elements(self) -> Option<Vec<Self>> {
        let mut elements = Vec::new();
        Scanner::new(self.raw()).array(|it| it.value().map(|it| elements.push(it))).ok()?;
        Some(elements)
    }

    pub fn object(self) -> Option<Object<'a>> {
        Object::scan(&mut Scanner::new(self.0)).ok()
    }

    /// The value of an attribute. Whatever is no number or boolean is kept as text.
    pub fn attribute(self, names: &mut Interner) -> cupti_records::Value {
        let word = str::from_utf8(self.0).unwrap_or_default();
        let whole = word.parse::<i64>().map(Into::into).or(word.parse::<u64>().map(Into::into));
        let other = || word.parse::<f64>().map(Into::into).or(word.parse::<bool>().map(Into::into));
        whole.or_else(|_| other()).unwrap_or_else(|_| self.name(names).into())
    }

    /// Decodes the value of `key`, or says what is wrong with it.
    #[inline]
    pub fn decode<T: FromJson>(self, key: &str) -> Result<T, String> {
        T::from_json(self).ok_or_else(|| self.complaint(key, T::WANTED))
    }

    #[cold]
    pub fn complaint(self, key: &str, wanted: &str) -> String {
        let found = String::from_utf8_lossy(&self.raw()[..self.raw().len().min(40)]);
        format!("`{key}` should be {wanted}, but is {found:?}")
    }
}

/// The fast path for a typical number: few enough digits for 64 bits, no exponent, and nothing to
/// round.
#[inline]
fn plain_decimal(text: &[u8], scale: u32) -> Option<i128> {
    let (mut value, mut point) = (0u64, None);
    for (index, byte) in text.iter().enumerate().take_while(|_| text.len() < 20) {
        match byte {
            b'0'..=b'9' => value = value * 10 + u64::from(byte - b'0'),
            b'.' if point.is_none() && index > 0 => point = Some(index),
            _ => return None,
        }
    }
    let decimals = point.map_or(0, |point| text.len() - point - 1) as u32;
    let factor = 10u64.pow(scale.checked_sub(decimals)?);
    (1..20).contains(&text.len()).then(|| i128::from(value) * i128::from(factor))
}

fn any_decimal(text: &[u8], scale: u32) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.chars().chain(fraction.chars());
    if mantissa.len() <= usize::from(whole.is_empty())
        || !digits.clone().all(|it| it.is_ascii_digit())
    {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(scale);
    let Ok(kept) = usize::try_from(kept) else { return Some(0) };
    let mut digits = digits.map(|digit| digit as i128 - '0' as i128).chain(std::iter::repeat(0));
    let append = |value: i128, digit| value.checked_mul(10)?.checked_add(digit);
    let value = digits.by_ref().take(kept).try_fold(0, append)?;
    value.checked_add((digits.next() >= Some(5)).into())
}

/// Profilers write names without escaping them, so an escape that makes no sense stays as it is.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr(b'\\', text) {
        out.extend(&text[..at]);
        let (character, length) = escape(&text[at..]).unwrap_or(('\\', 1));
        out.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
        text = &text[at + length..];
    }
    out.extend(text);
    out
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits
            .iter()
            .try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
    };
    let character = match text.get(1)? {
        b'u' => {
            let character =
                char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
        b'n' => '\n',
        b't' => '\t',
        b'r' => '\r',
        b'b' => '\x08',
        b'f' => '\x0c',
        same @ (b'"' | b'\\' | b'/') => char::from(*same),
        _ => return None,
    };
    Some((character, 2))
}

/// Shapes are lists of numbers, with or without quotes.
fn respace(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 16);
    for &byte in text.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != b'"') {
        out.push(byte);
        if byte == b',' {
            out.push(b' ');
        }
    }
    out
}

/// The members of an object.
#[derive(Debug, Default)]
pub struct Object<'a>(Vec<(Value<'a>, Value<'a>)>);

impl<'a> Object<'a> {
    #[inline(always)]
    pub fn scan(scanner: &mut Scanner<'a>) -> Result<Self, Fault> {
        let mut members = Vec::with_capacity(16);
        scanner.object(|key, scanner| scanner.value().map(|value| members.push((key, value))))?;
        Ok(Self(members))
    }

    /// Replaces its members, and reuses its memory.
    #[inline]
    pub fn refill(&mut self, members: impl Iterator<Item = (Value<'a>, Value<'a>)>) {
        self.0.clear();
        self.0.extend(members);
    }

    pub fn members(&self) -> &[(Value<'a>, Value<'a>)] {
        &self.0
    }

    /// The value of `key`, unless that is missing or null.
    #[inline]
    pub fn find(&self, key: &str) -> Option<Value<'a>> {
        let member = self
            .0
            .iter()
            .find(|(known, _)| known.0.len() == key.len() + 2 && known.raw() == key.as_bytes());
        member.map(|(_, value)| *value).filter(|value| !value.is_null())
    }

    /// Like [`find`](Self::find), decoded. An empty string counts as missing too.
    #[inline]
    pub fn get<T: FromJson>(&self, key: &str) -> Result<Option<T>, String> {
        self.find(key).filter(|it| !it.raw().is_empty()).map(|value| value.decode(key)).transpose()
    }

    /// Like [`get`](Self::get), with zero for what is missing.
    #[inline]
    pub fn or_zero<T: FromJson + Default>(&self, key: &str) -> Result<T, String> {
        self.get(key).map(Option::unwrap_or_default)
    }

    /// Like [`get`](Self::get), for a number that PyTorch writes as -1 where there is none.
    pub fn unless_negative<T: TryFrom<i64>>(&self, key: &str) -> Result<Option<T>, String> {
        Ok(self.get::<i64>(key)?.and_then(|number| number.try_into().ok()))
    }

    pub fn name(&self, key: &str, names: &mut Interner) -> Option<Name> {
        self.find(key).map(|value| value.name(names))
    }

    /// What `parse` makes of the text of `key`.
    pub fn parsed<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        parse(str::from_utf8(self.find(key)?.raw()).ok()?)
    }
}

/// What a value can be decoded as.
pub trait FromJson: Sized {
    const WANTED: &str;

    fn from_json(value: Value<'_>) -> Option<Self>;
}

macro_rules! integers {
    ($($integer:ty: $wanted:literal),+) => {$(
        impl FromJson for $integer {
            const WANTED: &str = $wanted;

            #[inline]
            fn from_json(value: Value<'_>) -> Option<Self> {
                value.scaled(0)?.try_into().ok()
            }
        }
    )+};
}

integers!(i64: "a 64-bit number", i32: "a 32-bit number", u16: "a number from 0 to 65535");
integers!(u64: "a 64-bit number from 0 up", u32: "a 32-bit number from 0 up");

impl FromJson for f32 {
    const WANTED: &str = "a number";

    fn from_json(value: Value<'_>) -> Option<Self> {
        str::from_utf8(value.raw()).ok()?.parse().ok()
    }
}

impl FromJson for bool {
    const WANTED: &str = "true or false";

    fn from_json(value: Value<'_>) -> Option<Self> {
        str::from_utf8(value.raw()).ok()?.parse().ok()
    }
}

impl FromJson for [u32; 3] {
    const WANTED: &str = "a list of up to three sizes";

    fn from_json(value: Value<'_>) -> Option<Self> {
        let (mut sides, elements) = ([1; 3], value.elements()?);
        for (index, element) in elements.iter().enumerate() {
            *sides.get_mut(index)? = u32::from_json(*element)?;
        }
        Some(if elements.is_empty() { [0; 3] } else { sides })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_become_exact_nanoseconds() {
        for (text, ns) in [
            ("1695835542514261", Some(1_695_835_542_514_261_000)),
            ("1695835542514261.123", Some(1_695_835_542_514_261_123)),
            ("7310664032257.586", Some(7_310_664_032_257_586)),
            ("\" 2.5 \"", Some(2500)),
            ("-0.001", Some(-1)),
            ("0.0019999999", Some(2)),
            ("0.0004", Some(0)),
            ("1.6958355425142612e+15", Some(1_695_835_542_514_261_200)),
            ("5E-9", Some(0)),
            ("1e999", None),
            ("1.2.3", None),
            ("\"1,5\"", None),
            ("\".\"", None),
            ("\"-\"", None),
            ("\"\"", None),
            ("nan", None),
        ] {
            assert_eq!(Value(text.as_bytes()).scaled(3), ns, "{text}");
        }
    }

    #[test]
    fn escapes_are_decoded_or_kept() {
        let text = Value(br#""a\"\\\/\n\u00e9\ud83d\ude80 \ud83d \q \u12""#).text();
        assert_eq!(str::from_utf8(&text), Ok("a\"\\/\né🚀 \\ud83d \\q \\u12"));
    }
}
