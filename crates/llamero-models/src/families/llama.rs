//! Llama 1 to 3, Mistral, SmolLM and their many fine-tunes.

use llamero_tensor::{Result, RopeStyle, Tensor, Unary};

use crate::layers::{Attention, Embedding, FeedForward, Heads, RmsNorm, Rope};
use crate::loader::Loader;
use crate::{Error, Model, Pass, Spec, StateShape};

struct Block {
    attention_norm: RmsNorm,
    attention: Attention,
    feed_forward_norm: RmsNorm,
    feed_forward: FeedForward,
}

struct Llama {
    spec: Spec,
    embedding: Embedding,
    blocks: Vec<Block>,
    rope: Rope,
    output_norm: RmsNorm,
}

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    if loader.optional_setting::<usize>("expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(Error::Unsupported("a llama model with experts".to_owned()));
    }
    let width = loader.setting("embedding_length")?;
    let heads = Heads::per_layer(loader, width)?;
    loader.refuse_blocks_from(heads.len())?;
    let hidden = loader.per_layer("feed_forward_length", None)?;

    let embedding = Embedding::load(loader, width)?;
    let mut blocks = Vec::new();
    for (layer, (&heads, hidden)) in heads.iter().zip(hidden).enumerate() {
        let prefix = format!("blk.{layer}");
        blocks.push(Block {
            attention_norm: RmsNorm::load(loader, &format!("{prefix}.attn_norm"), width)?,
            attention: Attention::load(loader, layer, width, heads)?,
            feed_forward_norm: RmsNorm::load(loader, &format!("{prefix}.ffn_norm"), width)?,
            feed_forward: FeedForward::load(loader, &prefix, width, hidden, Unary::Silu)?,
        });
    }
    let spec = Spec {
        vocabulary: embedding.vocabulary(),
        width,
        has_fixed_context: false,
        is_causal: true,
        pooling: None,
        trained_context: loader.context_length()?,
        layers: heads.iter().map(|heads| StateShape::Attention(heads.state)).collect(),
    };
    let rope = Rope::load(loader, heads[0].state.key_width, RopeStyle::Adjacent)?;
    let output_norm = RmsNorm::load(loader, "output_norm", width)?;
    Ok(Box::new(Llama { spec, embedding, blocks, rope, output_norm }))
}

impl Model for Llama {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        let rotation = self.rope.at(&pass.positions)?;
        let mut x = self.embedding.lookup(&pass.tokens)?;
        for (layer, block) in self.blocks.iter().enumerate() {
            x = block.attention.forward(&block.attention_norm.forward(&x)?, &rotation, pass)?.add(&x)?;
            if layer + 1 == self.blocks.len() {
                // Nothing after the last attention feeds the state.
                x = x.get_rows(&pass.wanted)?;
            }
            x = block.feed_forward.forward(&block.feed_forward_norm.forward(&x)?)?.add(&x)?;
        }
        self.output_norm.forward(&x)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.embedding.logits(hidden)
    }
}
