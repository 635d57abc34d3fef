//! Rotary embeddings, and attention over plain tensors and over paged state.

use crate::error::{ensure, try_vec};
use crate::{Buffer, DType, Op, PAGE_TOKENS, Result, RopeStyle, Tensor};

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

/// How [`Tensor::paged_attention`] weighs positions. A bare scale converts into one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scoring {
    /// Scales the scores.
    pub scale: f32,
    /// A token attends to at most this many positions, its own being the last. The entries of a page list that
    /// lie wholly before them are not read, and may hold anything.
    pub window: Option<usize>,
    /// For each head, one more f32 score. It takes its share of the softmax and contributes no value.
    pub sinks: Option<Tensor>,
}

impl From<f32> for Scoring {
    fn from(scale: f32) -> Self {
        Self { scale, window: None, sinks: None }
    }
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

    /// [`Tensor::rope`] in one call: rotates the first `rotated` values of each head by its token's i32 position.
    /// Pair `i` has the frequency `base ^ (-2i / rotated)`; the usual base is 10,000.
    pub fn rope_at(&self, positions: &Self, rotated: usize, style: RopeStyle, base: f32) -> Result<Self> {
        let [width, _, tokens, _] = self.shape();
        let fits = rotated.is_multiple_of(2) && (2..=width).contains(&rotated);
        ensure!(fits, Invalid, "cannot rotate {rotated} values of each head of {self}");
        ensure!(base > 0.0 && base.is_finite(), Invalid, "a rotary base cannot be {base}");
        positions.ensure_vector(DType::I32, tokens, "positions")?;
        // Positions magnify any error in a frequency, so the host computes them, alike for every back end.
        let mut frequencies = try_vec::<f32>(rotated / 2)?;
        for (i, frequency) in frequencies.iter_mut().enumerate() {
            *frequency = f64::from(base).powf(-2.0 * i as f64 / rotated as f64) as f32;
        }
        let frequencies = Self::in_buffer(&Buffer::from_vec(frequencies), 0, DType::F32, &[rotated / 2])?;
        self.rope(&positions.rope_table(&frequencies, 1.0)?, style)
    }

    /// Attention of these `[width, tokens, heads, batch]` queries over `[width, cells, kv_heads, batch]` keys and
    /// `[value_width, cells, kv_heads, batch]` values, of any float or quantized type. Gives f32
    /// `[value_width, heads, tokens, batch]`.
    ///
    /// Each key head serves an equal run of query heads. `scale` and the `[cells, tokens]` `mask` are those of
    /// [`Tensor::softmax`]. All scores are held in memory at once, unlike in [`Tensor::paged_attention`].
    pub fn attention(&self, keys: &Self, values: &Self, mask: Option<&Self>, scale: f32) -> Result<Self> {
        let ([width, _, heads, batch], [key_width, _, kv_heads, kv_batch]) = (self.shape(), keys.shape());
        let fits = key_width == width
            && values.shape()[1..] == keys.shape()[1..]
            && heads.is_multiple_of(kv_heads)
            && batch.is_multiple_of(kv_batch);
        ensure!(fits, Invalid, "{self} cannot attend to {keys} and {values}");
        let weights = keys.matmul(self)?.softmax(scale, mask)?;
        values.columns()?.matmul(&weights)?.permute([0, 2, 1, 3])?.contiguous()
    }

    /// Causal attention of these `[width, heads, tokens]` queries over `[width, cells, kv_heads]` keys and values
    /// of any float or quantized type, held in pages of [`PAGE_TOKENS`] cells. Tokens may belong to different
    /// sequences.
    pub fn paged_attention(
        &self,
        keys: &Self,
        values: &Self,
        table: &PageTable,
        scoring: impl Into<Scoring>,
    ) -> Result<Self> {
        let Scoring { scale, window, sinks } = scoring.into();
        ensure!(window != Some(0), Invalid, "an attention window cannot be empty");
        self.ensure_dtype(DType::F32, "queries")?;
        keys.ensure_weights("keys")?;
        values.ensure_weights("values")?;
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
        sinks.iter().try_for_each(|sinks| sinks.ensure_vector(DType::F32, heads, "sinks"))?;
        let inputs = [self, keys, values, &table.positions, &table.starts, &table.pages];
        let inputs =
            inputs.into_iter().chain(&sinks).map(Self::with_dense_rows).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = inputs.iter().collect();
        Self::from_op(
            Op::PagedAttention { scale, window },
            &inputs,
            DType::F32,
            &[value_width, heads, tokens],
        )
    }
}
