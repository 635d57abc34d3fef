//! A stack that suits a template's size.
//!
//! minijinja recurses without a limit over chains of operators and of `elif`, and over nested values.
//! Each level takes at least one token of the source. Only the tokens of a macro or of a recursive loop can add
//! to one value more than once, since what a namespace holds is checked.

use std::{panic, thread};

use minijinja::machinery::{Span, Token};

use crate::{Error, Result};

const MAX_TOKENS: usize = 1 << 15;
/// Compiling one expression takes quadratic time.
const MAX_TAG_TOKENS: usize = 1 << 12;
/// For the recursion that has a limit of its own, such as that of macros.
const BASE_BYTES: usize = 4 << 20;
const BYTES_PER_TOKEN: usize = 2 << 10;
/// A list around a value takes two tokens.
const BYTES_PER_WRAP: usize = 2 * BYTES_PER_TOKEN;
/// The levels that recursion may add to a value. A template that could add more is allowed less recursion.
const MAX_WRAPS: usize = 1 << 15;
/// minijinja's own limit, and the least that a macro's call counts toward it. A loop counts as one.
const MAX_FRAMES: usize = 500;
const FRAMES_PER_CALL: usize = 6;

/// A size of stack. It is address space: only the pages in use take memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stack {
    bytes: usize,
    /// The limit on recursion under which it suffices.
    pub frames: usize,
}

impl Stack {
    pub fn for_tokens(tokens: &[(Token<'_>, Span)]) -> Result<Self> {
        let mut tags = tokens.split(|(token, _)| matches!(token, Token::BlockEnd | Token::VariableEnd));
        if tokens.len() > MAX_TOKENS || tags.any(|tag| tag.len() > MAX_TAG_TOKENS) {
            return Err(Error::Template(format!(
                "it is too long: the limits are {MAX_TOKENS} tokens in all and {MAX_TAG_TOKENS} in one tag"
            )));
        }
        let per_frame = wraps_per_frame(tokens);
        let frames = MAX_FRAMES.min(MAX_WRAPS / per_frame.max(1));
        let bytes = BASE_BYTES + tokens.len() * BYTES_PER_TOKEN + frames * per_frame * BYTES_PER_WRAP;
        Ok(Self { bytes, frames })
    }

    pub fn run<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| {
            let worker =
                thread::Builder::new().stack_size(self.bytes).spawn_scoped(scope, work).map_err(|cause| {
                    Error::Template(format!(
                        "cannot start a thread with {} MiB of stack: {cause}",
                        self.bytes >> 20
                    ))
                })?;
            worker.join().unwrap_or_else(|bug| panic::resume_unwind(bug))
        })
    }
}

/// The most levels that one frame of recursion could add to a value.
fn wraps_per_frame(tokens: &[(Token<'_>, Span)]) -> usize {
    use Token::{BlockEnd, BlockStart, BraceOpen, BracketOpen, Comma, Ident, Mul, ParenOpen, Pipe, Plus};
    // For each open body: the wraps before it, and the frames that entering it again takes, if it can be.
    let mut open: Vec<(usize, Option<usize>)> = Vec::new();
    let (mut wraps, mut most) = (0, 0);
    for part in tokens.split_inclusive(|(token, _)| matches!(token, BlockStart | BlockEnd)) {
        match part {
            [(Ident("macro" | "call"), _), ..] => open.push((wraps, Some(FRAMES_PER_CALL))),
            [(Ident("for"), _), .., (Ident("recursive"), _), _] => open.push((wraps, Some(1))),
            [(Ident("for"), _), ..] => open.push((wraps, None)),
            [(Ident("endmacro" | "endcall" | "endfor"), _), ..] => {
                if let Some((before, Some(frames))) = open.pop() {
                    most = most.max((wraps - before).div_ceil(frames));
                }
            }
            _ => {}
        }
        let can_wrap = |(token, _): &&(Token<'_>, Span)| {
            matches!(token, BraceOpen | BracketOpen | ParenOpen | Comma | Pipe | Plus | Mul)
        };
        wraps += part.iter().filter(can_wrap).count();
    }
    most
}
