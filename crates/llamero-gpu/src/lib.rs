//! The GPU back ends: lowering a graph to a list of dispatches, the kernels, and an executor for each API.
//!
//! This crate is internal to llamero: its API may change in any release.

mod capabilities;
mod dispatch;
mod lower;
pub mod vulkan;
mod wgsl;

pub use capabilities::{CooperativeMatrix, Features, Limits};
