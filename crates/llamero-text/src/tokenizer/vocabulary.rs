//! The list of tokens: what kind each is, and which has a given spelling.

use llamero_gguf::Metadata;

use super::markers::Markers;
use super::strings::{Duplicates, StringIndex};
use crate::{Error, Result, keys};

/// Many times the largest real vocabulary.
const MAX_TOKENS: usize = 1 << 22;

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

pub(super) struct Vocabulary {
    pub kinds: Vec<TokenKind>,
    pub markers: Markers,
    spellings: StringIndex,
}

impl Vocabulary {
    pub fn new(tokens: &[String], metadata: &Metadata) -> Result<Self> {
        check_size(tokens.len())?;
        let mut kinds: Vec<TokenKind> = match metadata.optional(keys::TOKEN_TYPES)? {
            Some(codes) => one_per_token(keys::TOKEN_TYPES, codes, tokens)?
                .into_iter()
                .map(TokenKind::from_code)
                .collect(),
            None => vec![TokenKind::Normal; tokens.len()],
        };
        let spellings = StringIndex::new(tokens, Duplicates::LastWins);
        let markers = Markers::new(|spelling| spellings.find(spelling), |id| kinds[id as usize].is_control());
        markers.iter().for_each(|id| kinds[id as usize] = TokenKind::Control);
        Ok(Self { kinds, markers, spellings })
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.kinds.get(id as usize).is_some_and(|kind| kind.is_control())
    }

    /// The token with this spelling, unless it is a control token: no merge may produce one.
    pub fn find_plain(&self, spelling: &str) -> Option<u32> {
        self.spellings.find(spelling).filter(|&id| !self.is_control(id))
    }
}

/// Checks a count of tokens, before anything is allocated by it.
pub(crate) fn check_size(tokens: usize) -> Result<()> {
    if !(1..=MAX_TOKENS).contains(&tokens) {
        return Err(Error::InvalidVocabulary(format!(
            "it has {tokens} tokens, and may have 1 to {MAX_TOKENS}"
        )));
    }
    Ok(())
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
