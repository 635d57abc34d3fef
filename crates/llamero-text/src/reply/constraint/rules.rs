//! Writing Lark for a format's patterns.
//!
//! The lexer takes the longest match and never goes back. So all the text between two control tokens is
//! one terminal, and free text is one lazy terminal with the marker that ends it.

use std::collections::HashMap;

use crate::grammar::lark::{MAX_BLANKS, literal};
use crate::reply::pattern::{Controls, Part};

/// The terminal for any text. It matches no control token.
pub(super) const TEXT: &str = "TEXT";
const WORD: &str = "/[A-Za-z0-9_.:-]{1,64}/";

/// Some rules of a grammar.
pub(super) struct Rules<'a> {
    controls: &'a Controls,
    /// Keeps the names apart from those of other sets.
    prefix: String,
    count: usize,
    names: HashMap<String, String>,
    source: String,
}

impl<'a> Rules<'a> {
    pub fn new(controls: &'a Controls, prefix: String) -> Self {
        Self { controls, prefix, count: 0, names: HashMap::new(), source: String::new() }
    }

    /// A whole grammar that starts with `start`.
    pub fn grammar(&self, start: &str) -> String {
        format!("start: {start}\n{TEXT}: /(?s:.*)/\n{}", self.source)
    }

    pub fn include(&mut self, other: &Self) {
        self.source += &other.source;
    }

    /// A name for a rule that is defined later.
    pub fn reserve(&mut self) -> String {
        self.count += 1;
        format!("{}_{}", self.prefix, self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        self.source += &format!("{name}: {body}\n");
    }

    pub fn rule(&mut self, body: &str) -> String {
        self.named(body, "", |name| name)
    }

    pub fn terminal(&mut self, body: &str) -> String {
        self.named(body, "", |name| name.to_uppercase())
    }

    /// A terminal that ends at its first match, whatever else could go on.
    pub fn lazy(&mut self, body: &str) -> String {
        self.named(body, "[lazy]", |name| name)
    }

    fn named(&mut self, body: &str, attribute: &str, spell: fn(String) -> String) -> String {
        let key = format!("{}{attribute}{body}", spell("kind".to_owned()));
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let name = spell(self.reserve());
        self.define(&format!("{name}{attribute}"), body);
        self.names.insert(key, name.clone());
        name
    }

    /// An expression for `parts`, in which `name` is the tool's.
    pub fn pattern(&mut self, parts: &[Part], name: Option<&str>) -> String {
        let (mut items, mut run) = (Vec::new(), Vec::new());
        let mut pending: Vec<Part> = parts.iter().rev().copied().collect();
        while let Some(part) = pending.pop() {
            if let Some(text) = self.characters(&[part], name) {
                run.push(text);
                continue;
            }
            let item = match part {
                Part::All(inner) => {
                    pending.extend(inner.iter().rev());
                    continue;
                }
                Part::Optional(inner) => format!("({})?", self.pattern(inner, name)),
                Part::Either(options) => choice(options.iter().map(|option| self.pattern(option, name))),
                Part::Text(text) => self.marker(text),
                Part::Space | Part::Name | Part::Word => continue,
            };
            self.end_run(&mut run, &mut items);
            items.push(item);
        }
        self.end_run(&mut run, &mut items);
        sequence(items)
    }

    fn end_run(&mut self, run: &mut Vec<String>, items: &mut Vec<String>) {
        if !run.is_empty() {
            items.push(self.terminal(&sequence(run.drain(..))));
        }
    }

    /// The body of a terminal for `parts`, unless they hold a control token.
    pub fn characters(&self, parts: &[Part], name: Option<&str>) -> Option<String> {
        let one = |part: &Part| match *part {
            Part::Text(text) => self.controls.id(text).is_none().then(|| literal(text)),
            Part::Space => Some(format!(r"/[ \t\r\n]{{0,{MAX_BLANKS}}}/")),
            Part::Name => Some(name.map_or_else(|| WORD.to_owned(), literal)),
            Part::Word => Some(WORD.to_owned()),
            Part::All(inner) => self.characters(inner, name),
            Part::Optional(inner) => Some(format!("({})?", self.characters(inner, name)?)),
            Part::Either(options) => options
                .iter()
                .map(|option| self.characters(option, name))
                .collect::<Option<Vec<_>>>()
                .map(choice),
        };
        parts.iter().map(one).collect::<Option<Vec<_>>>().map(sequence)
    }

    pub fn marker(&self, text: &str) -> String {
        self.controls.id(text).map_or_else(|| literal(text), |id| format!("<[{id}]>"))
    }

    /// Text that matches the terminal expression `body`, up to and including the first `marker`.
    pub fn until(&mut self, body: &str, marker: &str) -> String {
        match self.controls.id(marker) {
            Some(_) => format!("{} {}", self.terminal(body), self.marker(marker)),
            None if body == TEXT => self.lazy(&format!("{TEXT} {}", literal(marker))),
            None => self.lazy(&format!("({body} & {}) {}", without(marker), literal(marker))),
        }
    }
}

/// A terminal expression for text that does not contain `marker`.
pub(super) fn without(marker: &str) -> String {
    format!("{TEXT} & ~({TEXT} {} {TEXT})", literal(marker))
}

pub(super) fn choice(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}

fn sequence(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<String> = items.into_iter().collect();
    if items.is_empty() { literal("") } else { items.join(" ") }
}
