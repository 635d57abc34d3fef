//! The Jinja that chat templates are written for: Python's, as `transformers` sets it up.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{ValueKind, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

/// The reason that a template gave to `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Rejection(pub String);

/// An environment that holds `source` under `name`.
pub(super) fn compile(name: &'static str, source: &str) -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_unknown_method_callback(python_method);
    jinja.add_filter("tojson", super::json::tojson);
    jinja.add_function("raise_exception", raise_exception);
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());

    // Jinja reads every kind of line end in a template as a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    jinja.add_template_owned(name, replace_generation_tags(&source))?;
    Ok(jinja)
}

/// `{% generation %}` marks the assistant's text for training. To us it is only a scope.
fn replace_generation_tags(source: &str) -> String {
    let rename = |tag: &str| {
        let (inside, rest) = tag.split_once("%}")?;
        let name = inside.trim_matches(['-', '+']).trim();
        matches!(name, "generation" | "endgeneration")
            .then(|| inside.replace("generation", "with") + "%}" + rest)
    };
    source.split_inclusive("{%").map(|tag| rename(tag).unwrap_or_else(|| tag.to_owned())).collect()
}

fn raise_exception(reason: &Value) -> Result<Value, Error> {
    Err(Error::from(ErrorKind::InvalidOperation).with_source(Rejection(reason.to_string())))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| Error::new(ErrorKind::InvalidOperation, format!("invalid date format {format:?}")))?;
    Ok(text)
}

/// Python's methods: the string methods that `pycompat` lacks, then those that it has.
fn python_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), method) {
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
