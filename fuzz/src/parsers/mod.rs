//! For each parser, `check` runs an input through it and what follows it, and `seeds` are inputs that it accepts.

#[cfg(feature = "llamero")]
pub mod arguments;
pub mod config;
pub mod gbnf;
pub mod gguf;
pub mod http;
pub mod reply;
pub mod state;
pub mod template;
pub mod tokenizer;
