//! WordPiece vocabularies: BERT's `vocab.txt`, and the spelling that GGUF gives to their tokens.

use std::path::Path;

use super::{Description, Role, Scheme, Token, read_text};
use crate::Result;
use crate::tokenizer::TokenKind;
use crate::tokenizer::sentence_piece::SPACE;

/// What starts a token that continues a word.
pub(super) const CONTINUATION: &str = "##";

/// Reads one token from each line.
pub(super) fn read(path: &Path) -> Result<Description> {
    let text = read_text(path)?.unwrap_or_default();
    let tokens = text.lines().zip(0..).map(|(line, id)| Token::normal(id, line.to_owned())).collect();
    Ok(Description::new(Scheme::WordPiece { lowercase: true, strip_accents: None }, tokens))
}

/// The token that plays `role` where no file names one.
pub(super) fn usual_token(role: Role) -> &'static str {
    match role {
        Role::Bos => "[CLS]",
        Role::Eos | Role::Separator => "[SEP]",
        Role::Unknown => "[UNK]",
        Role::Padding => "[PAD]",
        Role::Mask => "[MASK]",
    }
}

/// GGUF marks the tokens that start a word instead of those that continue one.
pub(super) fn respell(token: &mut Token) {
    if token.kind == TokenKind::Normal {
        token.text = match token.text.strip_prefix(CONTINUATION) {
            Some(rest) => rest.to_owned(),
            None => [SPACE, &token.text].concat(),
        };
    }
}
