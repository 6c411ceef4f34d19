//! One NVTX call's arguments, copied out of the program's memory.

use cupti_records::{Attributes, Name, Value};

use crate::nvtx_registry::{Domain, FieldValue};

/// `nvtxDomainHandle_t`. Null, which is `None`, means the default domain.
pub(super) type Handle = Option<&'static Domain>;

/// The arguments of a range or a mark.
#[derive(Debug, Default)]
pub(super) struct Event {
    pub text: Name,
    /// 0 means no category.
    pub category: u32,
    pub payload: Option<Value>,
    pub fields: Fields,
}

impl Event {
    pub fn named(text: Name) -> Self {
        Self { text, ..Self::default() }
    }
}

/// The fields of the event's extended payloads, under the names that their schemas give them.
#[derive(Debug, Default)]
pub(super) struct Fields(pub Vec<(Name, FieldValue)>);

impl Fields {
    fn get(&self, name: &str) -> Option<&FieldValue> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, field_value)| field_value)
    }

    pub fn number<T: TryFrom<u64> + TryFrom<i64>>(&self, name: &str) -> Option<T> {
        match *self.get(name)? {
            FieldValue::Unsigned(number) => number.try_into().ok(),
            FieldValue::Value(Value::Int(number)) => number.try_into().ok(),
            _ => None,
        }
    }

    pub fn text(&self, name: &str) -> Option<Name> {
        match self.get(name)? {
            FieldValue::Value(Value::Text(text)) => Some(text.clone()),
            _ => None,
        }
    }

    pub fn into_attributes(self) -> Attributes {
        let values = self.0.into_iter().filter_map(|(name, field_value)| match field_value {
            FieldValue::Value(value) => Some((name, value)),
            FieldValue::Unsigned(number) => Some((name, number.into())),
            FieldValue::TextPointer(_) | FieldValue::RegisteredText(_) => None,
        });
        values.collect()
    }
}
