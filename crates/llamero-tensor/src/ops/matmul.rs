//! Matrix products.

use crate::error::ensure;
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// The dot product of each row of this matrix with each row of `x`: `[K, M]` and `[K, N]` give f32 `[M, N]`.
    ///
    /// The matrix may have any float or quantized type. With a quantized one, a back end may round `x` to eight
    /// bits. Along dimensions 2 and 3, each matrix serves an equal run of `x`'s.
    pub fn matmul(&self, x: &Self) -> Result<Self> {
        if !self.dtype().is_quantized() {
            self.ensure_float("a matrix that is not quantized")?;
        }
        x.ensure_float("the right side of a matmul")?;
        let ([k, m, a2, a3], [x_k, n, b2, b3]) = (self.shape(), x.shape());
        let fits = k == x_k && b2.is_multiple_of(a2) && b3.is_multiple_of(a3);
        ensure!(fits, Invalid, "cannot multiply {self} by {x}");
        let x = if x.dtype() == DType::F32 { x.with_dense_rows()? } else { x.cast(DType::F32)? };
        Self::from_op(Op::MatMul, &[&self.with_dense_rows()?, &x], DType::F32, &[m, n, b2, b3])
    }
}
