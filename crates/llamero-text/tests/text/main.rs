//! The crate against other implementations' results, which `scripts/fixtures` records.
#![cfg(test)]

mod chat;
mod conversations;
mod fixtures;
mod folders;
mod gbnf;
mod grammar;
mod hub;
mod model;
mod nesting;
mod replies;
mod round_trip;
mod tokenizer;
mod unicode;
