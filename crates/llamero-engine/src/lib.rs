//! Sequence state, batching and sampling for llamero.
