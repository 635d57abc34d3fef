//! GGUF reading and writing, with bounds on everything.
//!
//! This crate is internal to llamero: its API may change in any release.

mod error;
mod metadata;
mod printable;
mod value;

pub use error::{Error, FileProblem, printable_path};
pub use metadata::Metadata;
pub use printable::printable;
pub use value::{Array, FromValue, Value};
