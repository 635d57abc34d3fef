//! Gemma 3: a norm on both sides of each layer, and a sliding window in five blocks of six.

use llamero_tensor::RopeStyle;

use crate::layers::{
    Attention, AttentionOptions, Block, Decoder, Embedding, FeedForward, Heads, Layer, Norm, Rope,
    sliding_windows,
};
use crate::loader::Loader;
use crate::{Error, Model};

/// The number whose root divides attention scores. GGUF does not store it: the 27B model, the only one that differs,
/// is known by its depth.
pub(crate) fn query_scalar(blocks: usize, width: usize, heads: usize, key_width: usize) -> usize {
    if blocks == 62 { width / heads } else { key_width }
}

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    let (embedding, heads) = (Embedding::load(loader)?.scaled(), Heads::of(loader, 0, None)?);
    let windows = sliding_windows(loader, 6)?;
    let scalar = query_scalar(windows.len(), embedding.width(), heads.queries, heads.state.key_width);
    let ropes = load_ropes(loader)?;
    Ok(Box::new(Decoder::load(loader, embedding, ropes, |loader, block| {
        let options = attention(windows[block], (scalar as f32).sqrt().recip());
        let feed_forward = load_feed_forward(loader, block)?;
        load_block(loader, block, options, feed_forward)
    })?))
}

/// For blocks that see everything, then for those with a window.
pub(super) fn load_ropes(loader: &mut Loader<'_>) -> Result<Vec<Rope>, Error> {
    Ok(vec![Rope::load(loader, 0, RopeStyle::Halves)?, Rope::load_local(loader)?])
}

pub(super) fn attention(window: Option<usize>, scale: f32) -> AttentionOptions {
    let rope = usize::from(window.is_some());
    AttentionOptions { rope, window, scale: Some(scale), normed: true, ..Default::default() }
}

pub(super) fn load_feed_forward(loader: &mut Loader<'_>, block: usize) -> Result<impl Layer + use<>, Error> {
    Ok(Norm::of_block(loader, block, "ffn_norm")?.then(FeedForward::load(loader, block, FeedForward::GEGLU)?))
}

pub(super) fn load_block(
    loader: &mut Loader<'_>,
    block: usize,
    attention: AttentionOptions,
    feed_forward: impl Layer + 'static,
) -> Result<Block, Error> {
    Ok(Block {
        before_mixer: Norm::of_block(loader, block, "attn_norm")?,
        mixer: Box::new(Attention::load(loader, block, attention)?),
        after_mixer: Some(Norm::of_block(loader, block, "post_attention_norm")?),
        feed_forward: Box::new(feed_forward.then(Norm::of_block(loader, block, "post_ffw_norm")?)),
    })
}
