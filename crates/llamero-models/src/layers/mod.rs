//! The layers that families are built from.

mod attention;
mod decoder;
mod delta_net;
mod embedding;
mod feed_forward;
mod heads;
mod linear;
mod norm;
mod rope;

use llamero_tensor::{Error, ErrorKind, Result, Tensor};

pub(crate) use self::attention::{Attention, AttentionOptions};
pub(crate) use self::decoder::{Block, Decoder};
pub(crate) use self::delta_net::DeltaNet;
pub(crate) use self::embedding::{Embedding, Head};
pub(crate) use self::feed_forward::{Experts, FeedForward};
pub(crate) use self::heads::{Heads, sliding_windows};
pub(crate) use self::linear::Linear;
pub(crate) use self::norm::Norm;
pub(crate) use self::rope::{Rope, Rotation};
use crate::{LayerState, StateShape};

/// A layer that treats each token alone.
pub(crate) trait Layer: Send + Sync {
    fn forward(&self, x: &Tensor) -> Result<Tensor>;

    fn then(self, next: impl Layer) -> impl Layer
    where
        Self: Sized,
    {
        move |x: &Tensor| next.forward(&self.forward(x)?)
    }
}

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Layer for F {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self(x)
    }
}

/// A layer through which a token learns of others.
pub(crate) trait Mixer: Send + Sync {
    fn state(&self) -> StateShape;

    /// `rotations` has one for each [`Rope`] of the model, and `state` one for each block.
    fn forward(&self, x: &Tensor, rotations: &[Rotation], state: &mut [LayerState]) -> Result<Tensor>;
}

fn wrong_state(block: usize) -> Error {
    Error::new(ErrorKind::Invalid, format!("block {block} was not given the kind of state that it declares"))
}

/// Sees the `[values, tokens]` of `x` as `[width, heads, tokens]`, without a copy.
pub(crate) fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let ([values, tokens, ..], [value, token, ..]) = (x.shape(), x.strides());
    x.view(&[values / heads, heads, tokens], &[values / heads * value, token], 0)
}

/// The inverse of [`split_heads`], for a contiguous tensor.
fn join_heads(x: &Tensor) -> Result<Tensor> {
    let [width, heads, tokens, _] = x.shape();
    x.reshape(&[width * heads, tokens])
}

/// Cuts each row of `x` into parts of these lengths.
fn split_rows<const N: usize>(x: &Tensor, lengths: [usize; N]) -> Result<[Tensor; N]> {
    let (mut parts, mut start) = (lengths.map(|_| x.clone()), 0);
    for (part, len) in parts.iter_mut().zip(lengths) {
        *part = x.slice(0, start..start + len)?;
        start += len;
    }
    Ok(parts)
}
