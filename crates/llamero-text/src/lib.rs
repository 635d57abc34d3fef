//! Everything between text and token ids: tokenizers, chat templates, grammars and streamed replies.
//!
//! A [`Tokenizer`] and a [`ChatTemplate`] are built from GGUF metadata, which [`hub`] can also make
//! from a Hugging Face folder. A reply's tokens go through a [`StreamDecoder`], then a
//! [`StopMatcher`].
//!
//! For tools and reasoning, [`ChatTemplate::prepare`] turns a [`Conversation`] into a prompt, a
//! [`ReplyParser`] that takes the decoder's place, and a [`Constraint`]. [`Grammars`] compiles that into a
//! [`Matcher`], which says what may be sampled.
//!
//! This crate is internal to llamero: its API may change in any release.

mod chat;
mod encoding;
mod error;
mod grammar;
pub mod hub;
mod keys;
mod pre_tokenizers;
mod reply;
mod stream;
mod tokenizer;

pub use chat::{ChatTemplate, Conversation, Message, Prepared, ToolChoice};
pub use encoding::decode_text;
pub use error::{Error, Result};
pub use grammar::{Constraint, GrammarCache, Grammars, Matcher};
pub use reply::{ReplyEvent, ReplyParser};
pub use stream::{StopMatcher, StreamDecoder};
pub use tokenizer::{EncodeOptions, Tokenizer};
