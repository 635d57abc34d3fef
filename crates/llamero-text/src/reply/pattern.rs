//! The fixed text around a reply's reasoning and calls.

use super::format::Format;
use crate::Tokenizer;

pub(crate) type Pattern = &'static [Part];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    /// The control token of this spelling if the vocabulary has one, and otherwise these characters.
    Text(&'static str),
    /// Some white space, or none.
    Space,
    /// The name of a tool.
    Name,
    /// An identifier, which is not kept.
    Word,
    All(Pattern),
    Optional(Pattern),
    /// The first that matches.
    Either(&'static [Pattern]),
}

/// The spellings of a format that are control tokens. That varies between files of one model.
#[derive(Debug)]
pub(super) struct Controls(Vec<(&'static str, u32)>);

impl Controls {
    pub fn new(tokenizer: &Tokenizer, format: &Format) -> Self {
        let mut spellings = Vec::new();
        collect_texts(&format.parts(), &mut spellings);
        spellings.sort_unstable();
        spellings.dedup();
        let tokens = spellings.into_iter().filter_map(|text| Some((text, tokenizer.token_spelled(text)?)));
        Self(tokens.filter(|&(_, id)| tokenizer.is_control(id)).collect())
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        self.0.iter().find(|control| control.0 == spelling).map(|control| control.1)
    }

    pub fn spelling(&self, id: u32) -> Option<&'static str> {
        self.0.iter().find(|control| control.1 == id).map(|control| control.0)
    }
}

fn collect_texts(parts: &[Part], texts: &mut Vec<&'static str>) {
    for part in parts {
        match *part {
            Part::Text(text) => texts.push(text),
            Part::All(inner) | Part::Optional(inner) => collect_texts(inner, texts),
            Part::Either(options) => options.iter().for_each(|option| collect_texts(option, texts)),
            Part::Space | Part::Name | Part::Word => {}
        }
    }
}
