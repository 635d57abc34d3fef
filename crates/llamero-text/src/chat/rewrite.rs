//! minijinja has no hook on assignments or loops, so their values are made to pass through filters.

use minijinja::machinery::{Span, Token};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::namespace;

const STORABLE: &str = "_storable";
const ITERABLE: &str = "_iterable";

/// The tokens between `{%` and `%}`.
type Tag<'a> = [(Token<'a>, Span)];

/// Registers the filters that [`guard`] inserts.
pub(super) fn add_filters(jinja: &mut Environment<'_>) {
    jinja.add_filter(STORABLE, namespace::storable);
    jinja.add_filter(ITERABLE, iterable);
}

/// Rewrites a valid template: `{% set a.b = c %}` becomes `{% set a.b =( c)|_storable %}`, and
/// `{% for a in b %}` becomes `{% for a in( b)|_iterable %}`.
pub(super) fn guard(source: &str, tokens: &[(Token<'_>, Span)]) -> String {
    let (mut guarded, mut copied) = (String::new(), 0);
    let mut insert_after = |span: &Span, text: &str| {
        let end = span.end_offset as usize;
        guarded.extend([&source[copied..end], text]);
        copied = end;
    };
    for tag in tokens.split(|(token, _)| matches!(token, Token::BlockStart | Token::BlockEnd)) {
        let guarded_value = match tag {
            [(Token::Ident("set"), _), ..] => stored_value(tag).map(|value| (value, STORABLE)),
            [(Token::Ident("for"), _), ..] => looped_value(tag).map(|value| (value, ITERABLE)),
            _ => None,
        };
        let Some(([(before, start), .., (_, end)], filter)) = guarded_value else { continue };
        // A block's filters need no brackets.
        if !matches!(before, Token::Pipe) {
            insert_after(start, "(");
            insert_after(end, ")");
        }
        insert_after(end, &format!("|{filter} "));
    }
    guarded + &source[copied..]
}

/// What an assignment puts in a namespace, from the token before it.
fn stored_value<'a, 'b>(tag: &'a Tag<'b>) -> Option<&'a Tag<'b>> {
    // A block's text is only a string, unless filters follow the target.
    let target_len = tag.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe))?;
    let (target, value) = tag.split_at(target_len);
    target.iter().any(|(token, _)| matches!(token, Token::Dot)).then_some(value)
}

/// What a loop runs over, from the token before it.
fn looped_value<'a, 'b>(tag: &'a Tag<'b>) -> Option<&'a Tag<'b>> {
    let rest = &tag[tag.iter().position(|(token, _)| matches!(token, Token::Ident("in")))?..];
    let mut depth = 0;
    let end = rest.windows(2).position(|pair| {
        match pair[0].0 {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            // A name follows, not a keyword.
            Token::Dot | Token::Ident("in") => return false,
            _ => {}
        }
        depth == 0 && matches!(pair[1].0, Token::Ident("if" | "recursive"))
    });
    Some(end.map_or(rest, |last| &rest[..=last]))
}

/// Python cannot loop over `None`, which minijinja takes for an empty list.
fn iterable(value: Value) -> Result<Value, Error> {
    if value.is_none() {
        Err(Error::new(ErrorKind::InvalidOperation, "None is not iterable"))
    } else {
        Ok(value)
    }
}
