//! Layers that carry a fixed amount of state from token to token.
//!
//! An op has one result, so each layer is a pair of them: one gives the outputs, and the next stores the state.
//! A back end may compute the pair in one step.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

/// Tells a recurrent op where the state of each token's sequence is. Both are i32 vectors with a value for each token.
///
/// A *run* is a stretch of tokens with one target: the next tokens of one sequence, in order. It may write the
/// slot that it reads, but not one that another run reads or writes. A slot that does not exist is an error when
/// the graph runs.
#[derive(Clone, Debug)]
pub struct SlotTable {
    /// The slot that holds the state before the token's run, or -1 for zeros.
    pub sources: Tensor,
    /// The slot that receives the state after it.
    pub targets: Tensor,
}

/// What each token gives to [`Tensor::delta_rule`]. All are f32.
#[derive(Clone, Debug)]
pub struct DeltaInputs {
    /// `[key_width, key_heads, tokens]`. Head `h` uses key head `h % key_heads`.
    pub queries: Tensor,
    /// Shaped like the queries.
    pub keys: Tensor,
    /// `[value_width, heads, tokens]`
    pub values: Tensor,
    /// `[heads, tokens]`: the logarithm of the share of its memory that a head keeps.
    pub decays: Tensor,
    /// `[heads, tokens]`: how far a head moves what it recalls toward the value.
    pub rates: Tensor,
}

impl SlotTable {
    fn operands(&self, tokens: usize) -> Result<[Tensor; 2]> {
        self.sources.ensure_vector(DType::I32, tokens, "source slots")?;
        self.targets.ensure_vector(DType::I32, tokens, "target slots")?;
        Ok([self.sources.with_dense_rows()?, self.targets.with_dense_rows()?])
    }
}

impl Tensor {
    /// Convolves each channel of these `[channels, tokens]` inputs over time. Row `i` of the `[channels, taps]`
    /// `kernel` multiplies the input from `taps - 1 - i` tokens before. `history`, `[channels, taps - 1, slots]`,
    /// holds the last inputs of each sequence, oldest first. All are f32.
    ///
    /// Returns the outputs and the new version of `history`.
    pub fn causal_conv(&self, kernel: &Self, history: &Self, slots: &SlotTable) -> Result<(Self, Self)> {
        [self, kernel, history]
            .iter()
            .try_for_each(|t| t.ensure_dtype(DType::F32, "a convolution's operand"))?;
        let ([channels, tokens, ..], [_, kept, slot_count, _]) = (self.shape(), history.shape());
        let fits = self.shape() == [channels, tokens, 1, 1]
            && kernel.shape() == [channels, kept + 1, 1, 1]
            && history.shape() == [channels, kept, slot_count, 1]
            && history.is_contiguous();
        ensure!(fits, Invalid, "cannot convolve {self} and {history} with {kernel}");
        let (x, [sources, targets]) = (self.with_dense_rows()?, slots.operands(tokens)?);
        let inputs = [&x, &sources, &targets, &kernel.with_dense_rows()?, history];
        let outputs = Self::from_op(Op::CausalConv, &inputs, DType::F32, &self.shape())?;
        Ok((outputs, history.overwritten_by(Op::KeepHistory, &inputs[..3])?))
    }

    /// The gated delta rule over this f32 `[value_width, key_width, heads, slots]` memory. For each token, a head's
    /// matrix `S` is multiplied by `exp(decay)`, then gains `rate * (value - S key) keyᵀ`, then gives `S query`.
    ///
    /// Returns the `[value_width, heads, tokens]` outputs and the new version of the memory.
    pub fn delta_rule(&self, inputs: &DeltaInputs, slots: &SlotTable) -> Result<(Self, Self)> {
        let DeltaInputs { queries, keys, values, decays, rates } = inputs;
        let given = [queries, keys, values, decays, rates];
        given.iter().chain([&self]).try_for_each(|t| t.ensure_dtype(DType::F32, "a delta rule's operand"))?;
        let ([value_width, key_width, heads, _], [_, key_heads, tokens, _]) = (self.shape(), keys.shape());
        let fits = [queries, keys].iter().all(|t| t.shape() == [key_width, key_heads, tokens, 1])
            && values.shape() == [value_width, heads, tokens, 1]
            && [decays, rates].iter().all(|t| t.shape() == [heads, tokens, 1, 1])
            && heads.is_multiple_of(key_heads)
            && self.is_contiguous();
        ensure!(fits, Invalid, "{self} cannot learn from {inputs:?}");
        let mut operands = given.into_iter().map(Self::with_dense_rows).collect::<Result<Vec<_>>>()?;
        operands.extend(slots.operands(tokens)?);
        let operands = Vec::from_iter(operands.iter().chain([self]));
        let outputs = Self::from_op(Op::DeltaRule, &operands, DType::F32, &values.shape())?;
        Ok((outputs, self.overwritten_by(Op::KeepMemory, &operands[..7])?))
    }
}
