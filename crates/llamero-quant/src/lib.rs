//! Tensor element types and block formats, with plain scalar codecs.
//!
//! This crate is internal to llamero: its API may change in any release.

mod bytes;
pub mod codebooks;
mod dtype;
mod error;
mod formats;

pub use bytes::{ByteSource, SharedBytes};
pub use dtype::DType;
pub use error::Error;
