//! The public API and the binary, from a model file to a reply.

#![allow(clippy::unwrap_used, clippy::panic)]

mod api;
mod bench;
mod command;
mod convert;
mod devices;
mod families;
mod hub;
mod mistakes;
mod names;
mod offload;
mod placement;
mod real;
mod run;
#[cfg(unix)]
mod signals;
mod speculation;
mod state;
mod tiny;
mod tools;
