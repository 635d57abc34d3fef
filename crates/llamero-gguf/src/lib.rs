//! GGUF reading and writing, with bounds on everything.
//!
//! A GGUF file is a header (metadata, then a table of tensors) followed by the tensors' data.
//! [`Gguf`] reads one, or a model split over several; [`Writer`] and [`write()`] make one.
//!
//! This crate is internal to llamero: its API may change in any release.

mod error;
mod file;
mod header;
mod metadata;
mod printable;
mod read;
mod sys;
mod tensor;
mod value;
mod wire;
mod write;

pub use error::{Error, FileProblem};
pub use file::{FileRange, diagnose_download};
pub use metadata::Metadata;
pub use printable::{printable, printable_path};
pub use read::Gguf;
pub use tensor::TensorInfo;
pub use value::{Array, FromValue, Value};
pub use write::{Writer, write};
