//! Rotary embeddings, and attention over paged state.

use crate::error::ensure;
use crate::{DType, Op, PAGE_TOKENS, Result, RopeStyle, Tensor};

/// Tells [`Tensor::paged_attention`] what each token attends to. All three are i32 vectors.
///
/// Position `p` of token `t`'s sequence lies in page `pages[starts[t] + p / PAGE_TOKENS]`, at `p % PAGE_TOKENS`.
#[derive(Clone, Debug)]
pub struct PageTable {
    /// Each token's position in its sequence. It attends to all positions up to and including this one.
    pub positions: Tensor,
    /// For each token, where its sequence's list starts in `pages`.
    pub starts: Tensor,
    /// The page lists of all sequences, end to end.
    pub pages: Tensor,
}

impl Tensor {
    /// The table for [`Tensor::rope`] at these i32 positions: per token, the cosines of `position * frequency`,
    /// then the sines, all times `magnitude`. One table serves every layer and head.
    pub fn rope_table(&self, frequencies: &Self, magnitude: f32) -> Result<Self> {
        let (tokens, pairs) = (self.shape()[0], frequencies.shape()[0]);
        self.ensure_vector(DType::I32, tokens, "positions")?;
        frequencies.ensure_vector(DType::F32, pairs, "rotary frequencies")?;
        let inputs = [&self.with_dense_rows()?, &frequencies.with_dense_rows()?];
        Self::from_op(Op::RopeTable { magnitude }, &inputs, DType::F32, &[2 * pairs, tokens])
    }

    /// Rotates pairs of values in each head of `[width, heads, tokens]` by a [`Tensor::rope_table`]. Values beyond
    /// the table's width pass through.
    pub fn rope(&self, table: &Self, style: RopeStyle) -> Result<Self> {
        self.ensure_dtype(DType::F32, "the input of RoPE")?;
        table.ensure_dtype(DType::F32, "a rotary table")?;
        let ([width, _, tokens, _], rotated) = (self.shape(), table.shape()[0]);
        let fits = table.shape() == [rotated, tokens, 1, 1] && rotated.is_multiple_of(2) && rotated <= width;
        ensure!(fits, Invalid, "{table} is no rotary table for {self}");
        Self::from_op(
            Op::Rope(style),
            &[&self.with_dense_rows()?, &table.with_dense_rows()?],
            DType::F32,
            &self.shape(),
        )
    }

    /// Causal attention of these `[width, heads, tokens]` queries over `[width, cells, kv_heads]` keys and values
    /// of any type, held in pages of [`PAGE_TOKENS`] cells. Tokens may belong to different sequences.
    pub fn paged_attention(&self, keys: &Self, values: &Self, table: &PageTable, scale: f32) -> Result<Self> {
        self.ensure_dtype(DType::F32, "queries")?;
        let ([width, heads, tokens, rest], [_, cells, kv_heads, _]) = (self.shape(), keys.shape());
        let value_width = values.shape()[0];
        let fits = rest == 1
            && keys.shape() == [width, cells, kv_heads, 1]
            && values.shape() == [value_width, cells, kv_heads, 1]
            && heads.is_multiple_of(kv_heads)
            && cells.is_multiple_of(PAGE_TOKENS);
        ensure!(fits, Invalid, "{self} cannot attend to {keys} and {values}");
        table.positions.ensure_vector(DType::I32, tokens, "positions")?;
        table.starts.ensure_vector(DType::I32, tokens, "page list starts")?;
        table.pages.ensure_vector(DType::I32, table.pages.shape()[0], "page lists")?;
        let inputs = [self, keys, values, &table.positions, &table.starts, &table.pages];
        let inputs = inputs.into_iter().map(Self::with_dense_rows).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = inputs.iter().collect();
        Self::from_op(Op::PagedAttention { scale }, &inputs, DType::F32, &[value_width, heads, tokens])
    }
}
