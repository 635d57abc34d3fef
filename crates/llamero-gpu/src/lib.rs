//! The GPU back ends: lowering a graph to a list of dispatches, the kernels, and an executor for each API.
//!
//! This crate is internal to llamero: its API may change in any release.

mod allowance;
mod backend;
mod cache_file;
mod capabilities;
mod chunks;
mod codebooks;
mod cuda;
mod device;
mod dispatch;
mod lower;
#[cfg(any(target_os = "macos", feature = "wgpu"))]
mod metal;
mod moves;
mod template;
mod verdicts;
mod vulkan;
mod wgsl;

pub use backend::{Options, STAGING_BYTES, open};
pub use capabilities::{CooperativeMatrix, Features, Limits};
pub use device::{Api, DeviceClass, DeviceInfo, Heap};
