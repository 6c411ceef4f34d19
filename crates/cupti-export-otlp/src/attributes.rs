//! Writes OTLP attribute lists, within limits that keep any request small.
//!
//! Attributes are most of a span, so they go straight to protobuf: as messages, each would cost
//! two allocations, and be measured again at every level of nesting.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

use cupti_records::{Attributes, Value};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::protobuf::{nested_len, put_fixed, put_nested, put_varint, varint_len};

/// The SDKs' default limit on the attributes of a span.
const MAX_COUNT: usize = 128;
const MAX_KEY_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;

// Field numbers of `Span`, `KeyValue`, `AnyValue` and `ArrayValue`.
const ATTRIBUTE: u8 = 9;
const KEY: u8 = 1;
const VALUE: u8 = 2;
const TEXT: u8 = 1;
const FLAG: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const ARRAY: u8 = 5;
const ELEMENT: u8 = 1;

#[derive(Default)]
pub struct List {
    bytes: Vec<u8>,
    /// Where each key is in `bytes`.
    keys: Vec<Range<usize>>,
}

impl List {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.keys.clear();
    }

    /// The attributes as fields of a span, to follow its other fields.
    pub fn encoded(&self) -> &[u8] {
        &self.bytes
    }

    /// The attributes as prost messages, for uses where speed does not matter.
    pub fn decoded(&self) -> Vec<KeyValue> {
        Span::decode(self.encoded()).expect("the list is valid protobuf").attributes
    }

    /// Writes an entry up to its value, which has to follow in `length` bytes.
    fn begin(&mut self, key: &str, length: usize) -> &mut Vec<u8> {
        let out = &mut self.bytes;
        put_nested(out, ATTRIBUTE, nested_len(key.len()) + nested_len(length));
        put_nested(out, KEY, key.len());
        self.keys.push(out.len()..out.len() + key.len());
        out.extend_from_slice(key.as_bytes());
        put_nested(out, VALUE, length);
        out
    }

    pub fn int(&mut self, key: &str, value: impl TryInto<i64>) {
        let value = value.try_into().unwrap_or(i64::MAX).cast_unsigned();
        put_varint(self.begin(key, varint_len(value)), INT, value);
    }

    pub fn float(&mut self, key: &str, value: f64) {
        put_fixed(self.begin(key, 1 + size_of::<f64>()), FLOAT, value.to_bits());
    }

    pub fn flag(&mut self, key: &str, value: bool) {
        put_varint(self.begin(key, varint_len(1)), FLAG, value.into());
    }

    pub fn text(&mut self, key: &str, value: &str) {
        let value = cut(value, MAX_TEXT_BYTES);
        let out = self.begin(key, nested_len(value.len()));
        put_nested(out, TEXT, value.len());
        out.extend_from_slice(value.as_bytes());
    }

    pub fn dimensions(&mut self, key: &str, sides: [u32; 3]) {
        let sides = sides.map(u64::from);
        let length = sides.iter().map(|&side| nested_len(varint_len(side))).sum();
        let out = self.begin(key, nested_len(length));
        put_nested(out, ARRAY, length);
        for side in sides {
            put_nested(out, ELEMENT, varint_len(side));
            put_varint(out, INT, side);
        }
    }

    /// Adds the attributes whose keys are free and that there is room for, and counts the others.
    pub fn extend(&mut self, attributes: &Attributes) -> u32 {
        let mut dropped = 0;
        for (key, value) in attributes.iter() {
            let key = &*cut(key, MAX_KEY_BYTES);
            let is_taken = |known: &Range<usize>| self.bytes[known.clone()] == *key.as_bytes();
            if self.keys.len() >= MAX_COUNT || key.is_empty() || self.keys.iter().any(is_taken) {
                dropped += 1;
                continue;
            }
            match value {
                Value::Int(value) => self.int(key, *value),
                Value::Float(value) => self.float(key, *value),
                Value::Bool(value) => self.flag(key, *value),
                Value::Text(value) => self.text(key, value),
                other => self.text(key, &other.to_string()),
            }
        }
        dropped
    }
}

/// Shortens `text` to `limit` bytes. A hash at the end keeps different texts different.
pub fn cut(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let hash = foldhash::quality::FixedState::default().hash_one(text) as u32;
    let ending = format!("…{hash:08x}");
    [&text[..text.floor_char_boundary(limit - ending.len())], &ending].concat().into()
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
    use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn attributes_are_encoded_as_prost_encodes_them(
            key in ".{1,60}", text in ".{0,300}", int: i64, shift in 0..64, float: f64, flag: bool, sides: [u32; 3],
        ) {
            let mut list = List::default();
            list.text(&key, &text);
            list.int(&key, int >> shift);
            list.float(&key, float);
            list.flag(&key, flag);
            list.dimensions(&key, sides);

            let any = |value| AnyValue { value: Some(value) };
            let array = ArrayValue { values: sides.map(|side| any(Any::IntValue(side.into()))).into() };
            let (text, int) = (Any::StringValue(text), Any::IntValue(int >> shift));
            let values = [text, int, Any::DoubleValue(float), Any::BoolValue(flag), Any::ArrayValue(array)];
            let entry = |value| KeyValue { key: key.clone(), value: Some(any(value)), ..KeyValue::default() };
            let span = Span { attributes: values.map(entry).into(), ..Span::default() };
            assert_eq!(list.encoded(), span.encode_to_vec());
        }
    }
}
