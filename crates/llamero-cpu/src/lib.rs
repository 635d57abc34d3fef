//! The CPU back end: SIMD primitives, kernels, weight packing and the thread pool.
//!
//! This crate is internal to llamero: its API may change in any release.
//!
//! Kernels are safe code, written once over the `Simd` trait. For one instruction set, a result's bits depend only
//! on its own operands: never on the thread count, the batch around it or whether the weights are kept packed.

mod arena;
mod attention;
mod backend;
mod convert;
mod isa;
mod limits;
mod matmul;
mod ops;
mod pool;
mod profile;
mod program;
mod recurrent;
mod scratch;
mod simd;

pub use backend::{Cpu, CpuOptions};
pub use isa::Isa;
pub use limits::Limits;
pub use profile::OpTime;
