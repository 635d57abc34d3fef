//! Matrix products.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// The dot product of each row of this matrix with each row of `x`: `[K, M]` and `[K, N]` give f32 `[M, N]`.
    ///
    /// The matrix may have any float or quantized type. With a quantized one, a back end may round `x` to eight
    /// bits. Along dimensions 2 and 3, each matrix serves an equal run of `x`'s.
    pub fn matmul(&self, x: &Self) -> Result<Self> {
        self.ensure_weights("a matrix")?;
        let ([k, m, a2, a3], [x_k, n, b2, b3]) = (self.shape(), x.shape());
        let fits = k == x_k && b2.is_multiple_of(a2) && b3.is_multiple_of(a3);
        ensure!(fits, Invalid, "cannot multiply {self} by {x}");
        let x = x.as_f32_rows("the right side of a matmul")?;
        Self::from_op(Op::MatMul, &[&self.with_dense_rows()?, &x], DType::F32, &[m, n, b2, b3])
    }

    /// The outer products of this matrix's rows with those of `other`, summed: `[M, K]` and `[N, K]` give f32
    /// `[M, N]`. Dimensions 2 and 3 are as in [`Tensor::matmul`].
    pub fn outer_product(&self, other: &Self) -> Result<Self> {
        let ([_, k, a2, a3], [_, other_k, b2, b3]) = (self.shape(), other.shape());
        let fits = k == other_k && b2.is_multiple_of(a2) && b3.is_multiple_of(a3);
        ensure!(fits, Invalid, "{self} and {other} have no outer product");
        self.columns()?.matmul(&other.columns()?)
    }
}
