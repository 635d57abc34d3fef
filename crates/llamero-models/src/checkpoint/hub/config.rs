//! Reads the JSON files of a Hugging Face folder, with errors that name the file and the key.

use std::path::{Path, PathBuf};

use llamero_gguf::{FileRange, diagnose_download, printable};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::checkpoint::Error;

/// The index of the largest models takes about ten megabytes.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// A JSON object. A `null` counts as an absent key, as it does in `transformers`.
#[derive(Clone)]
pub(super) struct Config {
    path: PathBuf,
    entries: Map<String, Value>,
}

impl Config {
    pub fn read_if_present(path: &Path) -> Result<Option<Self>, Error> {
        if !path.exists() {
            return Ok(None);
        }
        let file = FileRange::open(path, false)?;
        if let Some(problem) = diagnose_download(&file) {
            return Err(problem.at(path).into());
        }
        if file.size() > MAX_FILE_BYTES {
            return Err(Error::invalid(path, "the file is too large to be a model's JSON file"));
        }
        let text = llamero_text::decode_text(&file.read()?)
            .map_err(|error| Error::invalid(path, error.to_string()))?;
        let entries = serde_json::from_str(&text)
            .map_err(|error| Error::invalid(path, format!("bad JSON: {}", printable(&error.to_string()))))?;
        Ok(Some(Self { path: path.to_owned(), entries }))
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.get(key).map(|value| self.parse(key, value)).transpose()
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| self.invalid(format!("{key} is missing")))
    }

    /// A required integer above zero.
    pub fn count(&self, key: &str) -> Result<usize, Error> {
        match self.required::<u32>(key)? {
            0 => Err(self.invalid(format!("{key} is zero"))),
            count => Ok(count as usize),
        }
    }

    /// An integer above zero, or `default`.
    pub fn count_or(&self, key: &str, default: usize) -> Result<usize, Error> {
        if self.has(key) { self.count(key) } else { Ok(default) }
    }

    /// A required finite number above zero.
    pub fn positive(&self, key: &str) -> Result<f32, Error> {
        let number = self.required::<f32>(key)?;
        if !number.is_finite() || number <= 0.0 {
            return Err(self.invalid(format!("{key} should be a positive number, but is {number}")));
        }
        Ok(number)
    }

    /// A finite number above zero, or `default`.
    pub fn positive_or(&self, key: &str, default: f32) -> Result<f32, Error> {
        if self.has(key) { self.positive(key) } else { Ok(default) }
    }

    /// The items of a list, where a single item may stand for a list and an absent key for an empty one.
    pub fn one_or_many<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>, Error> {
        match self.get(key) {
            Some(list @ Value::Array(_)) => self.parse(key, list),
            item => item.into_iter().map(|item| self.parse(key, item)).collect(),
        }
    }

    /// A nested object.
    pub fn section(&self, key: &str) -> Result<Option<Self>, Error> {
        Ok(self.optional(key)?.map(|entries| Self { path: self.path.clone(), entries }))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// This config, with the entries of `other` in place of its own.
    pub fn overlaid(&self, other: Option<Self>) -> Self {
        let mut merged = self.clone();
        merged
            .entries
            .extend(other.into_iter().flat_map(|other| other.entries).filter(|entry| !entry.1.is_null()));
        merged
    }

    /// This config, [`Config::overlaid`] with one of its sections.
    pub fn with_section(&self, key: &str) -> Result<Self, Error> {
        Ok(self.overlaid(self.section(key)?))
    }

    pub fn with_default(&self, key: &str, value: impl Into<Value>) -> Self {
        let mut config = self.clone();
        if !self.has(key) {
            config.entries.insert(key.to_owned(), value.into());
        }
        config
    }

    pub fn without(&self, key: &str) -> Self {
        let mut config = self.clone();
        config.entries.remove(key);
        config
    }

    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(&self.path, problem)
    }

    pub fn unsupported(&self, problem: impl Into<String>) -> Error {
        Error::unsupported(&self.path, problem)
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.entries.get(key).filter(|value| !value.is_null())
    }

    fn parse<T: DeserializeOwned>(&self, key: &str, value: &Value) -> Result<T, Error> {
        T::deserialize(value)
            .map_err(|error| self.invalid(format!("{key}: {}", printable(&error.to_string()))))
    }
}
