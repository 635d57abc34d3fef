//! BERT, for embeddings: every token sees all the others, and each norm follows its sum.

use llamero_tensor::{ErrorKind, Result, Tensor, Unary};

use crate::layers::{Attention, AttentionOptions, Embedding, FeedForward, Layer, Mixer, Norm};
use crate::loader::Loader;
use crate::{Error, Model, Pass, Spec};

struct Block {
    attention: Attention,
    attention_norm: Norm,
    feed_forward: Box<dyn Layer>,
    feed_forward_norm: Norm,
}

struct Bert {
    spec: Spec,
    embedding: Embedding,
    /// The vector of the first segment, which all text is taken to be in.
    segment: Option<Tensor>,
    embedding_norm: Norm,
    blocks: Vec<Block>,
}

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    const SEGMENTS: &str = "token_types.weight";
    let embedding = Embedding::load(loader)?.with_positions(loader)?;
    let width = embedding.width();
    let segments = loader.rows(SEGMENTS).ok();
    let first_segment = |rows| loader.floats(SEGMENTS, &[width, rows])?.slice(1, 0..1).map_err(Error::from);
    let segment = segments.map(first_segment).transpose()?;
    let embedding_norm = Norm::centred(loader, "token_embd_norm", width)?;
    let mut blocks = Vec::new();
    for block in loader.blocks()? {
        blocks.push(Block {
            attention: Attention::load(loader, block, AttentionOptions::default())?,
            attention_norm: Norm::centred(loader, &format!("blk.{block}.attn_output_norm"), width)?,
            feed_forward: Box::new(FeedForward::load_ungated(loader, block, Unary::GeluErf)?),
            feed_forward_norm: Norm::centred(loader, &format!("blk.{block}.layer_output_norm"), width)?,
        });
    }
    let mut spec = embedding.spec(loader, blocks.iter().map(|block| block.attention.state()).collect())?;
    spec.is_causal = loader.optional_setting("attention.causal")?.unwrap_or(false);
    Ok(Box::new(Bert { spec, embedding, segment, embedding_norm, blocks }))
}

impl Model for Bert {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        let mut x = self.embedding.lookup(pass)?;
        if let Some(segment) = &self.segment {
            x = x.add(segment)?;
        }
        x = self.embedding_norm.forward(&x)?;
        for block in &self.blocks {
            x = block.attention_norm.forward(&block.attention.forward(&x, &[], &mut pass.state)?.add(&x)?)?;
            x = block.feed_forward_norm.forward(&block.feed_forward.forward(&x)?.add(&x)?)?;
        }
        x.get_rows(&pass.wanted)
    }

    fn logits(&self, _: &Tensor) -> Result<Tensor> {
        Err(llamero_tensor::Error::new(
            ErrorKind::Invalid,
            "a bert model gives embeddings, and cannot predict tokens",
        ))
    }
}
