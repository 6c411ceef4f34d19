//! Reads the values of `OTEL_*` variables.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cupti_records::Attributes;
use percent_encoding::percent_decode_str;

use crate::Error;

pub struct Environment {
    variables: BTreeMap<String, String>,
    /// A set, because both signals read the same variables.
    warnings: RefCell<BTreeSet<String>>,
}

/// A variable that is set and not blank.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Environment {
    pub fn new<K: Into<String>, V: Into<String>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let variables = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { variables: variables.collect(), warnings: RefCell::default() }
    }

    pub fn of_process() -> Self {
        let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
        Self::new(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub fn get(&self, name: &str) -> Option<Variable<'_>> {
        let (name, value) = self.variables.get_key_value(name)?;
        Some(Variable { name, value: value.trim() }).filter(|it| !it.value.is_empty())
    }

    /// Parses a variable that has a default. A value that `parse` refuses counts as unset and gives
    /// a warning, as the specification says, because it may be meant for the application's own SDK.
    pub fn read<'a, T>(
        &'a self,
        name: &str,
        parse: impl FnOnce(Variable<'a>) -> Result<T, Error>,
    ) -> Option<T> {
        let warn = |error| self.warnings.borrow_mut().insert(format!("ignoring {error}"));
        parse(self.get(name)?).map_err(warn).ok()
    }

    /// A line for each variable that [`read`](Self::read) has ignored.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner().into_iter().collect()
    }

    /// `OTEL_RESOURCE_ATTRIBUTES`, with `OTEL_SERVICE_NAME` over it.
    pub fn resource(&self) -> Attributes {
        let pairs = self.read("OTEL_RESOURCE_ATTRIBUTES", Variable::pairs);
        let mut attributes = Attributes::from_iter(pairs.unwrap_or_default());
        if let Some(service) = self.get("OTEL_SERVICE_NAME") {
            attributes.insert("service.name", service.value);
        }
        attributes
    }
}

impl Variable<'_> {
    pub fn milliseconds(self) -> Result<Duration, Error> {
        let parsed = self.value.parse().map(Duration::from_millis);
        parsed.map_err(|_| self.is_not("a whole number of milliseconds"))
    }

    /// The value that `words` gives for the variable's text, ignoring case.
    pub fn one_of<T: Copy>(self, words: &[(&str, T)]) -> Result<T, Error> {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(self.value));
        found.map(|&(_, meaning)| meaning).ok_or_else(|| {
            self.is_not(&Vec::from_iter(words.iter().map(|&(word, _)| word)).join(" or "))
        })
    }

    /// Reads `key=value,key=value` with percent escapes. A bad entry may be a secret, so an error
    /// gives only its position.
    pub fn pairs(self) -> Result<Vec<(String, String)>, Error> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let entries = (1..).zip(self.value.split(','));
        let pair = |(position, entry): (usize, &str)| match entry.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
            _ => Err(Error::setting(self.name, format!("entry {position} is not key=value"))),
        };
        entries.filter(|(_, entry)| !entry.trim().is_empty()).map(pair).collect()
    }

    fn is_not(self, expected: &str) -> Error {
        Error::setting(self.name, format!("{:?} is not {expected}", self.value))
    }
}
