//! Mixtures of experts. Each token names the few that it uses, as [`Tensor::top_k`] gives them. An expert that
//! does not exist is an error when the graph runs.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// [`Tensor::matmul`] with the `[K, M, experts]` matrices that the i32 `[used, tokens]` `choices` name. `x` is
    /// `[K, used, tokens]`, or `[K, 1, tokens]` if a token's experts share their input. Gives f32 `[M, used, tokens]`.
    pub fn routed_matmul(&self, x: &Self, choices: &Self) -> Result<Self> {
        self.ensure_weights("experts")?;
        choices.ensure_dtype(DType::I32, "the choices of experts")?;
        let ([k, m, _, rest], [used, tokens, ..]) = (self.shape(), choices.shape());
        let fits = rest == 1
            && choices.elements() == used * tokens
            && [[k, used, tokens, 1], [k, 1, tokens, 1]].contains(&x.shape());
        ensure!(fits, Invalid, "cannot route {x} through {self} by {choices}");
        let inputs =
            [&self.with_dense_rows()?, &x.as_f32_rows("the input of experts")?, &choices.contiguous()?];
        Self::from_op(Op::RoutedMatMul, &inputs, DType::F32, &[m, used, tokens])
    }

    /// Sums each token's `[M, used, tokens]` results into `[M, tokens]`. Their weights are the softmax of those of
    /// the `[experts, tokens]` `scores` that `choices` name.
    pub fn blend(&self, scores: &Self, choices: &Self) -> Result<Self> {
        choices.ensure_dtype(DType::I32, "the choices of experts")?;
        let [m, used, tokens, rest] = self.shape();
        let fits =
            rest == 1 && choices.shape() == [used, tokens, 1, 1] && scores.shape()[1..] == [tokens, 1, 1];
        ensure!(fits, Invalid, "cannot blend {self} by {scores} and {choices}");
        let inputs = [&self.as_f32_rows("results")?, &scores.as_f32_rows("scores")?, &choices.contiguous()?];
        Self::from_op(Op::Blend, &inputs, DType::F32, &[m, tokens])
    }
}
