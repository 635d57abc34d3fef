//! Sequence state, batching, sampling and placement.
//!
//! This crate is internal to llamero: its API may change in any release.

mod cache;
mod engine;
mod error;
mod ledger;
mod options;
pub mod placement;
mod runner;
pub mod sampling;
pub mod speculation;
mod state;

pub use engine::{Chunk, Engine, Logits, MAX_GUESSES};
pub use error::{Error, FileProblem};
pub use ledger::{CHECKPOINT_SPREAD, SequenceId};
pub use options::Options;
pub use state::{Batching, SavedState};
