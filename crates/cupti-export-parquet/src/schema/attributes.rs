//! A range's attributes as the text of a JSON object, which every query engine can take apart.

use std::fmt;

use cupti_records::{Attributes, Name, Value};
use serde::de::{Error, MapAccess};
use serde::{Deserializer, Serializer};
use serde_json::{Value as Json, json};

/// Converts attributes to JSON and back. It caches the last conversion, because neighbouring rows
/// mostly share a range.
#[derive(Debug, Default)]
pub(crate) struct AttributesJson {
    attributes: Attributes,
    text: Option<Name>,
}

impl AttributesJson {
    /// The text of `attributes`, unless there are none.
    #[inline]
    pub fn show(&mut self, attributes: &Attributes) -> &Option<Name> {
        if *attributes != self.attributes {
            self.text = (!attributes.is_empty()).then(|| to_text(attributes));
            self.attributes = attributes.clone();
        }
        &self.text
    }

    /// The attributes in `text`, if it is well formed.
    pub fn parse(&mut self, text: Name) -> Option<Attributes> {
        if self.text.as_ref() != Some(&text) {
            let mut json = serde_json::Deserializer::from_str(&text);
            self.attributes = json.deserialize_map(Entries).ok()?;
            self.text = Some(text);
        }
        Some(self.attributes.clone())
    }
}

fn to_text(attributes: &Attributes) -> Name {
    let entries = attributes.iter().map(|(key, value)| (key.as_str(), to_json(value)));
    let mut text = Vec::new();
    serde_json::Serializer::new(&mut text).collect_map(entries).expect("a Vec accepts any JSON");
    Name::from_bytes(&text)
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Int(value) => json!(value),
        Value::Float(value) if value.is_finite() => json!(value),
        // JSON has no numbers for NaN and the infinities.
        Value::Float(value) => json!({ "float": value.to_string() }),
        Value::Bool(value) => json!(value),
        text => json!(text.to_string()),
    }
}

fn from_json(json: Json) -> Option<Value> {
    match json {
        Json::Number(number) => {
            number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float))
        }
        Json::Bool(value) => Some(value.into()),
        Json::String(text) => Some(text.into()),
        other => other["float"].as_str()?.parse().ok().map(Value::Float),
    }
}

/// Reads an object's entries in their order, which serde_json's own map would lose.
struct Entries;

impl<'de> serde::de::Visitor<'de> for Entries {
    type Value = Attributes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Attributes, A::Error> {
        let mut attributes = Attributes::new();
        while let Some((key, json)) = map.next_entry::<String, Json>()? {
            attributes.insert(key, from_json(json).ok_or_else(|| A::Error::custom("not a value"))?);
        }
        Ok(attributes)
    }
}
