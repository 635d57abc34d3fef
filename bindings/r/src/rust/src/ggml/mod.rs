//! ggmlR's low-level API over [`llamero::tensor`]. Each module's `call` holds the routines of one R file.

mod attention;
pub mod backends;
pub mod buffers;
pub mod contexts;
pub mod data;
pub mod devices;
pub mod gguf;
pub mod graphs;
mod node;
pub mod ops;
pub mod schedulers;
pub mod tensors;
pub mod types;
