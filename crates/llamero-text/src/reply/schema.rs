//! Reading a JSON schema, for the formats whose arguments are not JSON.

use serde_json::Value as Json;

use crate::grammar::lark::HUGE_LENGTH;
use crate::{Error, Result};

/// Also ends references that only lead to each other.
const MAX_BRANCHES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Null, Self::Boolean, Self::Integer, Self::Number, Self::String, Self::Array, Self::Object];

    pub fn name(self) -> &'static str {
        ["null", "boolean", "integer", "number", "string", "array", "object"][self as usize]
    }

    pub fn of(value: &Json) -> Self {
        match value {
            Json::Null => Self::Null,
            Json::Bool(_) => Self::Boolean,
            Json::Number(number) if number.is_f64() => Self::Number,
            Json::Number(_) => Self::Integer,
            Json::String(_) => Self::String,
            Json::Array(_) => Self::Array,
            Json::Object(_) => Self::Object,
        }
    }
}

/// One of the things that a schema allows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Variant<'a> {
    Constant(&'a Json),
    /// A value of this kind, under the keywords of this schema.
    Typed(Kind, &'a Json),
}

impl Variant<'_> {
    pub fn kind(&self) -> Kind {
        match *self {
            Self::Constant(value) => Kind::of(value),
            Self::Typed(kind, _) => kind,
        }
    }
}

/// What `schema`, a part of `root`, allows. An absent schema, which indexing gives as null, allows anything.
pub(super) fn variants<'a>(root: &'a Json, schema: &'a Json) -> Result<Vec<Variant<'a>>> {
    let (mut pending, mut found) = (vec![schema], Vec::new());
    for _ in 0..MAX_BRANCHES {
        let Some(schema) = pending.pop() else { return Ok(found) };
        if let Some(value) = schema.get("const") {
            found.push(Variant::Constant(value));
        } else if let Some(values) = schema["enum"].as_array() {
            found.extend(values.iter().map(Variant::Constant));
        } else if let Some(branches) = branches(root, schema)? {
            pending.extend(branches.iter().rev());
        } else if *schema != false {
            let is_listed = |kind: &Kind| match &schema["type"] {
                Json::Null => *kind != Kind::Integer,
                Json::Array(names) => names.iter().any(|name| name == kind.name()),
                name => name == kind.name(),
            };
            found.extend(Kind::ALL.into_iter().filter(is_listed).map(|kind| Variant::Typed(kind, schema)));
        }
    }
    Err(unsupported("so many alternatives"))
}

/// The schemas that `schema` stands for, if it is only a reference or a choice.
fn branches<'a>(root: &'a Json, schema: &'a Json) -> Result<Option<&'a [Json]>> {
    let has = |key: &&str| schema.get(key).is_some();
    let mut combinators = ["$ref", "anyOf", "oneOf", "allOf"].into_iter().filter(has);
    let Some(key) = combinators.next() else { return Ok(None) };
    if combinators.next().is_some() || RESTRICTIONS.iter().any(has) {
        return Err(unsupported(&format!("`{key}` beside other restrictions")));
    }
    let branches = match &schema[key] {
        Json::String(path) => {
            path.strip_prefix('#').and_then(|path| root.pointer(path)).map(std::slice::from_ref)
        }
        Json::Array(list) if key != "allOf" || list.len() == 1 => Some(&list[..]),
        _ => None,
    };
    branches.map(Some).ok_or_else(|| unsupported(&format!("this `{key}`")))
}

const RESTRICTIONS: [&str; 14] = [
    "properties",
    "required",
    "additionalProperties",
    "items",
    "minItems",
    "maxItems",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];

/// The schema of the object that a tool's parameters describe.
pub(super) fn arguments(root: &Json) -> Result<&Json> {
    let objects: Vec<_> =
        variants(root, root)?.into_iter().filter(|one| one.kind() == Kind::Object).collect();
    match objects[..] {
        [Variant::Typed(_, object)] => Ok(object),
        _ => Err(unsupported("parameters that are not one object")),
    }
}

/// The least and the most that two keywords allow.
pub(super) fn bounds(schema: &Json, least: &str, most: &str) -> (u64, Option<u64>) {
    let most = schema[most].as_f64().filter(|&most| most < HUGE_LENGTH);
    (schema[least].as_f64().unwrap_or(0.0) as u64, most.map(|most| most as u64))
}

/// Refuses a schema that has one of these keywords.
pub(super) fn refuse(schema: &Json, keywords: &[&str]) -> Result<()> {
    let found = keywords.iter().find(|key| schema.get(key).is_some());
    found.map_or(Ok(()), |key| Err(unsupported(&format!("`{key}`"))))
}

pub(super) fn unsupported(what: &str) -> Error {
    Error::Constraint(format!("{what} cannot be enforced in this model's format of calls"))
}
