//! The tensor library, tested through its public API.

#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod adapter;
mod allocator;
mod batches;
mod buffers;
mod mock;
mod random_batches;
mod random_graphs;
mod recurrent;
mod scheduler;
mod support;
mod threads;
mod transfers;
mod versions;
mod views;
