//! SentencePiece's `tokenizer.model`, a protocol buffer of which few fields matter.

use std::path::Path;

use super::{Description, Scheme, Token, file_error};
use crate::tokenizer::TokenKind;
use crate::{Error, Result};

// Field numbers, from `sentencepiece_model.proto`.
const MODEL_PIECE: u64 = 1;
const MODEL_TRAINER: u64 = 2;
const MODEL_NORMALIZER: u64 = 3;
const PIECE_TEXT: u64 = 1;
const PIECE_SCORE: u64 = 2;
const PIECE_TYPE: u64 = 3;
const TRAINER_ALGORITHM: u64 = 3;
const TRAINER_BOS: u64 = 41;
const TRAINER_EOS: u64 = 42;
const NORMALIZER_DUMMY_PREFIX: u64 = 3;

const ALGORITHM_BPE: u64 = 2;

pub(super) fn read(path: &Path) -> Result<Description> {
    let bytes = super::read(path)?.unwrap_or_default();
    let (description, is_bpe) = parse(&bytes).ok_or_else(|| file_error(path, "not a SentencePiece model"))?;
    if !is_bpe {
        return Err(Error::UnsupportedTokenizer("a SentencePiece model that is not BPE".into()));
    }
    Ok(description)
}

fn parse(bytes: &[u8]) -> Option<(Description, bool)> {
    let model = Message::parse(bytes)?;
    let trainer = Message::parse(model.bytes(MODEL_TRAINER).last()?)?;
    let normalizer = Message::parse(model.bytes(MODEL_NORMALIZER).last().unwrap_or_default())?;
    let tokens = model.bytes(MODEL_PIECE).zip(0..).map(|(piece, id)| {
        let piece = Message::parse(piece)?;
        Some(Token {
            id,
            text: str::from_utf8(piece.bytes(PIECE_TEXT).last()?).ok()?.to_owned(),
            score: f32::from_le_bytes(piece.bytes(PIECE_SCORE).last().unwrap_or(&[0; 4]).try_into().ok()?),
            kind: match TokenKind::from_code(piece.number(PIECE_TYPE).unwrap_or(1).try_into().ok()?) {
                // In GGUF only an added token is user-defined, and the settings list those.
                TokenKind::UserDefined => TokenKind::Normal,
                kind => kind,
            },
        })
    });
    // A token that the model lacks has the id -1, which does not fit.
    let id = |field, default| u32::try_from(trainer.number(field).unwrap_or(default)).ok();
    let description = Description {
        scheme: Scheme::SentencePiece {
            add_space_prefix: normalizer.number(NORMALIZER_DUMMY_PREFIX) != Some(0),
        },
        tokens: tokens.collect::<Option<_>>()?,
        bos: id(TRAINER_BOS, 1),
        eos: id(TRAINER_EOS, 2),
    };
    Some((description, trainer.number(TRAINER_ALGORITHM) == Some(ALGORITHM_BPE)))
}

/// The fields of one message, by field number.
#[derive(Default)]
struct Message<'a> {
    numbers: Vec<(u64, u64)>,
    bytes: Vec<(u64, &'a [u8])>,
}

impl<'a> Message<'a> {
    fn parse(mut input: &'a [u8]) -> Option<Self> {
        let mut message = Self::default();
        while !input.is_empty() {
            let key = varint(&mut input)?;
            let (field, wire_type) = (key >> 3, key & 7);
            let len = match wire_type {
                0 => {
                    message.numbers.push((field, varint(&mut input)?));
                    continue;
                }
                1 => 8,
                2 => varint(&mut input)?.try_into().ok()?,
                5 => 4,
                _ => return None,
            };
            message.bytes.push((field, input.split_off(..len)?));
        }
        Some(message)
    }

    fn number(&self, field: u64) -> Option<u64> {
        self.numbers.iter().rfind(|entry| entry.0 == field).map(|entry| entry.1)
    }

    fn bytes(&self, field: u64) -> impl Iterator<Item = &'a [u8]> {
        self.bytes.iter().filter(move |entry| entry.0 == field).map(|entry| entry.1)
    }
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.split_off_first()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}
