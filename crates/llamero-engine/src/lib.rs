//! Sequence state, batching and sampling for llamero.

pub mod sampling;
