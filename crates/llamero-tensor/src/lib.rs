//! Tensors, graphs, buffers, batched transfers, the scheduler and the back-end traits.
//!
//! This crate is internal to llamero. Programs use it through `llamero::tensor`.
//!
//! Work goes through four stages: ops on [`Tensor`]s describe it, a [`Graph`] flattens it, a [`Scheduler`]
//! places it and plans its memory, and the resulting [`Plan`] runs it any number of times.

mod adapter;
pub mod backend;
mod buffer;
pub mod conformance;
mod context;
mod error;
pub mod fusion;
mod graph;
mod host;
mod layout;
pub mod mock;
mod op;
mod ops;
mod reference;
mod schedule;
mod tensor;
mod transfer;
mod view;

pub use backend::{Backend, Device, DeviceKind};
pub use buffer::{Buffer, BufferType, Location, Usage};
pub use context::Context;
pub use error::{Error, ErrorKind, Result};
pub use graph::Graph;
pub use half::{bf16, f16};
pub use llamero_quant::{DType, SharedBytes};
pub use op::*;
pub use ops::{DeltaInputs, PageTable, Scoring, SlotTable};
pub use reference::Reference;
pub use schedule::{GraphAllocator, Plan, Scheduler, Split};
pub use tensor::Tensor;
pub use transfer::{Element, RangeCopy, Strided, Transfer, copy_n, copy_ranges, get_n, set_n};
