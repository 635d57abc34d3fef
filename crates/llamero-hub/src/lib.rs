//! Fetches models from the Hugging Face hub into the cache that Python's `huggingface_hub` uses.
//!
//! This crate is internal to llamero, and its API may change in any release.
//!
//! It is written on `ureq` because the blocking `hf-hub` 0.4 verifies no checksum, has no offline mode
//! and lists files without their sizes or hashes. Those are most of the job.
//!
//! ```no_run
//! let hub = llamero_hub::Hub::from_env()?;
//! let folder = hub.fetch("HuggingFaceTB/SmolLM2-135M-Instruct", None, &mut |_progress| {})?;
//! # Ok::<(), llamero_hub::Error>(())
//! ```

mod cache;
mod cached;
mod download;
mod error;
mod fetch;
mod gguf_name;
mod http;
mod listing;
mod record;
mod select;
mod settings;
mod spec;

pub use cached::Cached;
pub use download::Progress;
pub use error::{Error, Result};
pub use settings::Hub;
