//! The crate against other implementations' results, which `scripts/fixtures` records.
#![cfg(test)]

mod chat;
mod fixtures;
mod folders;
mod hub;
mod nesting;
mod tokenizer;
mod unicode;
