//! A stack that suits a template's size.
//!
//! minijinja recurses without a limit over chains of operators and of `elif`, and over nested values.
//! Outside loops and recursion, each level takes at least one token of the source.

use std::{panic, thread};

use minijinja::machinery::{Span, Token};

use crate::{Error, Result};

const MAX_TOKENS: usize = 1 << 15;
/// Compiling one expression takes quadratic time.
const MAX_TAG_TOKENS: usize = 1 << 12;
/// For the recursion that has a limit of its own, such as that of macros.
const BASE_BYTES: usize = 4 << 20;
const BYTES_PER_TOKEN: usize = 2 << 10;

/// A size of stack. It is address space: only the pages in use take memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stack(usize);

impl Stack {
    pub fn for_tokens(tokens: &[(Token<'_>, Span)]) -> Result<Self> {
        let mut tags = tokens.split(|(token, _)| matches!(token, Token::BlockEnd | Token::VariableEnd));
        if tokens.len() > MAX_TOKENS || tags.any(|tag| tag.len() > MAX_TAG_TOKENS) {
            return Err(Error::Template(format!(
                "it is too long: the limits are {MAX_TOKENS} tokens in all and {MAX_TAG_TOKENS} in one tag"
            )));
        }
        Ok(Self(BASE_BYTES + tokens.len() * BYTES_PER_TOKEN))
    }

    pub fn run<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| {
            let worker =
                thread::Builder::new().stack_size(self.0).spawn_scoped(scope, work).map_err(|cause| {
                    Error::Template(format!(
                        "cannot start a thread with {} MiB of stack: {cause}",
                        self.0 >> 20
                    ))
                })?;
            worker.join().unwrap_or_else(|bug| panic::resume_unwind(bug))
        })
    }
}
