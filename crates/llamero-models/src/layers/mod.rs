//! The layers that families are built from.

mod attention;
mod dense;
mod rope;

pub(crate) use attention::{Attention, Heads};
pub(crate) use dense::{Embedding, FeedForward, Linear, RmsNorm};
pub(crate) use rope::{Rope, Rotation};
