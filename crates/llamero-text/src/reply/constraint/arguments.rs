//! A tool's schema as a grammar for its arguments, with the parts that the syntaxes share.

use serde_json::Value as Json;

use super::members::Members;
use super::rules::{Rules, TEXT};
use super::{gemma, xml};
use crate::grammar::lark::{self, literal};
use crate::reply::format::Syntax;
use crate::reply::pattern::Part::Space;
use crate::reply::schema::{self, Kind, Variant};
use crate::reply::values::PYTHON_WORDS;
use crate::{Error, Result};

/// A key that the schema does not name.
const OTHER_KEY: &str = r#"/[^\s:,<>{}\[\]"][^\n:,<>{}\[\]"]*/"#;

/// The rule for arguments that are valid under `root`.
pub(super) fn rule(rules: &mut Rules, syntax: Syntax, root: &Json) -> Result<String> {
    let whole = lark::json(&closed(root))?;
    if syntax == Syntax::Json {
        let space = rules.pattern(&[Space], None);
        return Ok(rules.rule(&format!("{space} {whole}")));
    }
    // This refuses what is malformed, and the keywords that no format enforces.
    lark::check(format!("start: {whole}"))?;
    let object = schema::arguments(root)?;
    if syntax == Syntax::Xml { xml::rule(rules, root, object) } else { gemma::rule(rules, root, object) }
}

/// Arguments are an object, and a tool that lists its parameters has no use for others.
fn closed(root: &Json) -> Json {
    let mut root = root.clone();
    if let Some(keywords) = root.as_object_mut() {
        keywords.insert("type".to_owned(), "object".into());
        let is_plain = ["$ref", "allOf", "anyOf", "oneOf"].iter().all(|key| !keywords.contains_key(*key));
        let mut required = keywords.get("required").and_then(Json::as_array).into_iter().flatten();
        let lists_all = keywords.get("properties").is_some_and(|properties| {
            required.all(|key| key.as_str().is_some_and(|key| properties.get(key).is_some()))
        });
        if is_plain && lists_all {
            keywords.entry("additionalProperties").or_insert(false.into());
        }
    }
    root
}

pub(super) fn variants<'a>(root: &'a Json, schema: &'a Json) -> Result<Vec<Variant<'a>>> {
    let found = schema::variants(root, schema)?;
    if found.is_empty() { Err(Error::Constraint("a part of it allows no value".into())) } else { Ok(found) }
}

/// A terminal expression for each key, with its value's schema. A syntax cannot escape its `delimiters`.
pub(super) fn keys<'a>(members: &Members<'a>, delimiters: &[char]) -> Result<Vec<(String, &'a Json)>> {
    if let Some((key, _)) = members.declared.iter().find(|(key, _)| key.contains(delimiters)) {
        return Err(schema::unsupported(&format!("the key {key:?}")));
    }
    let mut keys: Vec<_> = members.declared.iter().map(|&(key, schema)| (literal(key), schema)).collect();
    if let Some(schema) = members.others {
        let taken: String = keys.iter().map(|(key, _)| format!(" & ~{key}")).collect();
        keys.push((format!("({OTHER_KEY}{taken})"), schema));
    }
    Ok(keys)
}

/// A terminal expression for the characters of a string.
pub(super) fn string_body(keywords: &Json) -> String {
    let mut conditions = Vec::new();
    match schema::bounds(keywords, "minLength", "maxLength") {
        (0, None) => {}
        (least, most) => conditions.push(format!("/(?s:.{})/", repetition(least, most))),
    }
    if let Some(pattern) = keywords["pattern"].as_str() {
        let rest = |is_anchored| if is_anchored { "" } else { TEXT };
        // With alternatives, the anchor may be on one that does not touch this end.
        let (before, after) = (rest(pattern.contains('^')), rest(pattern.contains('$')));
        conditions.push(format!("{before} {} {after}", lark::regex(pattern, "dw")));
    }
    if conditions.is_empty() { TEXT.to_owned() } else { conditions.join(" & ") }
}

pub(super) fn repetition(least: u64, most: Option<u64>) -> String {
    format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default())
}

pub(super) fn python_words(variant: Variant) -> impl Iterator<Item = &'static str> {
    let is_allowed = move |json: &str| match variant {
        Variant::Constant(value) => serde_json::from_str::<Json>(json).is_ok_and(|word| word == *value),
        Variant::Typed(kind, _) => kind == if json == "null" { Kind::Null } else { Kind::Boolean },
    };
    PYTHON_WORDS.into_iter().filter(move |(_, json)| is_allowed(json)).map(|(python, _)| python)
}
