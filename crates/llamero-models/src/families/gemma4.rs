//! Gemma 4. It adds to Gemma 3 wider heads in the blocks without a window, and, depending on its size, experts,
//! an embedding for each block, and late blocks that attend to the state of earlier ones.

use llamero_tensor::{Result, Tensor, Unary};

use super::gemma3;
use crate::layers::{
    AttentionOptions, Decoder, Embedding, Experts, FeedForward, Layer, Linear, Norm, sliding_windows,
    split_heads,
};
use crate::loader::{Loader, Part};
use crate::{Error, Model, Pass, Spec};

struct Gemma4 {
    decoder: Decoder,
    block_inputs: Option<BlockInputs>,
    output_scales: Vec<f32>,
}

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Model>, Error> {
    let input_width = loader.optional_setting("embedding_length_per_layer_input")?.filter(|&width| width > 0);
    // Each stage makes its blocks' inputs from the tokens.
    loader.embeds |= input_width.is_some();
    let (embedding, windows) = (Embedding::load(loader)?.scaled(), sliding_windows(loader, 6)?);
    let borrowing: usize = loader.optional_setting("attention.shared_kv_layers")?.unwrap_or(0);
    let owners = &windows[..windows.len().saturating_sub(borrowing)];
    let block_inputs = input_width.map(|width| BlockInputs::load(loader, &embedding, width)).transpose()?;

    let (ropes, mut output_scales) = (gemma3::load_ropes(loader)?, Vec::new());
    let decoder = Decoder::load(loader, embedding, ropes, |loader, block| {
        let last_alike = owners.iter().rposition(|&window| window == windows[block]);
        let orphan = || Error::Settings(format!("no earlier block keeps the state that block {block} needs"));
        let lender = (block >= owners.len()).then(|| last_alike.ok_or_else(orphan)).transpose()?;
        if lender.is_some() {
            for unused in ["attn_k", "attn_v"] {
                loader.pass_over(&format!("blk.{block}.{unused}"));
            }
        }
        let options =
            AttentionOptions { normed_values: true, lender, ..gemma3::attention(windows[block], 1.0) };

        let scale = format!("blk.{block}.layer_output_scale.weight");
        output_scales.push(if loader.has(&scale) { loader.values(&scale, &[1])?[0] } else { 1.0 });
        let dense = gemma3::load_feed_forward(loader, block)?;
        if loader.has(&format!("blk.{block}.ffn_gate_inp.weight")) {
            let both = beside_experts(loader, block, dense)?;
            gemma3::load_block(loader, block, options, both)
        } else {
            gemma3::load_block(loader, block, options, dense)
        }
    })?;
    Ok(Box::new(Gemma4 { decoder, block_inputs, output_scales }))
}

/// The sum of `dense` and the block's experts, each with norms of its own.
fn beside_experts<L: Layer>(
    loader: &mut Loader<'_>,
    block: usize,
    dense: L,
) -> Result<impl Layer + use<L>, Error> {
    let (width, name) = (loader.count("embedding_length")?, format!("blk.{block}.ffn_gate_inp"));
    let mut gains = loader.values(&format!("{name}.scale"), &[width])?;
    gains.iter_mut().for_each(|gain| *gain /= (width as f32).sqrt());
    let gains = loader.constant(&format!("{name}.scale"), &[width], &gains)?;
    let scores =
        Linear::load_bare(loader, Part::Block(block), &name, &[width, loader.count("expert_count")?])?;
    let router = Norm::rms_with(loader, Some(gains))?.then(scores);

    let experts = Experts::load_behind(loader, block, FeedForward::GEGLU, router)?;
    let dense = dense.then(Norm::of_block(loader, block, "post_ffw_norm_1")?);
    let before = Norm::of_block(loader, block, "pre_ffw_norm_2")?;
    let after = Norm::of_block(loader, block, "post_ffw_norm_2")?;
    Ok(move |x: &Tensor| dense.forward(x)?.add(&after.forward(&experts.route(x, &before.forward(x)?)?)?))
}

/// A short vector for each token and block, which the block gates into the stream at its end.
struct BlockInputs {
    table: Tensor,
    projection: Linear,
    norm: Norm,
    /// Each block's gate, and its way back to the stream.
    blocks: Vec<(Linear, Box<dyn Layer>)>,
}

impl BlockInputs {
    fn load(loader: &mut Loader<'_>, embedding: &Embedding, narrow: usize) -> Result<Self, Error> {
        let (width, all) = (embedding.width(), narrow.saturating_mul(loader.blocks()?.len()));
        let table =
            loader.matrix(Part::Input, "per_layer_token_embd.weight", &[all, embedding.vocabulary()])?;
        let projection = Linear::load(loader, "per_layer_model_proj", width, all)?;
        let norm = Norm::rms(loader, "per_layer_proj_norm", narrow)?;
        let mut blocks = Vec::new();
        for block in loader.blocks()? {
            let gate = Linear::load(loader, &format!("blk.{block}.inp_gate"), width, narrow)?;
            let back = Linear::load(loader, &format!("blk.{block}.proj"), narrow, width)?;
            blocks.push((gate, Box::new(back.then(Norm::of_block(loader, block, "post_norm")?)) as _));
        }
        Ok(Self { table, projection, norm, blocks })
    }

    /// `[narrow, blocks, tokens]`
    fn lookup(&self, tokens: &Tensor, embedded: &Tensor) -> Result<Tensor> {
        let projected =
            self.projection.forward(embedded)?.scale((embedded.shape()[0] as f32).sqrt().recip())?;
        let projected = self.norm.forward(&split_heads(&projected, self.blocks.len())?)?;
        let own = split_heads(&self.table.get_rows(tokens)?, self.blocks.len())?;
        own.scale((own.shape()[0] as f32).sqrt())?.add(&projected)?.scale(std::f32::consts::FRAC_1_SQRT_2)
    }
}

impl Model for Gemma4 {
    fn spec(&self) -> &Spec {
        &self.decoder.spec
    }

    fn hidden(&self, pass: &mut Pass) -> Result<Tensor> {
        let Decoder { spec, embedding, blocks, .. } = &self.decoder;
        let rotations = self.decoder.rotations(pass)?;
        let embedded = embedding.lookup(pass)?;
        let inputs =
            self.block_inputs.as_ref().map(|inputs| inputs.lookup(&pass.tokens, &embedded)).transpose()?;
        let mut x = pass.stream.clone().unwrap_or(embedded);
        for index in spec.blocks.clone() {
            let is_last = index + 1 == spec.blocks.end;
            x = blocks[index].forward(&x, &rotations, pass, is_last)?;
            if let Some((BlockInputs { blocks, .. }, inputs)) =
                self.block_inputs.as_ref().zip(inputs.as_ref())
            {
                let (gate, back) = &blocks[index];
                let mut input = inputs.slice(1, index..index + 1)?.permute([0, 2, 1, 3])?;
                if is_last {
                    input = input.get_rows(&pass.wanted)?;
                }
                x = back.forward(&gate.forward(&x)?.gated(Unary::Gelu, &input)?)?.add(&x)?;
            }
            x = x.scale(self.output_scales[index])?;
        }
        self.decoder.finish(x)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        self.decoder.logits(hidden)
    }
}
