//! The grammar of arguments in Gemma's syntax.

use std::collections::HashMap;

use serde_json::{Map, Value as Json};

use super::arguments::{keys, python_words, repetition, string_body, variants};
use super::members::Members;
use super::rules::{Rules, choice};
use crate::Result;
use crate::grammar::lark::{self, literal};
use crate::reply::format::GEMMA_QUOTE;
use crate::reply::schema::{self, Kind, Variant};

const NUMBER_KEYWORDS: [&str; 5] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];

pub(super) fn rule(rules: &mut Rules, root: &Json, object: &Json) -> Result<String> {
    let mut gemma = Gemma { rules, names: HashMap::new(), pending: Vec::new() };
    let start = gemma.object(object)?;
    while let Some((name, schema)) = gemma.pending.pop() {
        let options = variants(root, schema)?.into_iter().map(|variant| gemma.variant(variant));
        let body = choice(options.collect::<Result<Vec<_>>>()?);
        gemma.rules.define(&name, &body);
    }
    Ok(gemma.rules.rule(&start))
}

struct Gemma<'a, 'b> {
    rules: &'a mut Rules<'b>,
    /// By address, so that a schema that refers to itself becomes a recursive rule.
    names: HashMap<*const Json, String>,
    pending: Vec<(String, &'a Json)>,
}

impl<'a> Gemma<'a, '_> {
    fn value(&mut self, schema: &'a Json) -> String {
        let name = self.names.entry(schema).or_insert_with(|| {
            let name = self.rules.reserve();
            self.pending.push((name.clone(), schema));
            name
        });
        name.clone()
    }

    fn variant(&mut self, variant: Variant<'a>) -> Result<String> {
        let body = match variant {
            Variant::Constant(value) => self.constant(value),
            Variant::Typed(Kind::Null, _) => literal("null"),
            Variant::Typed(Kind::Boolean, _) => choice(["true", "false"].map(literal)),
            Variant::Typed(Kind::String, keywords) => self.string(&string_body(keywords)),
            Variant::Typed(Kind::Array, keywords) => self.array(keywords)?,
            Variant::Typed(Kind::Object, keywords) => self.object(keywords)?,
            Variant::Typed(number, keywords) => {
                let bounds =
                    NUMBER_KEYWORDS.iter().filter_map(|&key| Some((key.into(), keywords.get(key)?.clone())));
                let schema: Map<_, _> = bounds.chain([("type".into(), number.name().into())]).collect();
                self.rules.rule(&lark::json(&schema.into())?)
            }
        };
        Ok(choice(python_words(variant).map(literal).chain([body])))
    }

    fn string(&mut self, body: &str) -> String {
        format!("{} {}", self.rules.marker(GEMMA_QUOTE), self.rules.until(body, GEMMA_QUOTE))
    }

    fn constant(&mut self, value: &Json) -> String {
        match value {
            Json::String(text) => self.string(&literal(text)),
            Json::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.constant(item)).collect();
                format!(r#""[" {} "]""#, items.join(r#" "," "#))
            }
            Json::Object(map) => {
                let member = |(key, item): (&String, _)| {
                    format!("{} {}", literal(&format!("{key}:")), self.constant(item))
                };
                format!(r#""{{" {} "}}""#, map.iter().map(member).collect::<Vec<_>>().join(r#" "," "#))
            }
            scalar => literal(&scalar.to_string()),
        }
    }

    fn array(&mut self, keywords: &'a Json) -> Result<String> {
        schema::refuse(keywords, &["prefixItems", "additionalItems"])?;
        if keywords["items"].is_array() {
            return Err(schema::unsupported("a list under `items`"));
        }
        let (least, most) = schema::bounds(keywords, "minItems", "maxItems");
        if most == Some(0) {
            return Ok(r#""[" "]""#.to_owned());
        }
        let item = self.value(&keywords["items"]);
        let more = repetition(least.saturating_sub(1), most.map(|most| most - 1));
        Ok(format!(r#""[" ({item} ("," {item}){more}){} "]""#, if least == 0 { "?" } else { "" }))
    }

    fn object(&mut self, keywords: &'a Json) -> Result<String> {
        let members = Members::of(keywords)?;
        let mut items = Vec::new();
        for (key, schema) in keys(&members, &[':', '}', '\n'])? {
            items.push(format!("{} {}", self.rules.terminal(&format!(r#"{key} ":""#)), self.value(schema)));
        }
        Ok(format!(r#""{{" {}"#, members.rule(self.rules, &items, r#"",""#, r#""}""#)?))
    }
}
