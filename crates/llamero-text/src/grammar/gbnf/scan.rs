//! The small parts of GBNF: names, strings, classes, counts and tokens.

use std::fmt::Display;

use super::Atom;
use crate::{Error, Result, Tokenizer};

const MAX_COUNT: u32 = 1_000_000;

/// A place in the source.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    source: &'a str,
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, rest: source.trim_start_matches('\u{FEFF}') }
    }

    pub fn error(&self, reason: impl Display) -> Error {
        let line = self.source[..self.source.len() - self.rest.len()].matches('\n').count() + 1;
        Error::Constraint(format!("line {line} of the grammar: {reason}"))
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.error(format_args!("expected `{text}`"))) }
    }

    /// Skips spaces and comments, and line ends too if they do not end the rule here.
    pub fn skip_blanks(&mut self, across_lines: bool) {
        loop {
            self.take_while(|c| matches!(c, ' ' | '\t') || across_lines && matches!(c, '\r' | '\n'));
            if !self.eat("#") {
                return;
            }
            self.take_while(|c| !matches!(c, '\r' | '\n'));
        }
    }

    /// Empty if there is none here.
    pub fn name(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    }

    /// A string, a class, a dot or a token, if one starts here.
    pub fn terminal(&mut self, tokenizer: &Tokenizer) -> Result<Option<Atom>> {
        Ok(Some(if self.eat("\"") {
            self.string()?
        } else if self.eat("[") {
            self.class()?
        } else if self.eat(".") {
            Atom::Class { ranges: vec!['\0'..=char::MAX], is_negated: false }
        } else if matches!(self.peek(), Some('<' | '!')) {
            Atom::Token { is_negated: self.eat("!"), id: self.token(tokenizer)? }
        } else {
            return Ok(None);
        }))
    }

    pub fn repetition(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        for (operator, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(operator) {
                return Ok(Some(bounds));
            }
        }
        if !self.eat("{") {
            return Ok(None);
        }
        let least = self.count()?.ok_or_else(|| self.error("expected a count"))?;
        let most = if self.eat(",") { self.count()? } else { Some(least) };
        self.expect("}")?;
        if most.is_some_and(|most| most < least) {
            return Err(self.error("the second count is below the first"));
        }
        Ok(Some((least, most)))
    }

    fn count(&mut self) -> Result<Option<u32>> {
        self.skip_blanks(true);
        let digits = self.take_while(|c| c.is_ascii_digit());
        let count = digits.parse().ok().filter(|&count| count <= MAX_COUNT);
        if count.is_none() && !digits.is_empty() {
            return Err(self.error(format_args!("a count cannot exceed {MAX_COUNT}")));
        }
        self.skip_blanks(true);
        Ok(count)
    }

    fn string(&mut self) -> Result<Atom> {
        let (start, mut text) = (*self, String::new());
        while !self.eat("\"") {
            text.push(self.character(start)?);
        }
        Ok(Atom::Text(text))
    }

    fn class(&mut self) -> Result<Atom> {
        let (start, is_negated, mut ranges) = (*self, self.eat("^"), Vec::new());
        while !self.eat("]") {
            let first = self.character(start)?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { self.character(start)? } else { first };
            if last < first {
                return Err(self.error(format_args!("the range from {first:?} to {last:?} is empty")));
            }
            ranges.push(first..=last);
        }
        if ranges.is_empty() {
            return Err(self.error("the class is empty"));
        }
        Ok(Atom::Class { ranges, is_negated })
    }

    /// One character of the string or class that opened at `start`.
    fn character(&mut self, start: Self) -> Result<char> {
        let is_escaped = self.eat("\\");
        let character = self.peek().ok_or_else(|| start.error("a string or a class is never closed"))?;
        self.rest = &self.rest[character.len_utf8()..];
        match character {
            _ if !is_escaped || character.is_ascii_punctuation() => Ok(character),
            'n' => Ok('\n'),
            'r' => Ok('\r'),
            't' => Ok('\t'),
            'x' => self.code_point(2),
            'u' => self.code_point(4),
            'U' => self.code_point(8),
            _ => Err(self.error(format_args!("{character:?} cannot follow a backslash"))),
        }
    }

    fn code_point(&mut self, len: usize) -> Result<char> {
        let digits = self.rest.get(..len).filter(|digits| digits.chars().all(|c| c.is_ascii_hexdigit()));
        let character = digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
        let character =
            character.ok_or_else(|| self.error(format_args!("expected a character's {len} hex digits")))?;
        self.rest = &self.rest[len..];
        Ok(character)
    }

    /// `<[id]>`, or a token's own spelling in angle brackets.
    fn token(&mut self, tokenizer: &Tokenizer) -> Result<u32> {
        self.expect("<")?;
        let inside = self.take_while(|c| !matches!(c, '>' | '\n'));
        self.expect(">")?;
        let number = inside.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse().ok());
        let spelling = format!("<{inside}>");
        let id = number.or_else(|| tokenizer.token_spelled(&spelling));
        id.filter(|&id| (id as usize) < tokenizer.len())
            .ok_or_else(|| self.error(format_args!("{spelling:?} is not a token of this vocabulary")))
    }

    fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !is_part(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}
