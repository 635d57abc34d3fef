//! The Jinja that chat templates are written for: Python's, as `transformers` sets it up.

use std::fmt::Write;

use minijinja::machinery::tokenize;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value, filters};

use super::stack::Stack;
use super::{python, rewrite, template_error};

/// Real templates have some tens of KiB at most.
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_MAP_ARGUMENTS: usize = 16;

/// The reason that a template gave to `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Rejection(pub String);

/// An environment that holds `source` under `name`, and the stack to render it on.
pub(super) fn compile(name: &'static str, source: &str) -> crate::Result<(Environment<'static>, Stack)> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(crate::Error::Template(format!("it is too long: the limit is {MAX_SOURCE_BYTES} bytes")));
    }
    // Jinja reads every kind of line end in a template as a line feed.
    let source = replace_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
    let mut jinja = environment().map_err(template_error)?;
    // The parser stops where the lexer does, and says why.
    let tokens: Vec<_> = tokenize(&source, false, jinja.syntax().clone()).map_while(Result::ok).collect();
    let stack = Stack::for_tokens(&tokens)?;
    jinja.set_recursion_limit(stack.frames);
    stack.run(|| {
        // The source must be valid as it stands, or stray brackets could pair up with the added ones.
        jinja.template_from_named_str(name, &source).map_err(template_error)?;
        jinja.add_template_owned(name, rewrite::guard(&source, &tokens)).map_err(template_error)
    })?;
    Ok((jinja, stack))
}

fn environment() -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_unknown_method_callback(python::method);
    jinja.set_formatter(python::print);
    jinja.add_filter("map", map);
    jinja.add_filter("string", python::string);
    jinja.add_filter("trim", python::trim);
    jinja.add_filter("tojson", super::json::tojson);
    rewrite::add_filters(&mut jinja);
    jinja.add_function("raise_exception", raise_exception);
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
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

/// `map` can be told to apply itself, and then recurses once for each argument.
fn map(state: &mut State, value: Value, arguments: Rest<ValueOrKwargs>) -> Result<Vec<Value>, Error> {
    if arguments.len() > MAX_MAP_ARGUMENTS {
        return Err(ErrorKind::TooManyArguments.into());
    }
    filters::map(state, value, arguments)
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
