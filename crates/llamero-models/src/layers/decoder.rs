//! The frame that most families share: blocks that each add to one stream, between an embedding and a head.

use llamero_tensor::{Result, Tensor};

use super::{Embedding, Head, Layer, Mixer, Norm, Rope, Rotation};
use crate::loader::Loader;
use crate::{Error, Model, Pass, Spec};

pub(crate) struct Block {
    pub before_mixer: Norm,
    pub mixer: Box<dyn Mixer>,
    pub after_mixer: Option<Norm>,
    /// With its norms.
    pub feed_forward: Box<dyn Layer>,
}

impl Block {
    /// A block with an RMS norm before each half. `second_norm` names that of the feed-forward layer.
    pub fn load(
        loader: &mut Loader<'_>,
        block: usize,
        mixer: Box<dyn Mixer>,
        second_norm: &str,
        feed_forward: impl Layer + 'static,
    ) -> Result<Self, Error> {
        Ok(Self {
            before_mixer: Norm::of_block(loader, block, "attn_norm")?,
            mixer,
            after_mixer: None,
            feed_forward: Box::new(Norm::of_block(loader, block, second_norm)?.then(feed_forward)),
        })
    }

    /// The last block that is loaded keeps only the wanted tokens, since nothing after its mixer feeds the state.
    pub fn forward(
        &self,
        x: &Tensor,
        rotations: &[Rotation],
        pass: &mut Pass,
        is_last: bool,
    ) -> Result<Tensor> {
        let mut mixed = self.mixer.forward(&self.before_mixer.forward(x)?, rotations, &mut pass.state)?;
        if let Some(norm) = &self.after_mixer {
            mixed = norm.forward(&mixed)?;
        }
        let mut x = mixed.add(x)?;
        if is_last {
            x = x.get_rows(&pass.wanted)?;
        }
        self.feed_forward.forward(&x)?.add(&x)
    }
}

pub(crate) struct Decoder {
    pub spec: Spec,
    pub embedding: Embedding,
    pub ropes: Vec<Rope>,
    pub blocks: Vec<Block>,
    pub output_norm: Norm,
    pub head: Head,
}

impl Decoder {
    /// Loads each block with `load_block`, and then the head.
    pub fn load(
        loader: &mut Loader<'_>,
        embedding: Embedding,
        ropes: Vec<Rope>,
        mut load_block: impl FnMut(&mut Loader<'_>, usize) -> Result<Block, Error>,
    ) -> Result<Self, Error> {
        if loader.optional_setting("attention.causal")? == Some(false) {
            return Err(Error::Unsupported(format!(
                "{} with attention in both directions",
                loader.architecture
            )));
        }
        let blocks =
            loader.blocks()?.map(|block| load_block(loader, block)).collect::<Result<Vec<_>, _>>()?;
        let mut spec = embedding.spec(loader, blocks.iter().map(|block| block.mixer.state()).collect())?;
        spec.has_fixed_context |= ropes.iter().any(Rope::has_fixed_context);
        let load_norm = match blocks.first().map(|block| &block.before_mixer) {
            Some(Norm::Centred { .. }) => Norm::centred,
            _ => Norm::rms,
        };
        let output_norm = load_norm(loader, "output_norm", spec.width)?;
        Ok(Self { head: Head::load(loader, &embedding)?, spec, embedding, ropes, blocks, output_norm })
    }

    pub fn rotations(&self, pass: &Pass) -> Result<Vec<Rotation>> {
        self.ropes.iter().map(|rope| rope.at(&pass.positions)).collect()
    }

    /// The result of a pass, from the stream after the last block that is loaded.
    pub fn finish(&self, x: Tensor) -> Result<Tensor> {
        if self.spec.has_head() { self.output_norm.forward(&x) } else { Ok(x) }
    }
}

impl Model for Decoder {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        let rotations = self.rotations(pass)?;
        let mut x = pass.stream.clone().map_or_else(|| self.embedding.lookup(pass), Ok)?;
        for index in self.spec.blocks.clone() {
            x = self.blocks[index].forward(&x, &rotations, pass, index + 1 == self.spec.blocks.end)?;
        }
        self.finish(x)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.head.forward(hidden)
    }
}
