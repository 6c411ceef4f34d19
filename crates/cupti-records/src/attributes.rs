//! The keys and values that a user attaches to a range, and that its GPU work inherits.

use std::fmt;
use std::sync::Arc;

use crate::Name;

/// One attribute's value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A whole number.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// Text.
    Text(Name),
}

macro_rules! value_from {
    ($variant:ident: $($source:ty),+) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

value_from!(Int: i64, i32, u32);
value_from!(Float: f64, f32);
value_from!(Bool: bool);
value_from!(Text: Name, &str, String);

/// A number too large for a signed column is kept exactly, as text.
impl From<u64> for Value {
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or_else(|_| value.to_string().into(), Self::Int)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

/// A small map from names to values, in the order given. Clones share one allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Option<Arc<Vec<(Name, Value)>>>);

impl Attributes {
    /// No attributes.
    pub const fn new() -> Self {
        Self(None)
    }

    /// Sets `key`, replacing any value it had.
    pub fn insert(&mut self, key: impl Into<Name>, value: impl Into<Value>) {
        let (key, value) = (key.into(), value.into());
        let entries = Arc::make_mut(self.0.get_or_insert_default());
        match entries.iter_mut().find(|(known, _)| *known == key) {
            Some(entry) => entry.1 = value,
            None => entries.push((key, value)),
        }
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find(|(known, _)| **known == *key).map(|(_, value)| value)
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Value)> {
        self.0.iter().flat_map(|entries| entries.iter()).map(|(key, value)| (key, value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// These attributes merged with those of an enclosing range. Where both have a key, the value
    /// in `self` wins.
    pub fn over(&self, outer: &Self) -> Self {
        if outer.is_empty() {
            return self.clone();
        }
        let mut merged = outer.clone();
        self.iter().for_each(|(key, value)| merged.insert(key, value.clone()));
        merged
    }
}

impl<K: Into<Name>, V: Into<Value>> FromIterator<(K, V)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut attributes = Self::new();
        entries.into_iter().for_each(|(key, value)| attributes.insert(key, value));
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inner_value_wins() {
        let outer = Attributes::from_iter([("step", 1), ("elements", 2)]);
        let inner = Attributes::from_iter([("elements", 3)]);
        assert_eq!(inner.over(&outer), Attributes::from_iter([("step", 1), ("elements", 3)]));
        assert_eq!(outer.get("elements"), Some(&Value::Int(2)));
    }

    #[test]
    fn a_huge_count_keeps_its_digits() {
        assert_eq!(Value::from(u64::MAX).to_string(), "18446744073709551615");
    }
}
