//! Bounds what a template stores in a namespace.
//!
//! Only a namespace can carry a value from one turn of a loop to the next, or come to contain itself.
//! Printing, comparing or dropping such a value would overflow any stack.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

const MAX_DEPTH: usize = 128;

/// The filter that each stored value passes through: `value`, if it is shallow and cannot change.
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
