//! Cutting text into words with a pre-tokenizer's patterns, without backtracking.

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use crate::pre_tokenizers::PreTokenizer;
use crate::{Error, Result};

/// The only look-ahead in the table. It leaves the last space of a run to the word that follows,
/// which [`Stage::find`] does by hand so that a finite automaton can do the rest.
const SPACES: &str = r"|\s+(?!\S)|\s+";

/// Where llama.cpp, whose ids we give, reads a published pattern differently.
const REWRITES: &[(&str, &str)] = &[
    // Only ASCII letters have a case.
    ("(?i:", "(?i-u:"),
    (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{L}\p{M}--a-z]"),
    (r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[\p{L}\p{M}--A-Z]"),
    // A range of other characters never includes white space.
    ("-\u{D7FF}]", "-\u{D7FF}--\\s]"),
    ("-\u{3002}]", "-\u{3002}--\\s]"),
];

pub(super) struct Splitter {
    stages: Vec<Stage>,
}

impl Splitter {
    pub fn new(pre: &PreTokenizer) -> Result<Self> {
        Ok(Self { stages: pre.patterns.iter().copied().map(Stage::new).collect::<Result<_>>()? })
    }

    /// The words of `text`, in order. Joined, they are `text`.
    pub fn words<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let mut words = vec![text];
        for stage in &self.stages {
            for word in std::mem::take(&mut words) {
                stage.split(word, &mut words);
            }
        }
        words
    }
}

/// One pattern. Its matches become words, and so does each stretch between them.
struct Stage(Regex);

impl Stage {
    fn new(published: &str) -> Result<Self> {
        let pattern = REWRITES.iter().fold(published.to_owned(), |text, (from, to)| text.replace(from, to));
        let regex = match pattern.strip_suffix(SPACES) {
            Some(words) => Regex::new_many(&[words, r"\s+"]),
            None => Regex::new(&pattern),
        };
        regex.map(Self).map_err(|error| Error::UnsupportedTokenizer(format!("pattern {published}: {error}")))
    }

    fn split<'a>(&self, mut text: &'a str, words: &mut Vec<&'a str>) {
        while let Some(Range { start, end }) = self.find(text) {
            if start > 0 {
                words.push(&text[..start]);
            }
            words.push(&text[start..end]);
            text = &text[end..];
        }
        if !text.is_empty() {
            words.push(text);
        }
    }

    fn find(&self, text: &str) -> Option<Range<usize>> {
        // Most matches start where the last one ended, and then need no backward pass.
        let input = Input::new(text);
        let found =
            self.0.search(&input.clone().anchored(Anchored::Yes)).or_else(|| self.0.search(&input))?;
        let mut range = found.range();
        if found.pattern().as_usize() == 1 && range.end < text.len() {
            let last_space = text.floor_char_boundary(range.end - 1);
            if last_space > range.start {
                range.end = last_space;
            }
        }
        (!range.is_empty()).then_some(range)
    }
}
