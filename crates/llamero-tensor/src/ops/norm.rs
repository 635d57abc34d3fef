//! Normalization of rows.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// Divides each row by the root of its mean square plus `epsilon`, then multiplies it by `weight`.
    pub fn rms_norm(&self, weight: Option<&Self>, epsilon: f32) -> Result<Self> {
        self.ensure_dtype(DType::F32, "the input of a norm")?;
        ensure!(epsilon >= 0.0, Invalid, "a norm's epsilon cannot be {epsilon}");
        let mut inputs = vec![self.with_dense_rows()?];
        if let Some(weight) = weight {
            weight.ensure_vector(DType::F32, self.shape()[0], "a norm's weight")?;
            inputs.push(weight.with_dense_rows()?);
        }
        Self::from_op(Op::RmsNorm { epsilon }, &inputs.iter().collect::<Vec<_>>(), DType::F32, &self.shape())
    }
}
