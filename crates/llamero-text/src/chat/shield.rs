//! Keeps the text of a control token inside a message from becoming that token.
//!
//! A template joins its own control tokens and the messages into one string, which no longer shows
//! who wrote what. So each control token in a message gets a mark before its last character, which
//! travels with it through slices and filters and is taken out after rendering. The token's start stays
//! as it was, since some templates escape that.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::Tokenizer;

/// A noncharacter, which Unicode sets aside for a program's own use. One that is already in a
/// message is doubled, so it survives too.
pub(super) const MARK: char = '\u{FDD0}';

/// Marks the control tokens in `text`.
pub(super) fn mark(tokenizer: &Tokenizer, text: &str) -> String {
    // The offset of the character that the mark follows.
    let place =
        |token: Range<usize>| token.start + text[token].char_indices().nth_back(1).map_or(0, |(at, _)| at);
    let places: BTreeSet<usize> = tokenizer.control_ranges(text).into_iter().map(place).collect();
    let mut marked = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        marked.push(character);
        if places.contains(&at) || character == MARK {
            marked.push(MARK);
        }
    }
    marked
}

/// Returns the text without marks, and the offsets in it of the characters that were marked, in order.
pub(super) fn unmark(marked: &str) -> (String, Vec<usize>) {
    let mut text = String::with_capacity(marked.len());
    let mut offsets = Vec::new();
    let mut characters = marked.chars().peekable();
    while let Some(character) = characters.next() {
        if character != MARK || characters.next_if_eq(&MARK).is_some() {
            text.push(character);
        } else {
            offsets.extend(text.char_indices().next_back().map(|(at, _)| at));
        }
    }
    (text, offsets)
}

/// Whether a character of `token` is among the `offsets` that [`unmark`] gave.
pub(super) fn covers(offsets: &[usize], token: Range<usize>) -> bool {
    offsets.get(offsets.partition_point(|&at| at < token.start)).is_some_and(|at| token.contains(at))
}
