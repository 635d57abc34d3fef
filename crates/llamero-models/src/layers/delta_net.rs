//! The gated delta net: linear attention over a memory of fixed size.

use llamero_tensor::{DeltaInputs, Result, Tensor, Unary};

use super::{Layer, Linear, Mixer, Norm, Rotation, join_heads, split_heads, split_rows, wrong_state};
use crate::loader::Loader;
use crate::{Error, LayerState, RecurrentShape, StateShape};

pub(crate) struct DeltaNet {
    block: usize,
    shape: RecurrentShape,
    key_heads: usize,
    /// For queries, keys and values together; for the output's gate; for the decay; for the rate of learning.
    projections: [Linear; 4],
    kernel: Tensor,
    query_norm: Norm,
    key_norm: Norm,
    decay_bias: Tensor,
    /// Negative.
    decay_factor: Tensor,
    output_norm: Norm,
    output: Linear,
}

impl DeltaNet {
    pub fn load(loader: &mut Loader<'_>, block: usize) -> Result<Self, Error> {
        let width = loader.count("embedding_length")?;
        let (key_width, key_heads) = (loader.count("ssm.state_size")?, loader.count("ssm.group_count")?);
        let (inner, heads) = (loader.count("ssm.inner_size")?, loader.count("ssm.time_step_rank")?);
        let taps = loader.count("ssm.conv_kernel")?;
        if !inner.is_multiple_of(heads) || !heads.is_multiple_of(key_heads) || taps < 2 {
            return Err(Error::Settings(format!(
                "no delta net has {inner} values in {heads} heads, {key_heads} key heads and {taps} taps"
            )));
        }
        if heads != key_heads && loader.optional_setting("ssm.v_head_reordered")? == Some(false) {
            return Err(Error::Unsupported("a delta net whose value heads are in the hub's order".into()));
        }
        let channels = key_width.saturating_mul(key_heads).saturating_mul(2).saturating_add(inner);
        let name = |role: &str| format!("blk.{block}.{role}");
        let mut linear = |role, outputs| Linear::load(loader, &name(role), width, outputs);
        let projections = [
            linear("attn_qkv", channels)?,
            linear("attn_gate", inner)?,
            linear("ssm_alpha", heads)?,
            linear("ssm_beta", heads)?,
        ];

        let by_channel = loader.values(&name("ssm_conv1d.weight"), &[taps, channels])?;
        let by_tap =
            Vec::from_iter((0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied()));
        // Ollama's files leave out the suffix.
        let decay_bias = name(if loader.has(&name("ssm_dt")) { "ssm_dt" } else { "ssm_dt.bias" });
        Ok(Self {
            block,
            shape: RecurrentShape {
                history: [channels, taps - 1],
                memory: [inner / heads, key_width, heads],
            },
            key_heads,
            projections,
            kernel: loader.constant(&name("ssm_conv1d.weight"), &[channels, taps], &by_tap)?,
            query_norm: Norm::euclidean(
                loader,
                &name("query_length"),
                key_width,
                (key_width as f32).sqrt().recip(),
            )?,
            key_norm: Norm::euclidean(loader, &name("key_length"), key_width, 1.0)?,
            decay_bias: loader.floats(&decay_bias, &[heads])?,
            decay_factor: loader.floats(&name("ssm_a"), &[heads])?,
            output_norm: Norm::rms(loader, &name("ssm_norm"), inner / heads)?,
            output: Linear::load(loader, &name("ssm_out"), inner, width)?,
        })
    }
}

impl Mixer for DeltaNet {
    fn state(&self) -> StateShape {
        StateShape::Recurrent(self.shape)
    }

    fn forward(&self, x: &Tensor, _: &[Rotation], state: &mut [LayerState]) -> Result<Tensor> {
        let Some(LayerState::Recurrent(state)) = state.get_mut(self.block) else {
            return Err(wrong_state(self.block));
        };
        let [value_width, key_width, heads] = self.shape.memory;
        let [inputs, gate, decays, rates] = Linear::together(self.projections.each_ref(), x, None)?;

        let convolved;
        (convolved, state.history) = inputs.causal_conv(&self.kernel, &state.history, &state.slots)?;
        let lengths = [key_width * self.key_heads, key_width * self.key_heads, value_width * heads];
        let [queries, keys, values] = split_rows(&convolved.unary(Unary::Silu)?, lengths)?;
        let inputs = DeltaInputs {
            queries: self.query_norm.forward(&split_heads(&queries, self.key_heads)?)?,
            keys: self.key_norm.forward(&split_heads(&keys, self.key_heads)?)?,
            values: split_heads(&values, heads)?,
            decays: decays.add(&self.decay_bias)?.unary(Unary::Softplus)?.mul(&self.decay_factor)?,
            rates: rates.unary(Unary::Sigmoid)?,
        };
        let recalled;
        (recalled, state.memory) = state.memory.delta_rule(&inputs, &state.slots)?;
        self.output.forward(&gate.gated(Unary::Silu, &join_heads(&self.output_norm.forward(&recalled)?)?)?)
    }
}
