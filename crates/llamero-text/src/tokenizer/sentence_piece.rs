//! SentencePiece BPE, as in Llama 2: neighbours join into the token with the highest score.

use super::merge::Merger;
use super::vocabulary::Vocabulary;

/// How SentencePiece spells a space.
pub(crate) const SPACE: &str = "\u{2581}";

pub(super) struct SentencePiece {
    /// By token; lower for a higher score.
    ranks: Vec<u32>,
    fallback: ByteFallback,
    add_space_prefix: bool,
}

impl SentencePiece {
    pub fn new(
        vocabulary: &Vocabulary,
        scores: &[f32],
        unknown: Option<u32>,
        add_space_prefix: bool,
    ) -> Self {
        Self {
            ranks: scores.iter().copied().map(rank_of_score).collect(),
            fallback: ByteFallback::new(vocabulary, unknown),
            add_space_prefix,
        }
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        let mut spelling = text.replace(' ', SPACE);
        if self.add_space_prefix {
            spelling.insert_str(0, SPACE);
        }
        let rank = |pair: &str, _| self.ranks.get(vocabulary.find_plain(pair)? as usize).copied();
        for piece in Merger::default().merge(&spelling, rank) {
            self.fallback.push(vocabulary, piece, ids);
        }
    }
}

/// By byte: the token that stands in when a character has none of its own.
pub(super) struct ByteFallback(Vec<Option<u32>>);

impl ByteFallback {
    pub fn new(vocabulary: &Vocabulary, unknown: Option<u32>) -> Self {
        let token = |byte| vocabulary.find_plain(&format!("<0x{byte:02X}>")).or(unknown);
        Self((0..=u8::MAX).map(token).collect())
    }

    /// Appends the token that is spelled `piece`, or else those of its bytes.
    pub fn push(&self, vocabulary: &Vocabulary, piece: &str, ids: &mut Vec<u32>) {
        match vocabulary.find_plain(piece) {
            Some(id) => ids.push(id),
            None => ids.extend(piece.bytes().filter_map(|byte| self.0[usize::from(byte)])),
        }
    }
}

/// Appends the bytes that a token's spelling stands for.
pub(super) fn unspell(spelling: &str, bytes: &mut Vec<u8>) {
    for (index, part) in spelling.split(SPACE).enumerate() {
        if index > 0 {
            bytes.push(b' ');
        }
        bytes.extend_from_slice(part.as_bytes());
    }
}

/// The byte that a token such as `<0x0A>` stands for.
pub(crate) fn parse_byte(spelling: &str) -> Option<u8> {
    u8::from_str_radix(spelling.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}

/// Maps floats to integers in reverse order. Both zeros get one rank.
fn rank_of_score(score: f32) -> u32 {
    let magnitude = score.abs().to_bits();
    if score < 0.0 { (1 << 31) + magnitude } else { (1 << 31) - magnitude }
}
