//! The list of tokens: what kind each is, and which has a given spelling.

use llamero_gguf::Metadata;

use super::strings::{Duplicates, StringIndex};
use crate::{Error, Result, keys};

/// A token's role, numbered as in GGUF and SentencePiece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    Normal = 1,
    Unknown = 2,
    /// Structures a conversation and is not part of its text.
    Control = 3,
    /// Text that is always this one token.
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl TokenKind {
    pub fn from_code(code: i32) -> Self {
        [Self::Normal, Self::Unknown, Self::Control, Self::UserDefined, Self::Byte]
            .into_iter()
            .find(|&kind| kind as i32 == code)
            .unwrap_or(Self::Unused)
    }

    pub fn is_control(self) -> bool {
        matches!(self, Self::Control | Self::Unknown)
    }
}

/// Tokens that end a turn wherever they appear. Files often name only one of them as EOS, or
/// fail to mark them as control tokens.
const TURN_ENDS: &[&str] = &[
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<eos>",
    "<EOT>",
    "[EOT]",
    "[EOS]",
    "<｜end▁of▁sentence｜>",
];

pub(super) struct Vocabulary {
    pub kinds: Vec<TokenKind>,
    /// The well-known tokens that end a turn.
    pub turn_ends: Vec<u32>,
    spellings: StringIndex,
}

impl Vocabulary {
    pub fn new(tokens: &[String], metadata: &Metadata) -> Result<Self> {
        if tokens.is_empty() || u32::try_from(tokens.len()).is_err() {
            return Err(Error::InvalidVocabulary(format!("it has {} tokens", tokens.len())));
        }
        let kinds = match metadata.optional(keys::TOKEN_TYPES)? {
            Some(codes) => one_per_token(keys::TOKEN_TYPES, codes, tokens)?
                .into_iter()
                .map(TokenKind::from_code)
                .collect(),
            None => vec![TokenKind::Normal; tokens.len()],
        };
        let spellings = StringIndex::new(tokens, Duplicates::LastWins);
        let mut vocabulary = Self { kinds, turn_ends: Vec::new(), spellings };
        vocabulary.mark_turn_ends();
        Ok(vocabulary)
    }

    fn mark_turn_ends(&mut self) {
        let find = |spelling| self.spellings.find(spelling);
        let mut ends: Vec<u32> = TURN_ENDS.iter().copied().filter_map(find).collect();
        // Where `<s>` is ordinary text, `</s>` is an HTML tag.
        if find("<s>").is_some_and(|id| self.is_control(id)) {
            ends.extend(find("</s>"));
        }
        for &id in &ends {
            self.kinds[id as usize] = TokenKind::Control;
        }
        // In the Harmony format, `<|end|>` closes one message of a turn that goes on.
        if find("<|return|>").is_some() && find("<|call|>").is_some() {
            ends.retain(|&id| Some(id) != find("<|end|>"));
        }
        self.turn_ends = ends;
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.kinds.get(id as usize).is_some_and(|kind| kind.is_control())
    }

    /// The token with this spelling, unless it is a control token: no merge may produce one.
    pub fn find_plain(&self, spelling: &str) -> Option<u32> {
        self.spellings.find(spelling).filter(|&id| !self.is_control(id))
    }
}

/// Checks the length of the list stored under `key`.
pub(super) fn one_per_token<T>(key: &str, list: Vec<T>, tokens: &[String]) -> Result<Vec<T>> {
    if list.len() != tokens.len() {
        return Err(Error::InvalidVocabulary(format!(
            "{key} has {} entries for {} tokens",
            list.len(),
            tokens.len()
        )));
    }
    Ok(list)
}
