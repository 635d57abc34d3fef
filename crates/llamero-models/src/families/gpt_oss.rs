//! gpt-oss: attention with sinks, a short window in every other block, and experts with biases.

use llamero_tensor::{Result, RopeStyle, Tensor, Unary};

use crate::layers::{Attention, AttentionOptions, Block, Decoder, Embedding, Experts, Rope, sliding_windows};
use crate::loader::Loader;
use crate::{Error, Model};

/// GGUF does not store it.
pub(crate) const ACTIVATION_LIMIT: f32 = 7.0;

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    let (embedding, windows) = (Embedding::load(loader)?, sliding_windows(loader, 2)?);
    // The released models were trained with YaRN's ramp unrounded, which their GGUF files do not record.
    let rope = Rope::load_with(loader, 0, RopeStyle::Halves, false)?;
    Ok(Box::new(Decoder::load(loader, embedding, vec![rope], |loader, block| {
        let options = AttentionOptions { window: windows[block], sinks: true, ..Default::default() };
        let attention = Box::new(Attention::load(loader, block, options)?);
        let experts = Experts::load(loader, block, activation)?;
        Block::load(loader, block, attention, "post_attention_norm", experts)
    })?))
}

fn activation(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    let up = up.clamp(-ACTIVATION_LIMIT, ACTIVATION_LIMIT)?.unary(Unary::Affine { scale: 1.0, bias: 1.0 })?;
    gate.clamp(f32::MIN, ACTIVATION_LIMIT)?.gated(Unary::GeluQuick, &up)
}
