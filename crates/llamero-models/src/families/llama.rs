//! Llama 1 to 3, Mistral, Mixtral, Ministral 3, SmolLM and their many fine-tunes.

use llamero_tensor::RopeStyle;

use crate::layers::{Attention, AttentionOptions, Block, Decoder, Embedding, Experts, FeedForward, Rope};
use crate::loader::Loader;
use crate::{Error, Model};

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    load_variant(loader, RopeStyle::Adjacent, AttentionOptions::default())
}

/// A model that differs from Llama only in its attention.
pub(super) fn load_variant(
    loader: &mut Loader<'_>,
    style: RopeStyle,
    attention: AttentionOptions,
) -> Result<Box<dyn Model>, Error> {
    let embedding = Embedding::load(loader)?;
    let rope = Rope::load(loader, 0, style)?.with_temperatures(loader)?;
    let scale = loader.optional_number("attention.scale")?.filter(|&scale| scale > 0.0);
    Ok(Box::new(Decoder::load(loader, embedding, vec![rope], |loader, block| {
        let attention = Box::new(Attention::load(loader, block, AttentionOptions { scale, ..attention })?);
        if Experts::count(loader)? > 0 {
            let experts = Experts::load(loader, block, FeedForward::SWIGLU)?;
            Block::load(loader, block, attention, "ffn_norm", experts)
        } else {
            let feed_forward = FeedForward::load(loader, block, FeedForward::SWIGLU)?;
            Block::load(loader, block, attention, "ffn_norm", feed_forward)
        }
    })?))
}
