//! Model families: shared layers, and one short file for each family.
//!
//! This crate is internal to llamero: its API may change in any release. It describes a forward pass as tensor
//! ops and never sees a back end.

pub mod checkpoint;
mod error;
mod families;
mod layers;
mod loader;
mod model;

pub use error::Error;
pub use families::load;
pub use loader::{Part, Weight};
pub use model::{
    AttentionShape, AttentionState, LayerState, Model, Pass, Pooling, RecurrentShape, RecurrentState, Spec,
    StateShape,
};
