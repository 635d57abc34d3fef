//! The engine and its saved states, on a tiny model.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../common/mod.rs"]
mod common;
mod failures;
mod files;
mod format;
mod hidden;
mod hybrids;
mod killed;
mod layouts;
mod placement;
mod random;
mod serving;
mod steps;
mod support;
mod transfers;
mod writer;
