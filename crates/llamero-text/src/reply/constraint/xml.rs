//! The grammar of arguments in Qwen's XML.

use serde_json::{Value as Json, json};

use super::arguments::{keys, python_words, string_body, variants};
use super::members::Members;
use super::rules::{Rules, TEXT, choice, without};
use crate::Result;
use crate::grammar::lark::{self, literal};
use crate::reply::pattern::Part::{Space, Text};
use crate::reply::schema::{Kind, Variant};
use crate::reply::xml::{FUNCTION_END, PARAMETER, PARAMETER_END};

pub(super) fn rule(rules: &mut Rules, root: &Json, object: &Json) -> Result<String> {
    let members = Members::of(object)?;
    let lead = rules.characters(&[Space], None).unwrap_or_default() + " " + &literal(PARAMETER);
    let mut items = Vec::new();
    for (key, schema) in keys(&members, &['>', '\n'])? {
        let tag = rules.terminal(&format!(r#"{lead} {key} ">\n""#));
        items.push(format!("{tag} {}", value(rules, root, schema)?));
    }
    let close = rules.pattern(&[Space, Text(FUNCTION_END)], None);
    members.rule(rules, &items, "", &close)
}

/// A value and its closing tag. A string is bare, and anything else is JSON.
fn value(rules: &mut Rules, root: &Json, schema: &Json) -> Result<String> {
    let end = format!("\n{PARAMETER_END}");
    let (mut options, mut others) = (Vec::new(), Vec::new());
    for variant in variants(root, schema)? {
        options.extend(python_words(variant).map(|word| literal(&format!("{word}{end}"))));
        match variant {
            Variant::Constant(Json::String(text)) => options.push(literal(&format!("{text}{end}"))),
            Variant::Constant(value) => others.push(json!({"const": value})),
            Variant::Typed(Kind::String, keywords) => match string_body(keywords) {
                // This covers every other variant.
                body if body == TEXT => return Ok(rules.until(TEXT, PARAMETER_END)),
                body => {
                    options.push(rules.lazy(&format!(
                        "({body} & {}) {}",
                        without(PARAMETER_END),
                        literal(&end)
                    )));
                }
            },
            Variant::Typed(kind, keywords) => {
                let mut keywords = keywords.as_object().cloned().unwrap_or_default();
                keywords.insert("type".to_owned(), kind.name().into());
                others.push(keywords.into());
            }
        }
    }
    if !others.is_empty() {
        let mut schema = json!({"anyOf": others});
        if move_references(&mut schema) {
            schema["$defs"] = json!({"root": root});
            move_references(&mut schema["$defs"]);
        }
        options.push(format!("{} {}", rules.rule(&lark::json(&schema)?), literal(&end)));
    }
    Ok(choice(options))
}

/// Points references at the root's new place under `$defs`. Returns whether there are any.
fn move_references(schema: &mut Json) -> bool {
    let mut has_any = false;
    if let Some(Json::String(path)) = schema.get_mut("$ref") {
        *path = path.replacen('#', "#/$defs/root", 1);
        has_any = true;
    }
    match schema {
        Json::Array(items) => items.iter_mut().for_each(|item| has_any |= move_references(item)),
        Json::Object(map) => map.values_mut().for_each(|item| has_any |= move_references(item)),
        _ => {}
    }
    has_any
}
