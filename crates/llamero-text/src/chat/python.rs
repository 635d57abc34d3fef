//! Where Python prints and trims differently from Rust.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Tuple, ValueKind, from_args};
use minijinja::{Error, Output, State, Value, escape_formatter, filters};

use super::json::BYTES_PER_FUEL;
use super::shield::MARK;

/// What lies deeper in a value is printed in Rust's way.
const MAX_DEPTH: usize = 128;

/// Python's `repr`. Rust's `Debug` picks the same digits and notation, but neither signs nor pads the exponent.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

/// What `{{ value }}` writes.
pub(super) fn print(output: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    let respelled = respell(state, value, 0)?;
    escape_formatter(output, state, respelled.as_ref().unwrap_or(value))
}

/// The filter `string`.
pub(super) fn string(state: &State, value: &Value) -> Result<Value, Error> {
    filters::string(state, respell(state, value, 0)?.as_ref().unwrap_or(value))
}

/// The filter `trim`.
pub(super) fn trim(state: &State, value: &Value, characters: Option<&str>) -> Result<Value, Error> {
    state.consume_fuel(characters.map_or(0, str::len) as u64)?;
    let text = string(state, value)?;
    Ok(text.as_str().unwrap_or_default().trim_matches(among(characters)).into())
}

/// Python's methods: the string methods that `pycompat` lacks or does differently, then the rest.
pub(super) fn method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    if let (Some(text), "split" | "rsplit" | "splitlines") = (value.as_str(), method) {
        // minijinja takes fuel for the parts only once they exist, and each takes many times its text.
        let cuts = match args.first().and_then(Value::as_str) {
            Some(separator) => text.matches(separator).count(),
            None => text.matches(among(None)).count(),
        };
        state.consume_fuel(cuts as u64)?;
    }
    let trimmed = || {
        let (characters,): (Option<&str>,) = from_args(args)?;
        state.consume_fuel(characters.map_or(0, str::len) as u64).map(|()| among(characters))
    };
    match (value.as_str(), method) {
        (Some(text), "strip") => Ok(text.trim_matches(trimmed()?).into()),
        (Some(text), "lstrip") => Ok(text.trim_start_matches(trimmed()?).into()),
        (Some(text), "rstrip") => Ok(text.trim_end_matches(trimmed()?).into()),
        (Some(text), "split") if args.is_empty() => {
            Ok(text.split(among(None)).filter(|word| !word.is_empty()).collect())
        }
        (Some(text), "removeprefix") => {
            let (prefix,): (&str,) = from_args(args)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            let (suffix,): (&str,) = from_args(args)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        (Some(text), "rsplit") => {
            let (separator, limit): (&str, Option<i64>) = from_args(args)?;
            let count = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
            let parts: Vec<&str> = text.rsplitn(count.saturating_add(1), separator).collect();
            Ok(parts.into_iter().rev().collect())
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    }
}

/// Accepts `characters`, or else white space, which for Python includes ASCII's four separators.
fn among(characters: Option<&str>) -> impl Fn(char) -> bool {
    let characters = characters.map(|characters| {
        let mut set = BTreeSet::new();
        set.extend(characters.chars());
        set
    });
    move |character| match &characters {
        Some(characters) => characters.contains(&character),
        None => character.is_whitespace() || matches!(character, '\x1C'..='\x1F'),
    }
}

/// Python's `repr` of a string.
fn quote(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escape = |character: char| match u32::from(character) {
        _ if character == quote || "\\\n\r\t".contains(character) => character.escape_default().to_string(),
        _ if !character.is_ascii_control() && !is_invisible(character) => character.to_string(),
        code @ ..0x100 => format!("\\x{code:02x}"),
        code @ ..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
}

/// Whether Python escapes this character beyond ASCII. So does Rust, where a letter precedes it.
fn is_invisible(character: char) -> bool {
    !character.is_ascii() && character != MARK && format!("a{character}").escape_debug().count() > 2
}

/// Prints as its text, without quotes even inside a list.
#[derive(Debug)]
struct Verbatim(String);

impl Object for Verbatim {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A value that prints as Python prints `value`, if minijinja would print that differently.
fn respell(state: &State, value: &Value, depth: usize) -> Result<Option<Value>, Error> {
    let mut changed = false;
    let mut part = |part: Value| -> Result<Value, Error> {
        state.consume_fuel((1 + part.as_str().map_or(0, str::len) / BYTES_PER_FUEL) as u64)?;
        let respelled = respell(state, &part, depth + 1)?;
        changed |= respelled.is_some();
        Ok(respelled.unwrap_or(part))
    };
    match value.kind() {
        ValueKind::Number if !value.is_integer() => {
            Ok(Some(Value::from_object(Verbatim(float(f64::try_from(value.clone())?)))))
        }
        ValueKind::String if depth > 0 => {
            let text = value.as_str().filter(|text| text.contains(is_invisible));
            Ok(text.map(|text| Value::from_object(Verbatim(quote(text)))))
        }
        ValueKind::Seq if depth < MAX_DEPTH => {
            let items = value.try_iter()?.map(&mut part).collect::<Result<Vec<_>, _>>()?;
            let is_tuple = value.downcast_object_ref::<Tuple>().is_some();
            Ok(changed.then(|| if is_tuple { Tuple::from(items).into() } else { items.into() }))
        }
        ValueKind::Map if depth < MAX_DEPTH => {
            let pairs = value.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten();
            let pairs =
                pairs.map(|(key, item)| Ok((part(key)?, part(item)?))).collect::<Result<Vec<_>, Error>>()?;
            Ok(changed.then(|| Value::from_pairs(pairs)))
        }
        _ => Ok(None),
    }
}
