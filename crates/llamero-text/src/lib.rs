//! Everything between text and token ids: tokenizers, chat templates and streamed replies.
//!
//! A [`Tokenizer`] and a [`ChatTemplate`] are built from GGUF metadata, which [`hub`] can also make
//! from a Hugging Face folder. A reply's tokens go through a [`StreamDecoder`], then a
//! [`StopMatcher`].
//!
//! This crate is internal to llamero: its API may change in any release.

mod chat;
mod encoding;
mod error;
pub mod hub;
mod keys;
mod pre_tokenizers;
mod stream;
mod tokenizer;

pub use chat::{ChatTemplate, Message};
pub use encoding::decode_text;
pub use error::{Error, Result};
pub use stream::{StopMatcher, StreamDecoder};
pub use tokenizer::{EncodeOptions, Tokenizer};
