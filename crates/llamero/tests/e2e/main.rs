//! The public API and the binary, from a model file to a reply.

#![allow(clippy::unwrap_used, clippy::panic)]

mod api;
mod bench;
#[cfg(unix)]
mod chat;
mod command;
mod convert;
#[cfg(target_os = "linux")]
mod cuda;
mod devices;
#[cfg(unix)]
mod failures;
mod families;
mod fingerprints;
mod hub;
#[cfg(target_os = "linux")]
mod limits;
mod mistakes;
mod names;
mod offload;
mod pitfalls;
mod placement;
mod real;
mod run;
mod serve;
mod service;
#[cfg(unix)]
mod signals;
mod snapshot;
mod speculation;
mod stages;
mod state;
mod terminal;
mod text_files;
mod tiny;
mod tools;
