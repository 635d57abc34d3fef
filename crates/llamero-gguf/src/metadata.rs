//! A model's key-value pairs.

use indexmap::IndexMap;

use crate::{Error, FromValue, Value};

/// Far above any real model, and low enough that a damaged layer count cannot exhaust memory.
const MAX_LAYERS: usize = 1 << 16;

/// Key-value pairs in the order in which they were first inserted.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metadata {
    entries: IndexMap<String, Value>,
}

impl Metadata {
    /// No pairs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a value. A key that exists keeps its place.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.entries.insert(key.into(), value.into());
    }

    /// Takes a value out. The others keep their order.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.entries.shift_remove(key)
    }

    /// The value as it is stored.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries.get(key)
    }

    /// All pairs, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The value as a `T`, or an error that names the key.
    pub fn required<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| Error::MissingKey(key.to_owned()))
    }

    /// The value as a `T`, or `None` if the key is absent. A value of another type is an error.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        let convert = |value| T::from_value(value).ok_or_else(|| bad_value(key, T::expected(), value));
        self.get(key).map(convert).transpose()
    }

    /// A count for each of `layers` layers, stored either once for all or as a list.
    pub fn per_layer(&self, key: &str, layers: usize) -> Result<Option<Vec<usize>>, Error> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let counts = match usize::from_value(value) {
            Some(count) => (layers <= MAX_LAYERS).then(|| vec![count; layers]),
            None => Vec::from_value(value).filter(|counts| counts.len() == layers),
        };
        counts.map(Some).ok_or_else(|| bad_value(key, format!("a count for each of {layers} layers"), value))
    }
}

fn bad_value(key: &str, expected: String, value: &Value) -> Error {
    Error::BadValue { key: key.to_owned(), expected, found: value.describe() }
}
