//! Grouped-query attention over paged state.

use llamero_tensor::{Result, Scoring, Tensor, Unary};

use super::{Heads, Layer, Linear, Mixer, Norm, Rotation, join_heads, split_heads, split_rows, wrong_state};
use crate::loader::Loader;
use crate::{AttentionShape, Error, LayerState, StateShape};

/// What sets a family's attention apart from Llama's.
#[derive(Clone, Copy, Default)]
pub(crate) struct AttentionOptions {
    /// Which of the model's ropes turns queries and keys, if it has any.
    pub rope: usize,
    pub window: Option<usize>,
    /// In place of one over the root of a key's width.
    pub scale: Option<f32>,
    /// Each query and key is normalized before it is turned.
    pub normed: bool,
    /// So is each value, with no weight. A block with no matrix for values then takes that of its keys.
    pub normed_values: bool,
    /// Each query is followed by the gate of its head's result.
    pub gated: bool,
    pub sinks: bool,
    /// The earlier block whose keys and values serve this one.
    pub lender: Option<usize>,
}

enum Projection {
    Apart([Linear; 3]),
    Fused(Linear),
    KeysAsValues([Linear; 2]),
    Borrowing { query: Linear, lender: usize },
}

pub(crate) struct Attention {
    block: usize,
    heads: Heads,
    options: AttentionOptions,
    projection: Projection,
    /// Of queries, keys and values.
    norms: [Option<Norm>; 3],
    scoring: Scoring,
    output: Linear,
}

impl Attention {
    pub fn load(loader: &mut Loader<'_>, block: usize, options: AttentionOptions) -> Result<Self, Error> {
        let (width, heads) = (loader.count("embedding_length")?, Heads::of(loader, block, options.window)?);
        let AttentionShape { key_width, value_width, .. } = heads.state;
        let name = |role: &str| format!("blk.{block}.attn_{role}");
        let [is_fused, has_values] = ["qkv.weight", "v.weight"].map(|role| loader.has(&name(role)));

        let [q, k, v] = projected_lengths(heads, options);
        let mut linear = |role, outputs| Linear::load(loader, &name(role), width, outputs);
        let projection = match options.lender {
            Some(lender) => Projection::Borrowing { query: linear("q", q)?, lender },
            None if is_fused => Projection::Fused(linear("qkv", q.saturating_add(k).saturating_add(v))?),
            None if options.normed_values && !has_values && k == v => {
                Projection::KeysAsValues([linear("q", q)?, linear("k", k)?])
            }
            None => Projection::Apart([linear("q", q)?, linear("k", k)?, linear("v", v)?]),
        };
        let mut norm =
            |role, wanted: bool| wanted.then(|| Norm::rms(loader, &name(role), key_width)).transpose();
        let norms = [
            norm("q_norm", options.normed)?,
            norm("k_norm", options.normed && options.lender.is_none())?,
            options.normed_values.then(|| Norm::rms_with(loader, None)).transpose()?,
        ];
        let mut scoring = Scoring::from(options.scale.unwrap_or((key_width as f32).sqrt().recip()));
        scoring.window = options.window;
        scoring.sinks =
            options.sinks.then(|| loader.floats(&name("sinks.weight"), &[heads.queries])).transpose()?;
        let output = Linear::load(loader, &name("output"), value_width.saturating_mul(heads.queries), width)?;
        Ok(Self { block, heads, options, projection, norms, scoring, output })
    }

    /// The queries, and the keys and values unless they are borrowed.
    fn project(&self, x: &Tensor) -> Result<(Tensor, Option<[Tensor; 2]>)> {
        let [queries, keys, values] = match &self.projection {
            Projection::Apart(three) => Linear::together(three.each_ref(), x, None)?,
            Projection::Fused(all) => {
                split_rows(&all.forward(x)?, projected_lengths(self.heads, self.options))?
            }
            Projection::KeysAsValues(two) => {
                let [queries, keys] = Linear::together(two.each_ref(), x, None)?;
                [queries, keys.clone(), keys]
            }
            Projection::Borrowing { query, .. } => {
                return Ok((split_heads(&query.forward(x)?, self.heads.queries)?, None));
            }
        };
        let kv_heads = self.heads.state.kv_heads;
        let stored = [split_heads(&keys, kv_heads)?, split_heads(&values, kv_heads)?];
        Ok((split_heads(&queries, self.heads.queries)?, Some(stored)))
    }
}

/// The rows of the matrices for queries, keys and values. A saturated size matches no tensor, so it is reported as
/// a wrong shape.
fn projected_lengths(Heads { queries, state }: Heads, options: AttentionOptions) -> [usize; 3] {
    let query_width = state.key_width.saturating_add(if options.gated { state.value_width } else { 0 });
    [(query_width, queries), (state.key_width, state.kv_heads), (state.value_width, state.kv_heads)]
        .map(|(width, heads)| width.saturating_mul(heads))
}

impl Mixer for Attention {
    fn state(&self) -> StateShape {
        match self.projection {
            Projection::Borrowing { lender, .. } => StateShape::Borrowed(lender),
            _ => StateShape::Attention(self.heads.state),
        }
    }

    fn forward(&self, x: &Tensor, rotations: &[Rotation], state: &mut [LayerState]) -> Result<Tensor> {
        let owner = self.options.lender.unwrap_or(self.block);
        let Some(LayerState::Attention(state)) = state.get_mut(owner) else { return Err(wrong_state(owner)) };
        let AttentionShape { key_width, value_width, .. } = self.heads.state;
        let norm =
            |which: usize, x: Tensor| self.norms[which].as_ref().map_or(Ok(x.clone()), |n| n.forward(&x));
        let rotation = rotations.get(self.options.rope);

        // Ops of one kind follow each other, so that a back end can join them.
        let (projected, stored) = self.project(x)?;
        let mut queries = norm(0, projected.slice(0, 0..key_width)?)?;
        let stored = stored
            .map(|[keys, values]| Ok::<_, llamero_tensor::Error>((norm(1, keys)?, norm(2, values)?)))
            .transpose()?;
        if let Some(rotation) = rotation {
            queries = rotation.turn_queries(&queries)?;
        }
        if let Some((keys, values)) = stored {
            let keys = rotation.map_or(Ok(keys.clone()), |rotation| rotation.turn(&keys))?;
            let by_head = [0, 2, 1, 3];
            state.keys = state.keys.set_rows(&keys.permute(by_head)?, &state.cells)?;
            state.values = state.values.set_rows(&values.permute(by_head)?, &state.cells)?;
        }

        let mut mixed =
            queries.paged_attention(&state.keys, &state.values, &state.table, self.scoring.clone())?;
        if self.options.gated {
            mixed = projected.slice(0, key_width..key_width + value_width)?.gated(Unary::Sigmoid, &mixed)?;
        }
        self.output.forward(&join_heads(&mixed)?)
    }
}
