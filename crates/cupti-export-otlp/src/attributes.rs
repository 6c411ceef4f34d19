//! Writes OTLP attribute lists, within limits that keep any request small.

use std::borrow::Cow;
use std::hash::BuildHasher;

use cupti_records::{Attributes, Value};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};

/// The SDKs' default limit on the attributes of a span.
const MAX_COUNT: usize = 128;
const MAX_KEY_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;

/// A list that is written again and again. It keeps its strings, so a span costs no allocation.
#[derive(Default)]
pub struct List {
    entries: Vec<KeyValue>,
    spare: Vec<KeyValue>,
}

impl List {
    /// The entries written so far.
    pub fn take(&mut self) -> Vec<KeyValue> {
        std::mem::take(&mut self.entries)
    }

    /// Gives back what was taken, and starts afresh.
    pub fn recycle(&mut self, mut entries: Vec<KeyValue>) {
        self.spare.extend(entries.drain(..).rev());
        self.entries = entries;
    }

    fn slot(&mut self, key: &str) -> &mut Option<Any> {
        let entry = self.entries.push_mut(self.spare.pop().unwrap_or_default());
        key.clone_into(&mut entry.key);
        &mut entry.value.get_or_insert_default().value
    }

    pub fn int(&mut self, key: &str, value: impl TryInto<i64>) {
        *self.slot(key) = Some(Any::IntValue(value.try_into().unwrap_or(i64::MAX)));
    }

    pub fn float(&mut self, key: &str, value: f64) {
        *self.slot(key) = Some(Any::DoubleValue(value));
    }

    pub fn flag(&mut self, key: &str, value: bool) {
        *self.slot(key) = Some(Any::BoolValue(value));
    }

    pub fn text(&mut self, key: &str, value: &str) {
        let value = cut(value, MAX_TEXT_BYTES);
        match self.slot(key) {
            Some(Any::StringValue(text)) => value.as_ref().clone_into(text),
            other => *other = Some(Any::StringValue(value.into_owned())),
        }
    }

    pub fn dimensions(&mut self, key: &str, sides: [u32; 3]) {
        let sides = sides.map(|side| AnyValue { value: Some(Any::IntValue(side.into())) });
        match self.slot(key) {
            Some(Any::ArrayValue(array)) => array.values.clone_from_slice(&sides),
            other => *other = Some(Any::ArrayValue(ArrayValue { values: sides.into() })),
        }
    }

    /// Adds the attributes whose keys are free and that there is room for, and counts the others.
    pub fn extend(&mut self, attributes: &Attributes) -> u32 {
        let mut dropped = 0;
        for (key, value) in attributes.iter() {
            let key = &*cut(key, MAX_KEY_BYTES);
            let is_full = self.entries.len() >= MAX_COUNT;
            if is_full || key.is_empty() || self.entries.iter().any(|entry| entry.key == key) {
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
