//! Tensor element types and block formats, with plain scalar codecs.
//!
//! This crate is internal to llamero: its API may change in any release.

mod bytes;

pub use bytes::{ByteSource, SharedBytes};
