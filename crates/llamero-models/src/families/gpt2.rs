//! GPT-2: learned positions, centred norms and no gate.

use llamero_tensor::Unary;

use crate::layers::{Attention, AttentionOptions, Block, Decoder, Embedding, FeedForward, Layer, Norm};
use crate::loader::Loader;
use crate::{Error, Model};

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    let embedding = Embedding::load(loader)?.with_positions(loader)?;
    let width = embedding.width();
    Ok(Box::new(Decoder::load(loader, embedding, Vec::new(), |loader, block| {
        let second_norm = Norm::centred(loader, &format!("blk.{block}.ffn_norm"), width)?;
        Ok(Block {
            before_mixer: Norm::centred(loader, &format!("blk.{block}.attn_norm"), width)?,
            mixer: Box::new(Attention::load(loader, block, AttentionOptions::default())?),
            after_mixer: None,
            feed_forward: Box::new(second_norm.then(FeedForward::load_ungated(loader, block, Unary::Gelu)?)),
        })
    })?))
}
