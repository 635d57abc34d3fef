//! llama.cpp's grammar language, translated to Lark.
//!
//! GBNF has no lexer. `llguidance`'s takes the longest match and never goes back, so `[a-z]+ "s"` as two
//! terminals would match nothing. Two translations leave it no choice to make: a grammar without
//! recursion becomes one terminal, and in any other each terminal is one character.

mod parse;
mod scan;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::lark;
use crate::{Result, Tokenizer};

/// A rule's alternatives. A group in brackets is a rule of its own, so these are flat.
type Rule = Vec<Vec<Item>>;

struct Item {
    atom: Atom,
    /// The least and the most number of times.
    repeat: Option<(u32, Option<u32>)>,
}

enum Atom {
    Text(String),
    Class { ranges: Vec<RangeInclusive<char>>, is_negated: bool },
    Token { id: u32, is_negated: bool },
    Rule(usize),
}

/// The index of `root`.
const ROOT: usize = 0;
/// A terminal repeats a rule wherever it is used, so a few lines can make a vast one.
const MAX_INLINED_ATOMS: usize = 50_000;

pub(super) fn translate(source: &str, tokenizer: &Tokenizer) -> Result<String> {
    if source.len() > lark::MAX_SOURCE_BYTES {
        return Err(lark::too_long());
    }
    let rules = parse::rules(source, tokenizer)?;
    let tokens = rules.iter().flat_map(atoms).filter_map(|atom| match atom {
        Atom::Token { id, .. } => Some(*id),
        _ => None,
    });
    let is_regular = inlined_len(&rules).is_some_and(|len| len <= MAX_INLINED_ATOMS);
    let writer = Writer { is_regular, tokens: tokens.collect() };
    let mut lark = format!("start: {}\n", writer.atom(&Atom::Rule(ROOT)));
    for (index, rule) in rules.iter().enumerate() {
        lark += &writer.atom(&Atom::Rule(index));
        for (place, items) in rule.iter().enumerate() {
            lark += if place == 0 { ":" } else { " |" };
            if items.is_empty() {
                lark += " \"\"";
            }
            for item in items {
                lark += &writer.item(item);
                if lark.len() > lark::MAX_SOURCE_BYTES {
                    return Err(lark::too_long());
                }
            }
        }
        lark.push('\n');
    }
    Ok(lark)
}

fn atoms(rule: &Rule) -> impl Iterator<Item = &Atom> {
    rule.iter().flatten().map(|item| &item.atom)
}

/// How many atoms the root has with every rule written out, unless it reaches a cycle or a token.
fn inlined_len(rules: &[Rule]) -> Option<usize> {
    // A rule is settled once all that it uses are.
    let mut unsettled = vec![0_usize; rules.len()];
    let mut users = vec![Vec::new(); rules.len()];
    for (index, rule) in rules.iter().enumerate() {
        for atom in atoms(rule) {
            unsettled[index] += usize::from(matches!(atom, Atom::Rule(_) | Atom::Token { .. }));
            if let Atom::Rule(used) = atom {
                users[*used].push(index);
            }
        }
    }
    let mut lens: Vec<usize> = rules.iter().map(|rule| atoms(rule).count()).collect();
    let mut settled: Vec<usize> = (0..rules.len()).filter(|&index| unsettled[index] == 0).collect();
    while let Some(index) = settled.pop() {
        for &user in &users[index] {
            lens[user] = lens[user].saturating_add(lens[index]);
            unsettled[user] -= 1;
            if unsettled[user] == 0 {
                settled.push(user);
            }
        }
    }
    (unsettled[ROOT] == 0).then_some(lens[ROOT])
}

struct Writer {
    is_regular: bool,
    /// Every token that the grammar names.
    tokens: BTreeSet<u32>,
}

impl Writer {
    fn item(&self, item: &Item) -> String {
        let atom = self.atom(&item.atom);
        match item.repeat {
            None => format!(" {atom}"),
            Some((_, Some(0))) => " \"\"".to_owned(),
            Some((least, Some(most))) => format!(" ({atom}){{{least},{most}}}"),
            Some((least, None)) => format!(" ({atom}){{{least},}}"),
        }
    }

    fn atom(&self, atom: &Atom) -> String {
        match atom {
            // In Lark, capitals make a terminal.
            Atom::Rule(index) => format!("{}{index}", if self.is_regular { 'R' } else { 'r' }),
            Atom::Text(text) if self.is_regular || text.is_empty() => lark::literal(text),
            Atom::Text(text) => {
                text.split_inclusive(|_| true).map(lark::literal).collect::<Vec<_>>().join(" ")
            }
            Atom::Class { ranges, is_negated } => {
                let escape = |character: &char| format!(r"\x{{{:x}}}", u32::from(*character));
                let ranges = ranges.iter().map(|range| escape(range.start()) + "-" + &escape(range.end()));
                format!("/[{}{}]/", if *is_negated { "^" } else { "" }, ranges.collect::<String>())
            }
            Atom::Token { id, is_negated: false } => format!("<[{id}]>"),
            // A token matches only one of the sets that hold it, so these must not overlap.
            Atom::Token { id, is_negated: true } => {
                let all: Vec<String> = self.tokens.iter().map(u32::to_string).collect();
                let others = self.tokens.iter().filter(|&other| other != id);
                let others: String = others.map(|other| format!(" | <[{other}]>")).collect();
                format!("(<[^{}]>{others})", all.join(","))
            }
        }
    }
}
