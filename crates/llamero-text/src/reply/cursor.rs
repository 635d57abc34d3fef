//! Matching the start of a text whose end has not arrived.

use super::pattern::Part;
use super::{Plan, Tool};
use crate::grammar::lark::MAX_BLANKS;

/// A character, or one of the format's control tokens. The latter's spelling as characters is only text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    Character(char),
    Control(&'static str),
}

impl Symbol {
    pub fn write_to(self, text: &mut String) {
        match self {
            Self::Character(character) => text.push(character),
            Self::Control(spelling) => text.push_str(spelling),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    Mismatch,
    /// The answer depends on text that is still to come.
    TooEarly,
}

pub(super) type Match<T = ()> = Result<T, Miss>;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub rest: &'a [Symbol],
    /// The tool that the last pattern with a name named.
    pub tool: Option<&'a Tool>,
    plan: &'a Plan,
    is_final: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(symbols: &'a [Symbol], plan: &'a Plan, is_final: bool) -> Self {
        Self { rest: symbols, tool: None, plan, is_final }
    }

    /// Runs `read`, and stays in place if that finds something else.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Match<T>) -> Match<Option<T>> {
        let mut ahead = *self;
        match read(&mut ahead) {
            Ok(found) => {
                *self = ahead;
                Ok(Some(found))
            }
            Err(Miss::Mismatch) => Ok(None),
            Err(Miss::TooEarly) => Err(Miss::TooEarly),
        }
    }

    /// Moves past `parts` if they are next.
    pub fn eat(&mut self, parts: &[Part]) -> Match<bool> {
        Ok(self.attempt(|ahead| ahead.expect(parts))?.is_some())
    }

    pub fn expect(&mut self, parts: &[Part]) -> Match {
        parts.iter().try_for_each(|part| match *part {
            Part::Text(text) => self.text(text),
            Part::Space => self.take_while(MAX_BLANKS, is_blank).map(drop),
            Part::Name => self.name(),
            Part::Word => self.take_while(usize::MAX, Tool::is_name_character).map(drop),
            Part::All(inner) => self.expect(inner),
            Part::Optional(inner) => self.eat(inner).map(drop),
            Part::Either(options) => {
                for option in options {
                    if self.eat(option)? {
                        return Ok(());
                    }
                }
                Err(Miss::Mismatch)
            }
        })
    }

    pub fn text(&mut self, text: &'static str) -> Match {
        let is_control = self.plan.controls.id(text).is_some();
        let mut expect = |symbol| if self.symbol()? == symbol { Ok(()) } else { Err(Miss::Mismatch) };
        if is_control {
            expect(Symbol::Control(text))
        } else {
            text.chars().map(Symbol::Character).try_for_each(expect)
        }
    }

    pub fn symbol(&mut self) -> Match<Symbol> {
        let shortage = if self.is_final { Miss::Mismatch } else { Miss::TooEarly };
        let (&first, rest) = self.rest.split_first().ok_or(shortage)?;
        self.rest = rest;
        Ok(first)
    }

    /// The next character, if `is_wanted` holds for it.
    pub fn character(&mut self, is_wanted: impl Fn(char) -> bool) -> Match<char> {
        match self.symbol()? {
            Symbol::Character(character) if is_wanted(character) => Ok(character),
            _ => Err(Miss::Mismatch),
        }
    }

    pub fn take_while(&mut self, most: usize, is_part: impl Fn(char) -> bool) -> Match<String> {
        let mut taken = String::new();
        while taken.len() < most
            && let Some(character) = self.attempt(|ahead| ahead.character(&is_part))?
        {
            taken.push(character);
        }
        Ok(taken)
    }

    pub fn skip_blanks(&mut self) -> Match {
        self.take_while(usize::MAX, is_blank).map(drop)
    }

    /// Gives up at the first character that no tool's name has there.
    fn name(&mut self) -> Match {
        let (mut name, tools) = (String::new(), &self.plan.tools);
        while let Some(character) = self.attempt(|ahead| ahead.character(Tool::is_name_character))? {
            name.push(character);
            if !tools.iter().any(|tool| tool.name.starts_with(&name)) {
                return Err(Miss::Mismatch);
            }
        }
        self.tool = Some(tools.iter().find(|tool| tool.name == name).ok_or(Miss::Mismatch)?);
        Ok(())
    }
}

pub(super) fn is_blank(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\r' | '\n')
}
