//! Content that is given as parts.

use serde_json::Value as Json;

use crate::error::{Error, Result};

/// The text of a string, of null, or of a list of text parts.
pub(super) fn text_of(content: &Json) -> Result<String> {
    match content {
        Json::Null => Ok(String::new()),
        Json::String(text) => Ok(text.clone()),
        Json::Array(parts) => Ok(parts.iter().map(part_text).collect::<Result<Vec<_>>>()?.join("\n")),
        _ => Err(Error::invalid("content is a string or a list of parts")),
    }
}

pub(super) fn part_text(part: &Json) -> Result<&str> {
    match part["type"].as_str() {
        Some("text" | "input_text" | "output_text" | "reasoning_text" | "summary_text") => {
            string(part, "text")
        }
        Some("refusal") => string(part, "refusal"),
        Some(other) => Err(Error::invalid(format_args!(
            "a part of type '{other:.40}' is not supported: models read only text"
        ))),
        None => Err(Error::invalid("each part of the content needs a type")),
    }
}

/// A field that must be there.
pub(super) fn string<'a>(object: &'a Json, field: &str) -> Result<&'a str> {
    let kind = object["type"].as_str().unwrap_or("message");
    object[field]
        .as_str()
        .ok_or_else(|| Error::invalid(format_args!("each '{kind:.40}' needs a string '{field}'")))
}
