//! Bounds the prompt that a template writes. Tokenizing it takes many times its size in memory.

use std::io::{self, Write};

use serde_json::{Map, Value as Json};

/// For the template's own text.
const BASE_BYTES: usize = 4 << 20;
/// Leaves room for escapes, indents and the markers around each message.
const GROWTH: usize = 16;
/// What a value counts for, beside its text.
const VALUE_BYTES: usize = 16;

/// A prompt that refuses to grow far beyond its conversation.
pub(super) struct Output {
    bytes: Vec<u8>,
    limit: usize,
    is_cut: bool,
}

impl Output {
    pub fn for_variables(variables: &Map<String, Json>) -> Self {
        let limit = map_size(variables).saturating_mul(GROWTH).saturating_add(BASE_BYTES);
        Self { bytes: Vec::new(), limit, is_cut: false }
    }

    pub fn finish(self) -> crate::Result<String> {
        if self.is_cut {
            let reason =
                format!("it writes more than the {} bytes that this conversation allows", self.limit);
            return Err(crate::Error::Template(reason));
        }
        String::from_utf8(self.bytes).map_err(|error| crate::Error::Template(error.to_string()))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_cut |= bytes.len() > self.limit - self.bytes.len();
        if self.is_cut { Err(io::ErrorKind::FileTooLarge.into()) } else { self.bytes.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn size(json: &Json) -> usize {
    let content = match json {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(size).sum(),
        Json::Object(map) => map_size(map),
        _ => 0,
    };
    VALUE_BYTES + content
}

fn map_size(map: &Map<String, Json>) -> usize {
    map.iter().map(|(key, value)| key.len() + size(value)).sum()
}
