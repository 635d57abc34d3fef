//! Grouped-query attention over paged state.

use llamero_tensor::{Result, Tensor};

use super::{Linear, Rotation};
use crate::loader::Loader;
use crate::{AttentionShape, Error, LayerState, Pass};

/// The heads of one attention layer.
#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub queries: usize,
    pub state: AttentionShape,
}

impl Heads {
    /// The heads of each layer of a model that is `width` wide. There is at least one layer.
    pub fn per_layer(loader: &Loader<'_>, width: usize) -> Result<Vec<Self>, Error> {
        let queries = loader.per_layer("attention.head_count", None)?;
        let kv_heads = loader.per_layer("attention.head_count_kv", Some(&queries))?;
        let usual_width = width.checked_div(queries[0]).unwrap_or(0);
        let key_width = loader.optional_setting("attention.key_length")?.unwrap_or(usual_width);
        let value_width = loader.optional_setting("attention.value_length")?.unwrap_or(usual_width);
        let heads = |(queries, kv_heads): (usize, usize)| {
            if queries == 0 || !queries.is_multiple_of(kv_heads) {
                return Err(Error::Settings(format!(
                    "{queries} heads cannot share {kv_heads} key-value heads"
                )));
            }
            Ok(Self { queries, state: AttentionShape { kv_heads, key_width, value_width, window: None } })
        };
        queries.into_iter().zip(kv_heads).map(heads).collect()
    }
}

pub(crate) struct Attention {
    layer: usize,
    heads: Heads,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

impl Attention {
    pub fn load(loader: &mut Loader<'_>, layer: usize, width: usize, heads: Heads) -> Result<Self, Error> {
        let AttentionShape { kv_heads, key_width, value_width, .. } = heads.state;
        let mut linear =
            |name, inputs, outputs| Linear::load(loader, &format!("blk.{layer}.{name}"), inputs, outputs);
        // A saturated size matches no tensor, so it is reported as a wrong shape.
        Ok(Self {
            layer,
            heads,
            query: linear("attn_q", width, key_width.saturating_mul(heads.queries))?,
            key: linear("attn_k", width, key_width.saturating_mul(kv_heads))?,
            value: linear("attn_v", width, value_width.saturating_mul(kv_heads))?,
            output: linear("attn_output", value_width.saturating_mul(heads.queries), width)?,
        })
    }

    pub fn forward(&self, x: &Tensor, rotation: &Rotation, pass: &mut Pass) -> Result<Tensor> {
        let (AttentionShape { kv_heads, key_width, value_width, .. }, tokens) =
            (self.heads.state, x.shape()[1]);
        let [queries, keys, values] = Linear::together([&self.query, &self.key, &self.value], x)?;
        let queries = rotation.apply(&queries.reshape(&[key_width, self.heads.queries, tokens])?)?;
        let keys = rotation.apply(&keys.reshape(&[key_width, kv_heads, tokens])?)?;
        let values = values.reshape(&[value_width, kv_heads, tokens])?;

        let LayerState::Attention(state) = &mut pass.state[self.layer] else {
            return Err(llamero_tensor::Error::new(
                llamero_tensor::ErrorKind::Invalid,
                "a block has the wrong kind of state",
            ));
        };
        let (table, cells) = (&state.table, &state.cells);
        let by_head = [0, 2, 1, 3];
        state.keys = state.keys.set_rows(&keys.permute(by_head)?, cells)?;
        state.values = state.values.set_rows(&values.permute(by_head)?, cells)?;

        let scale = (key_width as f32).sqrt().recip();
        let mixed = queries.paged_attention(&state.keys, &state.values, table, scale)?;
        self.output.forward(&mixed.reshape(&[value_width * self.heads.queries, tokens])?)
    }
}
