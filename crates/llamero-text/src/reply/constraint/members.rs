//! An object's members in any order, each at most once.

use serde_json::Value as Json;

use super::rules::{Rules, choice};
use crate::Result;
use crate::reply::schema;

/// A rule's parameter has this many bits, of which each member takes one.
const MAX_TRACKED: usize = 64;

/// What an object's schema says of its keys.
pub(super) struct Members<'a> {
    /// The required ones come first.
    pub declared: Vec<(&'a str, &'a Json)>,
    required: usize,
    /// The schema of the other keys' values, if there may be others.
    pub others: Option<&'a Json>,
}

impl<'a> Members<'a> {
    pub fn of(object: &'a Json) -> Result<Self> {
        schema::refuse(object, &["patternProperties", "minProperties", "maxProperties"])?;
        let (properties, others) = (&object["properties"], &object["additionalProperties"]);
        let mut declared: Vec<(&str, &Json)> = Vec::new();
        let required = object["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let mut seen = std::collections::HashSet::new();
        for key in required.filter(|key| seen.insert(*key)) {
            declared.push((key, properties.get(key).unwrap_or(others)));
        }
        let required = declared.len();
        let optional = properties.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
        declared.extend(optional.filter(|(key, value)| !seen.contains(key) && **value != false));
        let is_open = if others.is_null() { properties.is_null() } else { *others != false };
        Ok(Self { declared, required, others: is_open.then_some(others) })
    }

    /// A rule for the members and `close`. `items` has an expression for each declared member, and
    /// then one for the others.
    pub fn rule(&self, rules: &mut Rules, items: &[String], separator: &str, close: &str) -> Result<String> {
        if self.required > MAX_TRACKED {
            return Err(schema::unsupported(&format!("more than {MAX_TRACKED} required properties")));
        }
        let items: Vec<String> = items.iter().map(|item| rules.rule(item)).collect();
        if items.is_empty() {
            return Ok(close.to_owned());
        }
        if self.declared.is_empty() {
            return Ok(rules.rule(&format!("({0} ({separator} {0})*)? {close}", items[0])));
        }
        // The parameter has a bit for each member that was written.
        let rest = rules.reserve();
        let (mut firsts, mut laters) = (Vec::new(), Vec::new());
        for (index, item) in items.iter().enumerate() {
            if index < self.declared.len().min(MAX_TRACKED) {
                firsts.push(format!("{item} {rest}::{:#x}", 1_u64 << index));
                laters.push(format!("{separator} {item} {rest}::set_bit({index}) %if bit_clear({index})"));
            } else {
                firsts.push(format!("{item} {rest}::0x0"));
                laters.push(format!("{separator} {item} {rest}::_"));
            }
        }
        if self.required == 0 {
            firsts.push(close.to_owned());
            laters.push(close.to_owned());
        } else {
            laters.push(format!("{close} %if is_ones([0:{}])", self.required));
        }
        rules.define(&format!("{rest}::_"), &laters.join(" | "));
        Ok(rules.rule(&choice(firsts)))
    }
}
