//! BPE over characters, as in Gemma 4: SentencePiece's spellings, but a ranked list of pairs for its scores.

use super::merge::{MergeList, Merger};
use super::sentence_piece::{ByteFallback, SPACE};
use super::vocabulary::Vocabulary;

pub(super) struct CharacterLevel {
    merges: MergeList,
    fallback: ByteFallback,
}

impl CharacterLevel {
    pub fn new(vocabulary: &Vocabulary, merges: &[String]) -> Self {
        Self { merges: MergeList::new(merges), fallback: ByteFallback::new(vocabulary, None) }
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        let spelling = text.replace(' ', SPACE);
        let (mut merger, mut rank) = (Merger::default(), self.merges.ranks());
        let mut rest = spelling.as_str();
        // A word is a whole line, or the run of line feeds between two lines.
        while !rest.is_empty() {
            let blank = rest.starts_with('\n');
            let word;
            (word, rest) = rest.split_at(rest.find(|next| (next == '\n') != blank).unwrap_or(rest.len()));
            if blank && let Some(id) = vocabulary.find_plain(word) {
                ids.push(id);
                continue;
            }
            merger.merge(word, &mut rank).for_each(|piece| self.fallback.push(vocabulary, piece, ids));
        }
    }
}
