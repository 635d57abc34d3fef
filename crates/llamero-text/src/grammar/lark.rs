//! Every constraint as Lark source, and compiling that without harm.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::thread;

use llguidance::api::{GrammarInit, ParserLimits, TopLevelGrammar};
use llguidance::panic_utils::catch_unwind;
use llguidance::{Logger, regex_to_lark};
use serde_json::{Value as Json, json};

use super::{Constraint, gbnf};
use crate::{Error, Result, Tokenizer};

pub(super) const MAX_SOURCE_BYTES: usize = 2 << 20;
/// `llguidance` recurses along chains of rules, of operators and of properties.
const STACK_BYTES_PER_SOURCE_BYTE: usize = 1 << 10;
const BASE_STACK_BYTES: usize = 8 << 20;
const MAX_MESSAGE_CHARACTERS: usize = 400;

/// The most white space in one place, so that a model cannot pad for ever.
pub(crate) const MAX_BLANKS: usize = 32;
/// An upper bound on a length counts as none from here on.
pub(crate) const HUGE_LENGTH: f64 = 1e6;

/// Generated schemas give the limits of `i64` or `f64`, which overflow `llguidance`. They narrow to this.
const WIDEST_BOUND: f64 = 9e18;
/// Those that `llguidance` enforces. By the standard, an unknown format is only a remark.
const FORMATS: [&str; 10] =
    ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"];

/// A whole grammar for `constraint`.
pub(crate) fn source(tokenizer: &Tokenizer, constraint: &Constraint) -> Result<String> {
    match constraint {
        Constraint::JsonSchema(schema) => Ok(format!("start: {}\n", json(schema)?)),
        Constraint::Regex(pattern) => Ok(format!("start: {}\n", regex(pattern, ""))),
        Constraint::Gbnf(grammar) => gbnf::translate(grammar, tokenizer),
        Constraint::Lark(grammar) => Ok(grammar.clone()),
        Constraint::Either(_) | Constraint::Rest { .. } => {
            Err(Error::Constraint("a combination of constraints cannot be part of a grammar".into()))
        }
    }
}

/// An expression for exactly `text`.
pub(crate) fn literal(text: &str) -> String {
    Json::from(text).to_string().replace('\x7F', "\\u007f")
}

/// An expression for `pattern`, in which the classes named in `ascii`, such as `d`, are ASCII only.
pub(crate) fn regex(pattern: &str, ascii: &str) -> String {
    if pattern.is_empty() { literal("") } else { format!("/{}/", regex_to_lark(pattern, ascii)) }
}

/// An expression for JSON that is valid under `schema`.
pub(crate) fn json(schema: &Json) -> Result<String> {
    let mut schema = match schema {
        Json::Object(_) => schema.clone(),
        Json::Bool(true) => json!({}),
        _ => return Err(Error::Constraint("a JSON schema must be an object".into())),
    };
    tame(&mut schema);
    schema["x-guidance"] = json!({
        "whitespace_pattern": format!(r"[ \t\r\n]{{1,{MAX_BLANKS}}}"),
        // Or else a model that starts to write `\u00e9` is led into a control character.
        "json_allow_general_unicode_escapes": true,
    });
    Ok(format!("%json {schema}"))
}

/// Rewrites what `llguidance` would refuse though it restricts nothing in practice.
fn tame(schema: &mut Json) {
    match schema {
        Json::Array(items) => items.iter_mut().for_each(tame),
        Json::Object(keywords) => keywords.retain(|key, value| {
            if !matches!(key.as_str(), "const" | "enum") {
                tame(value);
            }
            match key.as_str() {
                "maxLength" | "maxItems" | "maxProperties" => {
                    value.as_f64().is_none_or(|most| most < HUGE_LENGTH)
                }
                "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                    let is_lower = matches!(key.as_str(), "minimum" | "exclusiveMinimum");
                    match value.as_f64() {
                        Some(bound) if is_lower && bound < -WIDEST_BOUND => *value = (-WIDEST_BOUND).into(),
                        Some(bound) if !is_lower && bound > WIDEST_BOUND => *value = WIDEST_BOUND.into(),
                        _ => {}
                    }
                    true
                }
                "format" => value.as_str().is_none_or(|format| FORMATS.contains(&format)),
                _ => true,
            }
        }),
        _ => {}
    }
}

/// Whether `source` compiles, as far as that can be told without a vocabulary.
pub(crate) fn check(source: String) -> Result<()> {
    guarded(source.len(), || {
        let grammar = GrammarInit::Serialized(TopLevelGrammar::from_lark(source));
        grammar.to_cgrammar(None, &mut Logger::new(0, 0), limits(), Vec::new()).map(drop).map_err(error)
    })
}

/// Wider than the defaults, since recursive GBNF is parsed by character.
pub(super) fn limits() -> ParserLimits {
    ParserLimits {
        max_items_in_row: 20_000,
        step_lexer_fuel: 2_000_000,
        step_max_items: 5_000_000,
        // This walks the whole vocabulary for a terminal that may never be reached, at times for minutes.
        precompute_large_lexemes: false,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

/// Runs `work` on a stack that suits a source of this size. A panic in it becomes an error, unprinted.
pub(super) fn guarded<T: Send>(source_bytes: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if source_bytes > MAX_SOURCE_BYTES {
        return Err(too_long());
    }
    let stack = BASE_STACK_BYTES + source_bytes * STACK_BYTES_PER_SOURCE_BYTE;
    thread::scope(|scope| {
        let caught = || catch_unwind(AssertUnwindSafe(|| Ok(work()))).map_err(error)?;
        let worker =
            thread::Builder::new().stack_size(stack).spawn_scoped(scope, caught).map_err(|cause| {
                Error::Constraint(format!("cannot start a thread with {} MiB of stack: {cause}", stack >> 20))
            })?;
        worker.join().unwrap_or_else(|_| Err(Error::Constraint("its compiler failed".into())))
    })
}

pub(super) fn too_long() -> Error {
    Error::Constraint(format!("it is too long: the limit is {MAX_SOURCE_BYTES} bytes of Lark"))
}

/// Keeps the reason, without the listing or the backtrace that follows it.
pub(super) fn error(cause: impl Display) -> Error {
    let text = cause.to_string();
    let is_reason = |line: &&str| {
        let is_listing = line.trim_start().trim_start_matches(char::is_numeric).starts_with(" | ");
        !is_listing && !line.starts_with('<')
    };
    let reason = text.lines().take_while(is_reason).map(str::trim).collect::<Vec<_>>().join(" ");
    // The place is one in Lark that the caller may never have seen.
    let start =
        ["failed to compile JSON schema", "invalid regex"].into_iter().find_map(|start| reason.find(start));
    Error::Constraint(reason[start.unwrap_or(0)..].chars().take(MAX_MESSAGE_CHARACTERS).collect())
}
