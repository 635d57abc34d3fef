//! Sequence state, batching, sampling and placement.
//!
//! This crate is internal to llamero: its API may change in any release.

mod cache;
mod engine;
mod error;
mod flight;
mod ledger;
mod options;
pub mod placement;
mod pooler;
pub mod reuse;
mod runner;
pub mod sampling;
pub mod serving;
pub mod speculation;
pub mod stages;
mod state;
mod writer;

pub use engine::{Chunk, Engine, Logits, MAX_GUESSES, check_prompt};
pub use error::{Error, FileProblem};
pub use ledger::{CHECKPOINT_SPREAD, SequenceId};
pub use options::Options;
pub use pooler::{Pooler, normalized};
pub use state::{Batching, SavedState};
pub use writer::{End, Style, Writer, Written};
