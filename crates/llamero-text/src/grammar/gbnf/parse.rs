//! The structure of GBNF: rules, alternatives and groups.

use std::collections::HashMap;

use super::scan::Scanner;
use super::{Atom, Item, Rule};
use crate::{Result, Tokenizer};

const MAX_DEPTH: usize = 100;

enum Slot<'a> {
    /// Used, first at this place, but not yet defined.
    Wanted(&'a str, Scanner<'a>),
    Defined(Rule),
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    tokenizer: &'a Tokenizer,
    indices: HashMap<&'a str, usize>,
    slots: Vec<Slot<'a>>,
}

/// The rules of `source`, with `root` first.
pub(super) fn rules(source: &str, tokenizer: &Tokenizer) -> Result<Vec<Rule>> {
    let mut parser =
        Parser { scanner: Scanner::new(source), tokenizer, indices: HashMap::new(), slots: Vec::new() };
    parser.index_of("root");
    parser.scanner.skip_blanks(true);
    while parser.scanner.peek().is_some() {
        parser.definition()?;
    }
    let defined = |slot| match slot {
        Slot::Wanted(name, place) => Err(place.error(format_args!("the rule `{name}` is not defined"))),
        Slot::Defined(rule) => Ok(rule),
    };
    parser.slots.into_iter().map(defined).collect()
}

impl<'a> Parser<'a> {
    /// A later definition replaces an earlier one, as in llama.cpp.
    fn definition(&mut self) -> Result<()> {
        let name = self.scanner.name();
        if name.is_empty() {
            return Err(self.scanner.error("expected the name of a rule"));
        }
        let index = self.index_of(name);
        self.scanner.skip_blanks(false);
        self.scanner.expect("::=")?;
        self.slots[index] = Slot::Defined(self.alternatives(0)?);
        if let Some(stray) = self.scanner.peek().filter(|c| !matches!(c, '\r' | '\n')) {
            return Err(self.scanner.error(format_args!("unexpected {stray:?}")));
        }
        self.scanner.skip_blanks(true);
        Ok(())
    }

    fn alternatives(&mut self, depth: usize) -> Result<Rule> {
        if depth > MAX_DEPTH {
            return Err(self.scanner.error(format_args!("brackets are nested more than {MAX_DEPTH} deep")));
        }
        let mut rule = Vec::new();
        loop {
            self.scanner.skip_blanks(true);
            rule.push(self.sequence(depth)?);
            let mut ahead = self.scanner;
            ahead.skip_blanks(true);
            if !ahead.eat("|") {
                return Ok(rule);
            }
            self.scanner = ahead;
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        while let Some(atom) = self.atom(depth)? {
            let mut item = Item { atom, repeat: None };
            self.scanner.skip_blanks(depth > 0);
            while let Some(bounds) = self.scanner.repetition()? {
                let atom = if item.repeat.is_some() { self.group(vec![vec![item]]) } else { item.atom };
                item = Item { atom, repeat: Some(bounds) };
                self.scanner.skip_blanks(depth > 0);
            }
            items.push(item);
        }
        Ok(items)
    }

    fn atom(&mut self, depth: usize) -> Result<Option<Atom>> {
        if self.scanner.eat("(") {
            let rule = self.alternatives(depth + 1)?;
            self.scanner.expect(")")?;
            return Ok(Some(self.group(rule)));
        }
        match self.scanner.name() {
            "" => self.scanner.terminal(self.tokenizer),
            name => Ok(Some(Atom::Rule(self.index_of(name)))),
        }
    }

    fn group(&mut self, rule: Rule) -> Atom {
        self.slots.push(Slot::Defined(rule));
        Atom::Rule(self.slots.len() - 1)
    }

    fn index_of(&mut self, name: &'a str) -> usize {
        *self.indices.entry(name).or_insert_with(|| {
            self.slots.push(Slot::Wanted(name, self.scanner));
            self.slots.len() - 1
        })
    }
}
