//! Qwen 3.5 and its successors, dense or with experts: most blocks have a gated delta net in place of attention.

use llamero_tensor::{RopeStyle, Tensor, Unary};

use crate::layers::{
    Attention, AttentionOptions, Block, Decoder, DeltaNet, Embedding, Experts, FeedForward, Layer, Linear,
    Mixer, Rope,
};
use crate::loader::Loader;
use crate::{Error, Model};

const SECOND_NORM: &str = "post_attention_norm";

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    let is_recurrent = |loader: &Loader<'_>, block| loader.has(&format!("blk.{block}.ssm_a"));
    let embedding = Embedding::load(loader)?;
    // RoPE's sections tell the axes of an image apart. In text they share one position.
    let attending = loader.blocks()?.find(|&block| !is_recurrent(loader, block));
    let ropes =
        Vec::from_iter(attending.map(|block| Rope::load(loader, block, RopeStyle::Halves)).transpose()?);

    Ok(Box::new(Decoder::load(loader, embedding, ropes, |loader, block| {
        let mixer: Box<dyn Mixer> = if is_recurrent(loader, block) {
            Box::new(DeltaNet::load(loader, block)?)
        } else {
            let options = AttentionOptions { normed: true, gated: true, ..Default::default() };
            Box::new(Attention::load(loader, block, options)?)
        };
        if Experts::count(loader)? > 0 {
            let experts = load_experts(loader, block)?;
            Block::load(loader, block, mixer, SECOND_NORM, experts)
        } else {
            let feed_forward = FeedForward::load(loader, block, FeedForward::SWIGLU)?;
            Block::load(loader, block, mixer, SECOND_NORM, feed_forward)
        }
    })?))
}

/// The routed experts, and one that every token uses as far as its gate says.
fn load_experts(loader: &mut Loader<'_>, block: usize) -> Result<impl Layer + use<>, Error> {
    let routed = Experts::load(loader, block, FeedForward::SWIGLU)?;
    let hidden = loader.row_len(&format!("blk.{block}.ffn_down_shexp.weight"))?;
    let shared = FeedForward::load_named(loader, block, "_shexp", &[hidden], FeedForward::SWIGLU)?;
    let gate = Linear::load(
        loader,
        &format!("blk.{block}.ffn_gate_inp_shexp"),
        loader.count("embedding_length")?,
        1,
    )?;
    Ok(move |x: &Tensor| {
        let share = gate.forward(x)?.unary(Unary::Sigmoid)?;
        shared.forward(x)?.mul(&share)?.add(&routed.forward(x)?)
    })
}
