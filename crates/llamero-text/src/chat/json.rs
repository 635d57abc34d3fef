//! The `tojson` filter of `transformers`, which is Python's `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::python;
use super::shield::MARK;

/// Also ends a namespace that contains itself.
const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;
/// A string is paid for before it is written, and its escapes can make it six times as long.
pub(super) const BYTES_PER_FUEL: usize = 8;

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?.map(|indent| match indent.as_str() {
        Some(text) => text.chars().take(MAX_INDENT).collect(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT)),
    });
    let (comma, colon) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let mut writer = Writer {
        pay: &|bytes| state.consume_fuel((1 + bytes / BYTES_PER_FUEL) as u64),
        json: String::new(),
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
        comma,
        colon,
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.json)
}

struct Writer<'a> {
    /// Takes fuel for so many bytes. A list can repeat one value, or share its parts, at no cost of its own.
    pay: &'a dyn Fn(usize) -> Result<(), Error>,
    json: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "the value is too deep for JSON"));
        }
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default())?,
            ValueKind::Seq | ValueKind::Iterable => {
                self.list(['[', ']'], value.try_iter()?, depth, |writer, item| {
                    writer.value(item, depth + 1)
                })?;
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.list(['{', '}'], keys, depth, |writer, key| {
                    match key.as_str() {
                        Some(name) => writer.string(name)?,
                        None => writer.string(&scalar(key)?)?,
                    }
                    writer.json += &writer.colon;
                    writer.value(&value.get_item(key)?, depth + 1)
                })?;
            }
            _ => self.json += &scalar(value)?,
        }
        Ok(())
    }

    fn list(
        &mut self,
        [open, close]: [char; 2],
        items: impl IntoIterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, &Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.json.push(open);
        let indent_bytes = self.indent.as_ref().map_or(0, |indent| indent.len() * depth);
        let mut is_empty = true;
        for item in items {
            (self.pay)(self.comma.len() + self.colon.len() + indent_bytes)?;
            if !std::mem::take(&mut is_empty) {
                self.json += &self.comma;
            }
            self.new_line(depth + 1);
            write(self, &item)?;
        }
        if !is_empty {
            self.new_line(depth);
        }
        self.json.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.json.push('\n');
            self.json.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        (self.pay)(text.len())?;
        self.json.push('"');
        for character in text.chars() {
            match character {
                '"' => self.json += "\\\"",
                '\\' => self.json += "\\\\",
                '\n' => self.json += "\\n",
                '\r' => self.json += "\\r",
                '\t' => self.json += "\\t",
                '\x08' => self.json += "\\b",
                '\x0C' => self.json += "\\f",
                ' '..='~' | MARK => self.json.push(character),
                '\x7F'.. if !self.ensure_ascii => self.json.push(character),
                _ => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        self.json += &format!("\\u{unit:04x}");
                    }
                }
            }
        }
        self.json.push('"');
        Ok(())
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => {
            f64::try_from(value.clone()).map(|number| python::float(number).replace("inf", "Infinity"))
        }
        kind => Err(Error::new(ErrorKind::InvalidOperation, format!("{kind} has no JSON form"))),
    }
}
