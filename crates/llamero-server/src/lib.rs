//! The HTTP APIs of OpenAI, Anthropic and llama.cpp, and the chat page.
//!
//! This crate is internal to llamero: its API may change in any release.
//!
//! A request passes the guards in `http`. Its file in `api` translates it to a `Completion`, which becomes jobs for the
//! engine's thread, and translates their events back.

mod api;
mod app;
mod completion;
mod config;
mod error;
mod http;
mod jobs;
mod metrics;
mod model;
mod models;
mod page;
mod settings;

pub use config::{Config, Limits};
pub use http::{router, serve};
pub use model::{Description, Loaded};
pub use models::Catalog;
