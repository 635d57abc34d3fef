//! Bounds what a template stores in a namespace.
//!
//! Only a namespace can carry a value from one turn of a loop to the next, or come to contain itself.
//! Printing, comparing or dropping such a value would overflow any stack. minijinja has no hook on
//! assignment, so each one is rewritten to pass its value through a filter.

use minijinja::machinery::{Span, Token};
use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

pub(super) const FILTER: &str = "_storable";
const MAX_DEPTH: usize = 128;

/// Turns each `{% set a.b = c %}` of a valid template into `{% set a.b =( c)|_storable %}`.
pub(super) fn guard_assignments(source: &str, tokens: &[(Token<'_>, Span)]) -> String {
    let (mut guarded, mut copied) = (String::new(), 0);
    let mut insert_after = |span: &Span, text: &str| {
        let end = span.end_offset as usize;
        guarded.extend([&source[copied..end], text]);
        copied = end;
    };
    for tag in tokens.split(|(token, _)| matches!(token, Token::BlockStart | Token::BlockEnd)) {
        let [(Token::Ident("set"), _), .., (_, last)] = tag else { continue };
        // A block's text is only a string, unless filters follow the target.
        let target_len = tag.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe));
        let Some(target_len) = target_len else { continue };
        if tag[..target_len].iter().any(|(token, _)| matches!(token, Token::Dot)) {
            if let (Token::Assign, span) = &tag[target_len] {
                insert_after(span, "(");
                insert_after(last, ")");
            }
            insert_after(last, &format!("|{FILTER}"));
        }
    }
    guarded + &source[copied..]
}

/// The filter: `value`, if it is shallow and cannot change.
pub(super) fn storable(state: &State, value: Value) -> Result<Value, Error> {
    Ok(settle(state, &value, 0)?.unwrap_or(value))
}

/// Checks `value`, and returns a replacement if any part of it is lazy: a slice or a `reverse` holds on to
/// its source, which is depth that cannot be seen.
fn settle(state: &State, value: &Value, depth: usize) -> Result<Option<Value>, Error> {
    state.consume_fuel(1)?;
    let Some(object) = value.as_object() else { return Ok(None) };
    let refuse =
        |what| Err(Error::new(ErrorKind::InvalidOperation, format!("a namespace cannot hold {what}")));
    if depth >= MAX_DEPTH {
        return refuse("a value that is nested so deeply");
    }
    // Most of these types are private to minijinja.
    let path = object.type_name().split('<').next().unwrap_or_default();
    let mut replace = match path.rsplit("::").next() {
        Some("Namespace" | "Loop") => return refuse("a namespace or a loop"),
        Some("Macro") => return Ok(None),
        _ if value.kind() == ValueKind::Plain => return Ok(None),
        Some("Vec" | "Tuple" | "GroupTuple" | "IndexMap") => false,
        _ => true,
    };
    let mut part = |part: Value| -> Result<Value, Error> {
        let replacement = settle(state, &part, depth + 1)?;
        replace |= replacement.is_some();
        Ok(replacement.unwrap_or(part))
    };
    if value.kind() == ValueKind::Map {
        let pairs = object.try_iter_pairs().into_iter().flatten();
        let pairs =
            pairs.map(|(key, item)| Ok((part(key)?, part(item)?))).collect::<Result<Vec<_>, Error>>()?;
        return Ok(replace.then(|| Value::from_pairs(pairs)));
    }
    let items = value.try_iter()?.map(part).collect::<Result<Vec<_>, _>>()?;
    let is_tuple = value.downcast_object_ref::<Tuple>().is_some();
    Ok(replace.then(|| if is_tuple { Tuple::from(items).into() } else { items.into() }))
}
