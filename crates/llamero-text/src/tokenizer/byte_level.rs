//! Byte-level BPE, as in GPT-2 and Llama 3: words are merged by a ranked list of pairs.

use super::merge::{MergeList, Merger};
use super::split::Splitter;
use super::vocabulary::Vocabulary;
use crate::Result;
use crate::pre_tokenizers::PreTokenizer;

pub(super) struct ByteLevel {
    pub pre: &'static PreTokenizer,
    splitter: Splitter,
    merges: MergeList,
}

impl ByteLevel {
    pub fn new(pre: &'static PreTokenizer, merges: &[String]) -> Result<Self> {
        Ok(Self { pre, splitter: Splitter::new(pre)?, merges: MergeList::new(merges) })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        let mut merger = Merger::default();
        let mut spelling = String::new();
        let mut rank = self.merges.ranks();
        for word in self.splitter.words(text) {
            spelling.clear();
            spelling.extend(word.bytes().map(|byte| LETTER_OF_BYTE[usize::from(byte)]));
            if self.pre.ignore_merges
                && let Some(id) = vocabulary.find_plain(&spelling)
            {
                ids.push(id);
                continue;
            }
            for piece in merger.merge(&spelling, &mut rank) {
                match vocabulary.find_plain(piece) {
                    Some(id) => ids.push(id),
                    // Some vocabularies lack a few bytes. They were trained with those dropped.
                    None => ids.extend(
                        piece.split_inclusive(|_| true).filter_map(|letter| vocabulary.find_plain(letter)),
                    ),
                }
            }
        }
    }
}

/// Appends the bytes that a token's spelling stands for.
pub(super) fn unspell(spelling: &str, bytes: &mut Vec<u8>) {
    for letter in spelling.chars() {
        match BYTE_OF_LETTER.get(letter as usize) {
            Some(&Some(byte)) => bytes.push(byte),
            _ => bytes.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

/// Tokens spell each byte as a visible character: Latin-1 where that is visible, and U+0100
/// onwards for the other 68.
const LETTER_OF_BYTE: [char; 256] = {
    let mut letters = ['\0'; 256];
    let mut spare = 0x100;
    let mut byte = 0;
    while byte < 256 {
        if matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) {
            letters[byte] = byte as u8 as char;
        } else if let Some(letter) = char::from_u32(spare) {
            letters[byte] = letter;
            spare += 1;
        }
        byte += 1;
    }
    letters
};

const BYTE_OF_LETTER: [Option<u8>; 256 + 68] = {
    let mut bytes = [None; 256 + 68];
    let mut byte = 0;
    while byte < 256 {
        bytes[LETTER_OF_BYTE[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};
